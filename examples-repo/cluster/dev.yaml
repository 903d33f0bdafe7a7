apiVersion: trueup/v1
kind: Environment
metadata:
  name: dev
spec:
  template: backend
  variables:
    - {name: image, value: "ghcr.io/stefanprodan/podinfo:6.7.1"}
  drift:
    schedule: "* * * * *"
