apiVersion: trueup/v1
kind: EnvironmentSet
metadata:
  name: previews
spec:
  each:
    pull: {pullRequests: {}}
  environment:
    metadata:
      name: pr-$(each.pull.number)$
    spec:
      template: {name: shop, version: latest}
      variables:
        - name: domain
          value: pr-$(each.pull.number)$.shop.example
