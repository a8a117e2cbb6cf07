# The demo's shop.test as a Gateway and two HTTPRoutes: see docs/gateway.md.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: web, namespace: shop}
spec:
  gatewayClassName: evenkeel
  listeners:
    - {name: http, port: 80, protocol: HTTP, hostname: shop.test}
    - name: https
      port: 443
      protocol: HTTPS
      hostname: shop.test
      tls:
        certificateRefs: [{name: shop-tls}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: shop}
spec:
  parentRefs: [{name: web, sectionName: https}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /}}]
      backendRefs: [{name: web, port: 80}]
---
# An Ingress with a certificate redirects to HTTPS by itself. A Gateway needs to be told.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: to-https, namespace: shop}
spec:
  parentRefs: [{name: web, sectionName: http}]
  rules:
    - filters:
        - type: RequestRedirect
          requestRedirect: {scheme: https, statusCode: 308}
