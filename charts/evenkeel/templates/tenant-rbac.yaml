{{- /* These add to Kubernetes' own roles. `edit` has all that `view` has, and `admin` all that `edit` has. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "evenkeel.prefix" . }}-view
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [evenkeel.io], resources: [appliedtenantpolicies, routepolicies], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "evenkeel.prefix" . }}-edit
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [evenkeel.io], resources: [routepolicies], verbs: [create, delete, patch, update]}
