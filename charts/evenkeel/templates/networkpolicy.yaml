{{- include "evenkeel.fillValues" . }}
{{- $policy := .Values.operator.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "evenkeel.operatorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    # The proxies are on the host's network, so no pod selector can name them.
    - ports: [{port: stream}]
      {{- with $policy.nodeCIDRs }}
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      {{- end }}
    - ports: [{port: metrics}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  # It must reach the API server, whose address the chart cannot know.
  egress: [{}]
{{- end }}
