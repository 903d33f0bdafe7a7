apiVersion: trueup/v1
kind: ResourceTemplate
metadata:
  name: database
spec:
  version: v1
  provider: opentofu
  repositoryOptions:
    directoryPath: ./database
  variables:
    - name: name
      value: shop-$(environment.name)$
---
apiVersion: trueup/v1
kind: ResourceTemplate
metadata:
  name: api
spec:
  version: v1
  provider: kubernetes
  providerOptions:
    kubernetes:
      namespace: shop-$(environment.name)$
  repositoryOptions:
    directoryPath: ./api
  variables:
    - name: image
      options: {required: true}
    - name: replicas
      valueType: json
      value: "1"
---
apiVersion: trueup/v1
kind: EnvironmentTemplate
metadata:
  name: backend # with no version, it follows its branch
spec:
  resources: [database, api]
