{{- include "evenkeel.fillValues" . }}
{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.prefix" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . (merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1")) (dict)) | nindent 2 }}
data:
  evenkeel.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
