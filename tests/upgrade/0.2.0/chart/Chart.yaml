apiVersion: v2
name: deskfit
description: Places GPU cloud desktops on Kubernetes, and rejects workloads that can never be placed
type: application
version: 0.2.0
appVersion: 0.2.0
# The registrations use matchConditions, which are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, admission-webhook, scheduling, vdi]
