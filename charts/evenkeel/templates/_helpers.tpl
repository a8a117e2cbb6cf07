{{/* The start of every object's name. */}}
{{- define "evenkeel.prefix" -}}
{{- ternary .Release.Name (printf "%s-evenkeel" .Release.Name) (contains "evenkeel" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "evenkeel.operator" -}}{{ include "evenkeel.prefix" . }}-operator{{- end -}}

{{- define "evenkeel.proxy" -}}{{ include "evenkeel.prefix" . }}-proxy{{- end -}}

{{- define "evenkeel.class" -}}{{ .Values.ingressClass.name | default (include "evenkeel.prefix" .) }}{{- end -}}

{{- define "evenkeel.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{/* The ports that clients dial. */}}
{{- define "evenkeel.publicHttp" -}}{{ .Values.proxy.publicPorts.http | default .Values.proxy.ports.http | int }}{{- end -}}

{{- define "evenkeel.publicHttps" -}}{{ .Values.proxy.publicPorts.https | default .Values.proxy.ports.https | int }}{{- end -}}

{{/* Of an address such as [::]:9145. */}}
{{- define "evenkeel.portOf" -}}{{ splitList ":" . | last | atoi }}{{- end -}}

{{- define "evenkeel.logEnv" -}}
- {name: EVENKEEL_LOG, value: {{ .Values.logLevel }}}
{{- if eq .Values.logFormat "json" }}
- {name: EVENKEEL_LOG_FORMAT, value: json}
{{- end }}
{{- end -}}

{{- define "evenkeel.scrapeAnnotations" -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ quote . }}
{{- end -}}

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

{{/* The user's labels win, since a Prometheus may select by the same keys. */}}
{{- define "evenkeel.monitoringLabels" -}}
{{ merge (dict) .Values.monitoring.labels (include "evenkeel.labels" . | fromYaml) | toYaml }}
{{- end -}}
