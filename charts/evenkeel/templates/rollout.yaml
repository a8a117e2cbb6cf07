{{- include "evenkeel.fillValues" . }}
{{- $name := include "evenkeel.rollout" . }}
{{- $component := dict "app.kubernetes.io/component" "rollout" }}
{{- $metadata := include "evenkeel.metadata" (list . $component (dict)) }}
# The operator makes the DaemonSet, so this stands in for it in the release. The proxies get this pod's image, and the
# pod turns ready when they have rolled out.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  revisionHistoryLimit: 1
  # This means none, as a DaemonSet has none: a large cluster's rollout may take hours.
  progressDeadlineSeconds: 2147483647
  selector:
    matchLabels: {{ merge (include "evenkeel.labels" . | fromYaml) $component | toJson }}
  template:
    metadata:
      {{- $annotations := merge (include "evenkeel.checksum" . | fromYaml) .Values.operator.podAnnotations }}
      {{- include "evenkeel.podMetadata" (list . (dict "podLabels" .Values.operator.podLabels "podAnnotations" $annotations) $component) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "evenkeel.helperPodSpec" . | nindent 6 }}
      initContainers:
        - name: await-rollout
          {{- include "evenkeel.helperContainer" . | nindent 10 }}
          args:
            - await-rollout
            - --namespace={{ .Release.Namespace }}
            - --deployment={{ $name }}
            - --daemon-set={{ include "evenkeel.proxy" . }}
      containers:
        - name: idle
          {{- include "evenkeel.helperContainer" . | nindent 10 }}
          args: [idle]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $metadata | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "evenkeel.proxy" . }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
