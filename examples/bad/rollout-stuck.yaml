# It fits, but an update would hang: every slice is taken, and no old pod may go before a new one runs.
# That is a warning, which fails only with --strict.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: office-full
spec:
  replicas: 16
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: office-full
  template:
    metadata:
      labels:
        app: office-full
        deskfit.io/profile: office
    spec:
      containers:
      - name: desktop
        image: registry.example/office:1.0
