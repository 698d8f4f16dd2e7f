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
  # The PEM of a CA. With one, reviews are taken only from clients that show a certificate from it, so the API server
  # must be set up to do that first: see docs/operations.md. Probes and /metrics need none.
  clientCA: ""
  # If not empty, that certificate must also have one of these common names.
  clientNames: []

dra:
  # Lets deskfit create and delete ResourceClaimTemplates in every namespace. Without that right, profiles with
  # `allocation: dra` are refused. See docs/devices.md.
  createTemplates: false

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

# A PrometheusRule; needs the Prometheus Operator. See docs/monitoring.md.
alerts:
  enabled: false
  # Whatever your Prometheus selects rules by.
  labels: {}
  # The labels of deskfit's series, in PromQL. The default is what the ServiceMonitor gives them.
  selector: ""
  # Names of alerts to leave out.
  disabled: []

# A ConfigMap with a Grafana dashboard, for Grafana's sidecar to load.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Users, groups and ServiceAccounts that may read profiles and their free seats, as a ClusterRoleBinding's subjects.
seatReaders: []

# `deskfit label-nodes`, for profiles with `avoid`. See docs/load.md.
labelNodes:
  enabled: false
  # The URL of the Prometheus that scrapes the DCGM exporter.
  prometheus: ""
  # Thresholds: °C of a node's hottest GPU, mean utilisation in %, and % of memory used on its fullest GPU.
  hot: 83
  busy: 90
  memoryFull: 90
  # A label goes once the value is this far below its threshold.
  hysteresis: 5
  # In s, m or h: how long values are averaged, when data counts as missing, and the time between passes.
  window: 5m
  maxAge: 2m
  interval: 30s
  # The metrics' label that holds the node's name. By default hostname or Hostname, as the exporter writes it.
  nodeLabel: ""
  # Use only series with these labels, for a Prometheus that holds several clusters.
  match: {}
  # Secrets in deskfit's namespace, for a Prometheus that needs them: one with the key `token`, one with `ca.crt`.
  tokenSecret: ""
  caSecret: ""
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 384Mi}

networkPolicy:
  enabled: false
  # Peers that may call deskfit: the API server and Prometheus. Empty admits any peer, to deskfit's one port.
  from: []
  # The API server's ports behind the `kubernetes` Service. deskfit calls nothing else.
  apiServerPorts: [443, 6443]
