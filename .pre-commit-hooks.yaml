- id: deskfit
  name: deskfit check
  description: Rejects Kubernetes workloads that could never be placed.
  language: python
  # A commit may change YAML that holds no workload.
  entry: deskfit check --allow-empty
  files: \.(ya?ml|json)$
  # Charts are checked after `helm template`.
  exclude: (^|/)templates/
  # One process, so that the files are judged together.
  require_serial: true
