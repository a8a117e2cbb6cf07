{{- include "evenkeel.fillValues" . }}
{{- $service := .Values.service }}
{{- if $service.enabled }}
{{- $public := dict "http" (include "evenkeel.publicHttp" .) "https" (include "evenkeel.publicHttps" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "evenkeel.proxy" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- /* The second stands for a selector: the operator writes the endpoints, one for each node, so that a surge drops nothing. */}}
  {{- $own := dict "app.kubernetes.io/component" "proxy" "evenkeel.io/leads-to" (include "evenkeel.proxy" .) }}
  {{- include "evenkeel.metadata" (list . (merge $own $service.labels) $service.annotations) | nindent 2 }}
spec:
  type: {{ $service.type }}
  ipFamilyPolicy: {{ $service.ipFamilyPolicy }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  {{- with $service.loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  ports:
    {{- range $scheme, $port := .Values.proxy.ports }}
    {{- if $port }}
    - name: {{ $scheme }}
      port: {{ get $public $scheme }}
      targetPort: {{ int $port }}
      {{- with get $service.nodePorts $scheme }}
      nodePort: {{ int . }}
      {{- end }}
    {{- end }}
    {{- end }}
    {{- range $port := .Values.gateway.ports | uniq }}
    {{- if not (has (toString (int $port)) (values $public)) }}
    - {name: gateway-{{ int $port }}, port: {{ int $port }}, targetPort: {{ int $port }}}
    {{- end }}
    {{- end }}
    {{- range $port := .Values.gateway.udpPorts | uniq }}
    - {name: udp-{{ int $port }}, protocol: UDP, port: {{ int $port }}, targetPort: {{ int $port }}}
    {{- end }}
{{- end }}
