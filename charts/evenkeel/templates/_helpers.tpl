{{/* The start of every object's name. */}}
{{- define "evenkeel.prefix" -}}
{{- ternary .Release.Name (printf "%s-evenkeel" .Release.Name) (contains "evenkeel" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "evenkeel.operator" -}}{{ include "evenkeel.prefix" . }}-operator{{- end -}}

{{- define "evenkeel.proxy" -}}{{ include "evenkeel.prefix" . }}-proxy{{- end -}}

{{- define "evenkeel.class" -}}{{ .Values.ingressClass.name | default (include "evenkeel.prefix" .) }}{{- end -}}

{{- define "evenkeel.image" -}}{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{- end -}}

{{/* No version here: these go on pod templates, which must change only with the values. */}}
{{- define "evenkeel.labels" -}}
app.kubernetes.io/name: evenkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "evenkeel.operatorLabels" -}}
{{ include "evenkeel.labels" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "evenkeel.operatorMetadata" -}}
name: {{ include "evenkeel.operator" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "evenkeel.operatorLabels" . | nindent 2 }}
{{- end -}}

{{- define "evenkeel.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end -}}
