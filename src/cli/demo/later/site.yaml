apiVersion: trueup/v1
kind: ResourceTemplate
metadata:
  name: site
  annotations:
    eaas.envmgmt.io/success: serving shop:$(var.tag)$ at $(var.domain)$
spec:
  version: v3
  provider: system
  providerOptions:
    system: {kind: files}
  repositoryOptions:
    directoryPath: ../sources/site
  variables:
    - name: domain
      options: {required: true}
    - name: currency
      options: {required: true}
    - name: tag
      options: {required: true}
