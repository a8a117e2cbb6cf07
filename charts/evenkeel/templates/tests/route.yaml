{{- /*
`helm test`: a new Ingress must carry a request through a proxy to a pod. The image has no HTTP client, so the request
is a startup probe, which the kubelet sends to its own node's proxy. The pod can end only once that has had an answer.
*/}}
{{- include "evenkeel.fillValues" . }}
{{- $name := printf "%s-test" (include "evenkeel.prefix" .) }}
{{- $proxy := .Values.proxy }}
{{- $host := "test.evenkeel.invalid" }}
{{- $port := 9147 }}
{{- define "evenkeel.testLabels" -}}
{{ include "evenkeel.labels" . }}
app.kubernetes.io/component: test
{{- end }}
{{- define "evenkeel.testMetadata" -}}
name: {{ include "evenkeel.prefix" . }}-test
namespace: {{ .Release.Namespace | quote }}
labels: {{ merge (include "evenkeel.testLabels" . | fromYaml) .Values.commonLabels | toJson }}
annotations:
  {{- range $key, $value := .Values.commonAnnotations }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
  helm.sh/hook: test
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- define "evenkeel.testContainer" -}}
image: {{ include "evenkeel.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
securityContext: {{ include "evenkeel.containerSecurity" (list (dict "drop" (list "ALL")) .Values.operator.securityContext) }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "evenkeel.testMetadata" . | nindent 2 }}
spec:
  # The pod is not ready until the request has reached it.
  publishNotReadyAddresses: true
  selector: {{- include "evenkeel.testLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: {{ $port }}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "evenkeel.testMetadata" . | nindent 2 }}
    # The kubelet would take a redirect for success.
    evenkeel.io/ssl-redirect: "false"
spec:
  ingressClassName: {{ include "evenkeel.class" . | quote }}
  rules:
    - host: {{ $host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: http}}}}
---
apiVersion: v1
kind: Pod
metadata: {{- include "evenkeel.testMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
    # `evenkeel run` needs something to load.
    evenkeel.io/manifest: '{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "test"}}'
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 90
  serviceAccountName: {{ include "evenkeel.proxy" . }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: {{ include "evenkeel.podSecurity" .Values.operator.podSecurityContext }}
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- with $proxy.tolerations }}
  tolerations: {{ toJson . }}
  {{- end }}
  {{- $atNodeAddress := contains "NODE_IP" $proxy.bindAddress }}
  {{- if $atNodeAddress }}
  # A probe with no host goes to the pod's address, which is then the node's.
  hostNetwork: true
  {{- end }}
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              evenkeel.io/proxy: {{ include "evenkeel.proxy" . }}
  initContainers:
    # Its health port answers any request with 200.
    - name: backend
      {{- include "evenkeel.testContainer" . | nindent 6 }}
      restartPolicy: Always
      args: [run, --filename=/test/manifest.json, --workers=1, "--http=127.0.0.1:0", "--health=[::]:{{ $port }}", --drain-seconds=0]
      volumeMounts:
        - {name: manifest, mountPath: /test, readOnly: true}
      startupProbe:
        httpGet:
          {{- if has $proxy.bindAddress (list "[::]" "0.0.0.0") }}
          host: 127.0.0.1
          {{- else if not $atNodeAddress }}
          host: {{ trimAll "[]" $proxy.bindAddress | quote }}
          {{- end }}
          port: {{ int $proxy.ports.http }}
          httpHeaders: [{name: Host, value: {{ $host }}}]
        periodSeconds: 1
        failureThreshold: 90
  containers:
    - name: passed
      {{- include "evenkeel.testContainer" . | nindent 6 }}
      args: [--version]
  volumes:
    - name: manifest
      downwardAPI:
        items:
          - {path: manifest.json, fieldRef: {fieldPath: "metadata.annotations['evenkeel.io/manifest']"}}
