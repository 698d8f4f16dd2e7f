# Two CAD desktops in different zones. The third zone is spare, for when one fails.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cad
spec:
  replicas: 2
  selector:
    matchLabels:
      app: cad
  template:
    metadata:
      labels:
        app: cad
        deskfit.io/profile: cad
    spec:
      containers:
      - name: desktop
        image: registry.example/cad:1.0
