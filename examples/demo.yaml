# What `make demo` applies. The shop has a policy; the blog has none, and is a tenant all the same.
apiVersion: evenkeel.io/v1alpha1
kind: TimeoutProfile
metadata: {name: streaming}
spec:
  responseHeader: 2m
  streamIdle: 1h
---
apiVersion: evenkeel.io/v1alpha1
kind: TenantPolicy
metadata: {name: shop}
spec:
  namespaces: [shop]
  timeoutProfile: streaming
  budget: {weight: 200}
  headers:
    stripRequest: [x-internal-*]
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "localhost/evenkeel-origin:sample", args: [shop]}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: shop}
spec:
  ingressClassName: evenkeel
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: blog}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: blog}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "localhost/evenkeel-origin:sample", args: [blog]}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: blog}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: blog}
spec:
  ingressClassName: evenkeel
  rules:
    - host: blog.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
