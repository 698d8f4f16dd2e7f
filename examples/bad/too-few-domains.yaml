# The profile cad keeps one replica in a zone, and the fleet has three zones.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cad-four
spec:
  replicas: 4
  selector:
    matchLabels:
      app: cad-four
  template:
    metadata:
      labels:
        app: cad-four
        deskfit.io/profile: cad
    spec:
      containers:
      - name: desktop
        image: registry.example/cad:1.0
