apiVersion: trueup/v1
kind: Environment
metadata:
  name: production
spec:
  template: {name: shop, version: latest}
  variables:
    - {name: domain, value: shop.example}
    - {name: cache, value: 1h}
    - {name: tag, value: 1.0.0}
  promotion:
    after: [staging] # a new release waits until staging has run it
    variables: [tag]
  drift:
    schedule: "*/10 * * * *"
    mode: report
