apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: $(var.replicas)$
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: $(var.image)$
          ports:
            - {name: http, containerPort: 9898}
          envFrom:
            - configMapRef: {name: api}
            - secretRef: {name: api}
