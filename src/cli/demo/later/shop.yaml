apiVersion: trueup/v1
kind: EnvironmentTemplate
metadata:
  name: shop
  displayName: Web shop
  description: A shop's site behind a caching proxy
spec:
  version: v3
  readme: |
    Launches a copy of the shop under a domain of your choice.

    In this demo an environment is two files in a local folder: the site's `index.html` and the proxy's `nginx.conf`.
  variables:
    - name: domain
      options:
        required: true
        description: The host name that the shop answers to, such as outlet.shop.example
        displayMetadata: {alias: Domain, weight: 1}
        schema:
          jsonschema: {type: string, pattern: '^[a-z0-9.-]+$'}
    - name: currency
      value: EUR
      options:
        description: The currency of the prices
        displayMetadata: {alias: Currency, weight: 2}
        override: {type: restricted, restrictedValues: [EUR, GBP, USD]}
    - name: cache
      value: 1m
      options:
        description: How long browsers may keep a page
        displayMetadata: {alias: Cache lifetime, weight: 3}
    - name: tag
      value: 1.0.0
      options:
        description: The tag of the shop's image
        displayMetadata: {alias: Image tag, weight: 4}
  resources:
    - name: site
      resourceOptions: {version: v3}
    - name: proxy
      resourceOptions: {version: v2}
