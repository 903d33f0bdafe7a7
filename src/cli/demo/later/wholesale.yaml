apiVersion: trueup/v1
kind: Environment
metadata:
  name: wholesale
spec:
  resources:
    - name: site
      resourceOptions: {version: v3}
  variables:
    - {name: domain, value: wholesale.shop.example}
    - {name: currency, value: EUR}
    - {name: tag, value: 1.0.0}
  approval: always # every change waits for a person
