apiVersion: v2
name: evenkeel
description: A Kubernetes ingress proxy that many tenants can share without feeling each other
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
