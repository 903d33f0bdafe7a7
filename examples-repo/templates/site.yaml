apiVersion: trueup/v1
kind: ResourceTemplate
metadata:
  name: site
  annotations:
    eaas.envmgmt.io/success: serving $(var.domain)$
spec:
  version: v1 # frozen, with its source folder, once it is on the trunk
  provider: system
  providerOptions:
    system: {kind: files}
  repositoryOptions:
    directoryPath: ../sources/site
  variables:
    - name: domain
      options: {required: true}
