apiVersion: v2
name: trueup
description: A GitOps sync daemon
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
