{{- include "evenkeel.fillValues" . }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ include "evenkeel.class" . | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
  annotations:
    # By this the installs of a cluster know of each other.
    evenkeel.io/install: {{ include "evenkeel.prefix" . | quote }}
    {{- if .Values.ingressClass.default }}
    ingressclass.kubernetes.io/is-default-class: "true"
    {{- end }}
spec:
  controller: {{ .Values.controllerName | quote }}
