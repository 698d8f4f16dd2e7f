webhook:
  timeoutSeconds: 10
  excludeNamespaces: []
service:
  port: 443
certificates:
  source: builtin
