{{- include "evenkeel.fillValues" . }}
{{- if and .Values.gateway.createClasses (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/GatewayClass") }}
{{- $classes := dict (include "evenkeel.class" .) "nodes" }}
{{- if .Values.gateway.ownAddress.enabled }}
{{- $_ := set $classes (printf "%s-own-address" (include "evenkeel.class" .)) "service" }}
{{- end }}
{{- range $name, $address := $classes }}
{{- /* Helm would fail on one that was made by hand. */}}
{{- $found := lookup "gateway.networking.k8s.io/v1" "GatewayClass" "" $name }}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name) }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ $name | quote }}
  labels: {{- include "evenkeel.labels" $ | nindent 4 }}
  annotations:
    evenkeel.io/address: {{ $address }}
spec:
  controllerName: evenkeel.io/controller
{{- end }}
{{- end }}
{{- end }}
