apiVersion: trueup/v1
kind: ResourceTemplate
metadata:
  name: proxy
spec:
  version: v2
  provider: system
  providerOptions:
    system: {kind: files}
  repositoryOptions:
    directoryPath: ../sources/proxy
  variables:
    - name: domain
      options: {required: true}
    - name: cache
      value: 1m
      options:
        override: {type: restricted, restrictedValues: [1m, 1h, 1d]}
    - name: root # reading the site's output also orders the two
      valueType: expression
      value: $(resource."site".output.path.value)$
      options:
        override: {type: notallowed} # so the form does not ask for it
