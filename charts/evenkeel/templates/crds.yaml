{{- /* Helm never upgrades what is in a crds/ folder, so these are templates, marked to outlive the release. */}}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set $crd.metadata "labels" (include "evenkeel.labels" $ | fromYaml) }}
---
{{ $crd | toYaml }}
{{- end }}
