apiVersion: trueup/v1
kind: EnvironmentTemplate
metadata:
  name: shop
spec:
  version: v1
  resources:
    - name: site
      resourceOptions: {version: v1}
    - name: proxy
      resourceOptions: {version: v1}
