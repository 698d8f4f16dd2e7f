# The fleet has 16 time slices.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: office-floor
spec:
  replicas: 20
  selector:
    matchLabels:
      app: office-floor
  template:
    metadata:
      labels:
        app: office-floor
        deskfit.io/profile: office
    spec:
      containers:
      - name: desktop
        image: registry.example/office:1.0
