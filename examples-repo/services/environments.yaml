apiVersion: trueup/v1
kind: Environment
metadata:
  name: web
spec:
  target: cloud
  variables:
    - {name: domain, value: shop.example.com}
  resources:
    - name: edge
      provider: heat
      repositoryOptions: {directoryPath: ./web}
---
apiVersion: trueup/v1
kind: Environment
metadata:
  name: clusters
spec:
  target: rancher
  resources:
    - name: template
      provider: rancher
      repositoryOptions: {directoryPath: ./clusters}
---
apiVersion: trueup/v1
kind: Environment
metadata:
  name: network
spec:
  target: hcp
  variables:
    - {name: cidr, value: 10.20.0.0/16}
  resources:
    - name: ranges
      provider: hcpterraform
      providerOptions:
        hcpTerraform: {workspace: shop-network, version: "1.9"}
      repositoryOptions: {directoryPath: ./network}
