apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ include "evenkeel.class" . | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
  {{- if .Values.ingressClass.default }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
spec:
  controller: evenkeel.io/controller
