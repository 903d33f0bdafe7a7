apiVersion: trueup/v1
kind: Environment
metadata:
  name: staging
spec:
  template: {name: shop, version: latest}
  variables:
    - {name: domain, value: staging.shop.example}
  drift:
    schedule: "@every 2s" # quick, for the demo
