{{/* The start of every object's name. */}}
{{- define "evenkeel.prefix" -}}
{{- $name := .Values.nameOverride | default "evenkeel" -}}
{{- $usual := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "evenkeel.operator" -}}{{ include "evenkeel.prefix" . }}-operator{{- end -}}

{{- define "evenkeel.proxy" -}}{{ include "evenkeel.prefix" . }}-proxy{{- end -}}

{{- define "evenkeel.rollout" -}}{{ include "evenkeel.prefix" . }}-rollout{{- end -}}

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

{{/* From the context and a port. */}}
{{- define "evenkeel.scrapeAnnotations" -}}
{{- if eq (first .).Values.monitoring.scrape "annotations" -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ last . | quote }}
{{- end -}}
{{- end -}}

{{/* These go in selectors and on pod templates, so they hold no version. The commands find an install by the name. */}}
{{- define "evenkeel.labels" -}}
app.kubernetes.io/name: evenkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "evenkeel.operatorLabels" -}}
{{ include "evenkeel.labels" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{/* An object's labels and annotations, from the context and its own of each. Its own win over the common ones. */}}
{{- define "evenkeel.metadata" -}}
{{- $root := first . -}}
labels: {{ mergeOverwrite (dict) ($root.Values.commonLabels | default dict) (include "evenkeel.labels" $root | fromYaml) (index . 1) | toJson }}
{{- with mergeOverwrite (dict) ($root.Values.commonAnnotations | default dict) (index . 2) }}
annotations: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "evenkeel.operatorName" -}}
name: {{ include "evenkeel.operator" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{- define "evenkeel.operatorMetadata" -}}
{{ include "evenkeel.operatorName" . }}
{{ include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "operator") (dict)) }}
{{- end -}}

{{/* From the context, the values of the proxy or the operator, and the labels that select its pods. */}}
{{- define "evenkeel.podMetadata" -}}
{{- $pod := index . 1 -}}
{{ include "evenkeel.metadata" (list (first .) (mergeOverwrite (dict) $pod.podLabels (last .)) $pod.podAnnotations) }}
{{- end -}}

{{/* From the defaults and the user's fields, each of which replaces a default whole. */}}
{{- define "evenkeel.overlay" -}}
{{- $result := deepCopy (first .) -}}
{{- range $key, $value := last . }}{{ $_ := set $result $key $value }}{{ end -}}
{{- toJson $result -}}
{{- end -}}

{{/* From the user's fields. */}}
{{- define "evenkeel.podSecurity" -}}
{{- $usual := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- include "evenkeel.overlay" (list $usual .) -}}
{{- end -}}

{{/* From the capabilities and the user's fields. */}}
{{- define "evenkeel.containerSecurity" -}}
{{- $usual := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (first .) -}}
{{- include "evenkeel.overlay" (list $usual (last .)) -}}
{{- end -}}

{{/* What the spec of every pod but the proxies' has from the operator's values. */}}
{{- define "evenkeel.operatorPodSpec" -}}
enableServiceLinks: false
securityContext: {{ include "evenkeel.podSecurity" .Values.operator.podSecurityContext }}
{{- with .Values.operator.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.operator.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .Values.operator.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{/* The same for the small pods that run a command beside the operator. They keep to its nodes, but need not spread. */}}
{{- define "evenkeel.helperPodSpec" -}}
{{ include "evenkeel.operatorPodSpec" . }}
{{- with (.Values.operator.affinity).nodeAffinity }}
affinity: {nodeAffinity: {{ toJson . }}}
{{- end }}
{{- end -}}

{{- define "evenkeel.helperContainer" -}}
image: {{ include "evenkeel.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {requests: {cpu: 1m, memory: 16Mi}, limits: {memory: {{ ((.Values.operator.resources).limits).memory | default "512Mi" }}}}
securityContext: {{ include "evenkeel.containerSecurity" (list (dict "drop" (list "ALL")) .Values.operator.securityContext) }}
{{- with .Values.operator.extraEnv }}
env: {{ toJson . }}
{{- end }}
{{- end -}}
