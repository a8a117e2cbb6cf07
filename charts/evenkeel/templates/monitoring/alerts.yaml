{{- include "evenkeel.fillValues" . }}
{{- if .Values.monitoring.alerts }}
{{- /* The file is written for the usual names, so that a Prometheus can also load it as it is. */}}
{{- $rules := .Files.Get "monitoring/alerts.yaml" }}
{{- range $label := list "daemonset" "service" }}
{{- $rules = replace (printf `%s="evenkeel-` $label) (printf `%s="%s-` $label (include "evenkeel.prefix" $)) $rules }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "evenkeel.prefix" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . .Values.monitoring.labels (dict)) | nindent 2 }}
spec: {{- replace `namespace="evenkeel-system"` (printf "namespace=%q" .Release.Namespace) $rules | trim | nindent 2 }}
{{- end }}
