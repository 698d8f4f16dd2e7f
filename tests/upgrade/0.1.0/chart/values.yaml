image:
  # No image is published: build the repository's Dockerfile, push it, and name it here.
  repository: deskfit
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Labelled Pods cannot be created while no replica answers, so run at least two.
replicas: 2

# deskfit's settings file, which `deskfit check --settings` reads too. See docs/operations.md.
# A change restarts the replicas, one at a time.
settings: {}

webhook:
  # How long the API server waits for one answer.
  timeoutSeconds: 10
  # Namespaces whose requests deskfit never sees. kube-system and its own namespace are always among them.
  excludeNamespaces: []

certificates:
  # builtin, cert-manager or secret. See certs/README.md.
  source: builtin
  # For builtin and cert-manager, in s, m or h: 90 days and 5 years. The CA must last at least twice as long as a leaf.
  leafLifetime: 2160h
  caLifetime: 43800h
  # For cert-manager: an issuer that fills in ca.crt, as {name, kind, group}. Without one, a private CA is made.
  issuerRef: {}
  # For secret: a Secret with tls.crt and tls.key in deskfit's namespace, and the PEM of the CA that signed it.
  secretName: ""
  caBundle: ""

service:
  port: 443

# The port in the Pod. A private GKE cluster's firewall lets the API server reach only 443 and 10250: use 10250 there.
containerPort: 8443
# For clusters whose API server cannot reach Pod addresses, such as EKS with an overlay network.
hostNetwork: false

# How long a stopping replica keeps answering, while its address leaves the Service.
shutdownDelaySeconds: 5

# The request holds 5,000 nodes and 150,000 pods, and the limit a burst of the largest reviews on top of them; see
# docs/performance.md. There is no CPU limit, as throttling would delay admissions.
resources:
  requests: {cpu: 100m, memory: 320Mi}
  limits: {memory: 1280Mi}

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # Whatever your Prometheus selects ServiceMonitors by.
  labels: {}

networkPolicy:
  enabled: false
  # Peers that may call deskfit: the API server and Prometheus. Empty admits any peer, to deskfit's one port.
  from: []
  # The API server's ports behind the `kubernetes` Service. deskfit calls nothing else.
  apiServerPorts: [443, 6443]
