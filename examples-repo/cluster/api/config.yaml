apiVersion: v1
kind: ConfigMap
metadata:
  name: api
data:
  DB_HOST: $(resource."database".output.host.value)$
  LOG_LEVEL: info
---
apiVersion: v1
kind: Secret
metadata:
  name: api
stringData:
  DB_PASSWORD: $(resource."database".output.password.value)$
