{{- /* Helm never upgrades what is in a crds/ folder, so these are templates. All but the operator's reports outlive the release. */}}
{{- include "evenkeel.fillValues" . }}
{{- if .Values.crds.enabled }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $isReport := has $crd.spec.names.kind (list "AppliedTenantPolicy" "OperatorStatus") }}
{{- $_ := merge $crd.metadata (include "evenkeel.metadata" (list $ (dict) (ternary (dict) $keep $isReport)) | fromYaml) }}
---
{{ $crd | toYaml }}
{{- end }}
{{- end }}
