{{- /*
After an uninstall, a Job marks policies and Gateways as no longer programmed. A plain `helm template` knows of no kinds,
and so leaves this out: kubectl would apply a hook at once.
*/}}
{{- include "evenkeel.fillValues" . }}
{{- if and .Values.rbac.create (.Capabilities.APIVersions.Has "batch/v1/Job") }}
{{- $name := printf "%s-cleanup" (include "evenkeel.prefix" .) }}
{{- $component := dict "app.kubernetes.io/component" "cleanup" }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $metadata := include "evenkeel.metadata" (list . $component $hook) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list]}
  - {apiGroups: [evenkeel.io], resources: [tenantpolicies, timeoutprofiles], verbs: [list]}
  - {apiGroups: [evenkeel.io], resources: [tenantpolicies/status, timeoutprofiles/status], verbs: [patch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses, gateways, listenersets], verbs: [list]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways/status, listenersets/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . $component (merge (dict "helm.sh/hook-weight" "1") $hook)) | nindent 2 }}
spec:
  # So that an image which cannot be pulled does not hold the uninstall up for long.
  activeDeadlineSeconds: 60
  template:
    metadata:
      {{- include "evenkeel.podMetadata" (list . .Values.operator $component) | nindent 6 }}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}
      {{- include "evenkeel.helperPodSpec" . | nindent 6 }}
      containers:
        - name: clear-status
          {{- include "evenkeel.helperContainer" . | nindent 10 }}
          args:
            - clear-status
            - --controller-name={{ .Values.controllerName }}
            {{- if .Values.gateway.createClasses }}
            - --gateway-class={{ include "evenkeel.class" . }}
            - --gateway-class={{ include "evenkeel.class" . }}-own-address
            {{- end }}
{{- end }}
