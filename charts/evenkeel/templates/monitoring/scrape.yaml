{{- include "evenkeel.fillValues" . }}
{{- $scrape := .Values.monitoring.scrape }}
{{- if ne $scrape "none" }}
{{- $port := include "evenkeel.portOf" .Values.proxy.metricsAddress }}
# The proxy pods declare no ports, so this names the metrics port for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "evenkeel.prefix" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  {{- $scraped := include "evenkeel.scrapeAnnotations" (list . $port) | fromYaml }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "metrics") $scraped) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    evenkeel.io/proxy: {{ include "evenkeel.proxy" . }}
  ports:
    - {name: metrics, port: {{ $port }}, targetPort: {{ $port }}}
{{- end }}
{{- if eq $scrape "ServiceMonitor" }}
{{- range $component := list "metrics" "operator" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "evenkeel.prefix" $ }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list $ $.Values.monitoring.labels (dict)) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "evenkeel.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  endpoints:
    - port: metrics
      # Some series have a namespace of their own.
      honorLabels: true
      {{- if eq $component "metrics" }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # In a surge two pods share one port. Without their names they are one target, and are not counted twice.
        - {action: labeldrop, regex: pod}
      {{- end }}
{{- end }}
{{- end }}
