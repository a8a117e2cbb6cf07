{{- /* Helm never upgrades what is in a crds/ folder, so these are templates. All but the operator's reports outlive the release. */}}
{{- include "evenkeel.fillValues" . }}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (has $crd.spec.names.kind (list "AppliedTenantPolicy" "OperatorStatus")) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
{{- $_ := set $crd.metadata "labels" (include "evenkeel.labels" $ | fromYaml) }}
---
{{ $crd | toYaml }}
{{- end }}
{{- end }}
