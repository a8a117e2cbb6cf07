{{- /* These add to Kubernetes' own roles. `edit` has all that `view` has, and `admin` all that `edit` has. */}}
{{- include "evenkeel.fillValues" . }}
{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "evenkeel.prefix" . }}-view
  {{- include "evenkeel.metadata" (list . (dict "rbac.authorization.k8s.io/aggregate-to-view" "true") (dict)) | nindent 2 }}
rules:
  - {apiGroups: [evenkeel.io], resources: [appliedtenantpolicies, routepolicies], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "evenkeel.prefix" . }}-edit
  {{- include "evenkeel.metadata" (list . (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true") (dict)) | nindent 2 }}
rules:
  - {apiGroups: [evenkeel.io], resources: [routepolicies], verbs: [create, delete, patch, update]}
{{- end }}
