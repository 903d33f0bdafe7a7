apiVersion: trueup/v1
kind: Environment
metadata:
  name: production
spec:
  template: {name: shop, version: latest}
  variables:
    - {name: domain, value: shop.example}
    - {name: cache, value: 1h}
  promotion:
    after: [staging] # a new release waits until staging has run it
  drift:
    schedule: "*/10 * * * *"
    mode: report
