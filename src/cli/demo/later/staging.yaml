apiVersion: trueup/v1
kind: Environment
metadata:
  name: staging
spec:
  template: {name: shop, version: latest}
  variables:
    - {name: domain, value: staging.shop.example}
    - name: tag
      value: 1.0.0
      follow: {image: "REGISTRY/shop", range: 1.x} # the demo's stand-in for a registry
  drift:
    schedule: "@every 2s" # quick, for the demo
