{{- include "evenkeel.fillValues" . }}
{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.prefix" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "evenkeel.monitoringLabels" . | fromYaml) (dict "grafana_dashboard" "1") | toJson }}
data:
  evenkeel.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
