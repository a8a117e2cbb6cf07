{{- include "evenkeel.fillValues" . }}
{{- $daemonSet := include "evenkeel.daemonSet" . | fromYaml }}
{{- with $daemonSet.Error }}{{ fail . }}{{ end }}
{{- $checksum := include "evenkeel.checksum" . | fromYaml }}
{{- $_ := set $daemonSet.metadata "annotations" (merge (dict) $checksum ($daemonSet.metadata.annotations | default dict)) }}
# The operator applies this DaemonSet and repairs it. The ConfigMap is its owner, so it goes at uninstall.
# The checksum is on both, so that a script can wait for the one to follow the other.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.proxy" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . (dict) $checksum) | nindent 2 }}
data:
  imageFrom: {{ include "evenkeel.rollout" . }}
  daemonset.json: |
    {{- $daemonSet | toPrettyJson | nindent 4 }}
---
# It has no rights on the API. Its token only proves a proxy to the operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "evenkeel.proxy" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . (dict) .Values.proxy.serviceAccount.annotations) | nindent 2 }}
automountServiceAccountToken: false
