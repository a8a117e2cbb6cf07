{{- define "evenkeel.proxyResources" -}}
{{- $proxy := .Values.proxy -}}
{{- if $proxy.exclusiveCores -}}
{{- if not $proxy.cores }}{{ fail "proxy.exclusiveCores needs proxy.cores to be 1 or more" }}{{ end -}}
{{- $limits := deepCopy (($proxy.resources).limits | default dict) -}}
{{- if not $limits.memory }}{{ fail "proxy.exclusiveCores needs proxy.resources.limits.memory" }}{{ end -}}
{{- $_ := set $limits "cpu" (toString $proxy.cores) -}}
{{- dict "limits" $limits "requests" (merge (deepCopy $limits) (($proxy.resources).requests | default dict)) | toJson -}}
{{- else -}}
{{- $proxy.resources | toJson -}}
{{- end -}}
{{- end -}}

{{- define "evenkeel.daemonSet" -}}
{{- $proxy := .Values.proxy -}}
{{- if eq (int $proxy.ports.http) (int $proxy.ports.https) }}{{ fail "proxy.ports.http and proxy.ports.https must differ" }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "evenkeel.proxy" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
    app.kubernetes.io/component: proxy
spec:
  selector:
    matchLabels:
      evenkeel.io/proxy: {{ include "evenkeel.proxy" . }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels: {{- include "evenkeel.labels" . | nindent 8 }}
        app.kubernetes.io/component: proxy
        evenkeel.io/proxy: {{ include "evenkeel.proxy" . }}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      serviceAccountName: {{ include "evenkeel.proxy" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $proxy.drainSeconds 5 }}
      securityContext: {{- include "evenkeel.podSecurity" . | nindent 8 }}
      nodeSelector: {{ $proxy.nodeSelector | toJson }}
      tolerations: {{ $proxy.tolerations | toJson }}
      containers:
        - name: proxy
          image: {{ include "evenkeel.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bin/evenkeel-proxy, serve]
          args:
            - --operator={{ include "evenkeel.operator" . }}.{{ .Release.Namespace }}.svc:9443
            - --operator-certificate=/etc/evenkeel/tls.crt
            - --token=/etc/evenkeel/token
            - --drain-seconds={{ int $proxy.drainSeconds }}
            - --http=[::]:{{ int $proxy.ports.http }}
            {{- with $proxy.ports.https }}
            - --https=[::]:{{ int . }}
            {{- end }}
            {{- with $proxy.metricsAddress }}
            - --metrics={{ . }}
            {{- end }}
            {{- with $proxy.cores }}
            - --workers={{ int . }}
            {{- end }}
            {{- if $proxy.exclusiveCores }}
            - --exclusive-cores
            {{- end }}
            {{- if not $proxy.pinWorkers }}
            - --no-pin
            {{- end }}
          env:
            - {name: EVENKEEL_LOG, value: {{ .Values.logLevel }}}
          resources: {{ include "evenkeel.proxyResources" . }}
          readinessProbe:
            exec: {command: [/bin/evenkeel-proxy, probe, ready]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [/bin/evenkeel-proxy, probe, live]}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: operator, mountPath: /etc/evenkeel, readOnly: true}
            - {name: run, mountPath: /run/evenkeel}
      volumes:
        - name: operator
          projected:
            sources:
              - configMap: {name: {{ include "evenkeel.operator" . }}}
              - serviceAccountToken: {path: token, audience: evenkeel.io/operator, expirationSeconds: 3600}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- end -}}
