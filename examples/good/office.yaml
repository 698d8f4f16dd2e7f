# Ten office desktops that take turns on time-sliced T4 cards.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: office
spec:
  replicas: 10
  selector:
    matchLabels:
      app: office
  template:
    metadata:
      labels:
        app: office
        deskfit.io/profile: office
    spec:
      containers:
      - name: desktop
        image: registry.example/office:1.0
