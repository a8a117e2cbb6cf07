{{- include "evenkeel.fillValues" . }}
{{- /* By this the installs of a cluster know of each other. */}}
{{- $annotations := dict "evenkeel.io/install" (include "evenkeel.prefix" .) }}
{{- if .Values.ingressClass.default }}
{{- $_ := set $annotations "ingressclass.kubernetes.io/is-default-class" "true" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ include "evenkeel.class" . | quote }}
  {{- include "evenkeel.metadata" (list . (dict) $annotations) | nindent 2 }}
spec:
  controller: {{ .Values.controllerName | quote }}
