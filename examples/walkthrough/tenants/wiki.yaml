# A namespace with an Ingress is a tenant. This one serves wiki.test.
apiVersion: v1
kind: Namespace
metadata: {name: wiki}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: wiki}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: localhost/evenkeel-origin:sample
          args: [wiki]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: wiki}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: wiki}
spec:
  ingressClassName: evenkeel
  rules:
    - host: wiki.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
