# Four notebooks, each on a MIG slice of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notebooks
spec:
  replicas: 4
  serviceName: notebooks
  selector:
    matchLabels:
      app: notebooks
  template:
    metadata:
      labels:
        app: notebooks
        deskfit.io/profile: ai-workbench
    spec:
      containers:
      - name: desktop
        image: registry.example/ai-workbench:1.0
