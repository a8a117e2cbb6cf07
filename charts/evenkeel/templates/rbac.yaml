{{- include "evenkeel.fillValues" . }}
{{- $prefix := include "evenkeel.prefix" . }}
{{- $operator := include "evenkeel.operator" . }}
{{- $proxy := include "evenkeel.proxy" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "evenkeel.operatorName" . | nindent 2 }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "operator") .Values.operator.serviceAccount.annotations) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $operator }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "operator") (dict)) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [namespaces, services], verbs: [list, watch]}
  # The operator watches only the metadata of these, and gets those that are named. RBAC cannot say so.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
  - {apiGroups: [evenkeel.io], resources: [routepolicies, tenantpolicies, timeoutprofiles], verbs: [list, watch]}
  - {apiGroups: [evenkeel.io], resources: [routepolicies/status, tenantpolicies/status, timeoutprofiles/status], verbs: [patch]}
  # It makes as many of these as its claims need, so they cannot be named here.
  - {apiGroups: [evenkeel.io], resources: [hostnameclaimsets], verbs: [create, get, patch]}
  - {apiGroups: [evenkeel.io], resources: [appliedtenantpolicies], resourceNames: [{{ $prefix }}], verbs: [create, delete, list, patch, watch]}
  - {apiGroups: [evenkeel.io], resources: [operatorstatuses], resourceNames: [{{ $prefix }}], verbs: [create, get, patch]}
  - {apiGroups: [evenkeel.io], resources: [operatorstatuses/status], resourceNames: [{{ $prefix }}], verbs: [patch]}
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - backendtlspolicies
      - gatewayclasses
      - gateways
      - grpcroutes
      - httproutes
      - listenersets
      - referencegrants
      - tcproutes
      - tlsroutes
      - udproutes
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - backendtlspolicies/status
      - gatewayclasses/status
      - gateways/status
      - grpcroutes/status
      - httproutes/status
      - listenersets/status
      - tcproutes/status
      - tlsroutes/status
      - udproutes/status
    verbs: [patch]
  {{- if .Values.gateway.createClasses }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    resourceNames: [{{ include "evenkeel.class" . | quote }}, {{ printf "%s-own-address" (include "evenkeel.class" .) | quote }}]
    verbs: [create, patch]
  {{- end }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $operator }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "operator") (dict)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $operator }}}
subjects:
  - {kind: ServiceAccount, name: {{ $operator }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
rules:
  # It changes the owner of a proxy pod that has been replaced. Some clusters allow that only to one who may delete it.
  - {apiGroups: [""], resources: [pods], verbs: [delete, list, patch, watch]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ include "evenkeel.rollout" . }}], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $proxy }}], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps, secrets], resourceNames: [{{ $operator }}], verbs: [get, list, patch, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $prefix }}-claims], verbs: [get, list, patch, watch]}
  # An apply names its object, so here even `create` can be held to one name.
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $prefix }}-last-good], verbs: [create, get, patch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $proxy }}], verbs: [create, list, patch, update, watch]}
  {{- if .Values.gateway.ownAddress.enabled }}
  - {apiGroups: [""], resources: [services], verbs: [create, delete, patch]}
  {{- end }}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $operator }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $operator }}}
subjects:
  - {kind: ServiceAccount, name: {{ $operator }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
