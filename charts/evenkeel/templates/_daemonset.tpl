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
{{- $delay := ternary (int $proxy.shutdownDelaySeconds) 0 (ne $proxy.healthAddress "") -}}
{{- $grace := add $delay (max $proxy.drainSeconds $proxy.upgradeDrainSeconds) 5 -}}
{{- $security := include "evenkeel.podSecurity" $proxy.podSecurityContext -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "evenkeel.proxy" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "proxy") (dict)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      evenkeel.io/proxy: {{ include "evenkeel.proxy" . }}
  updateStrategy:
    {{- if eq $proxy.updateStrategy "Surge" }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: {{ toJson $proxy.nodesAtOnce }}}
    {{- else if eq $proxy.updateStrategy "StopThenStart" }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: {{ toJson $proxy.nodesAtOnce }}, maxSurge: 0}
    {{- else }}
    type: OnDelete
    {{- end }}
  minReadySeconds: {{ int $proxy.minReadySeconds }}
  template:
    metadata:
      {{- $own := dict "app.kubernetes.io/component" "proxy" "evenkeel.io/proxy" (include "evenkeel.proxy" .) }}
      {{- include "evenkeel.podMetadata" (list . $proxy $own) | nindent 6 }}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      serviceAccountName: {{ include "evenkeel.proxy" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $grace }}
      securityContext: {{ $security }}
      nodeSelector: {{ $proxy.nodeSelector | toJson }}
      tolerations: {{ $proxy.tolerations | toJson }}
      {{- with $proxy.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with $proxy.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      initContainers:
        # The kubelet creates a hostPath for root. This gives each to the proxy's user, and does nothing else.
        - name: prepare
          image: {{ include "evenkeel.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bin/evenkeel-proxy, prepare, --user={{ int (fromJson $security).runAsUser }}, /run/handover]
          {{- if $proxy.cache.directory }}
          args: [--cache-dir=/cache]
          {{- end }}
          resources: {{ include "evenkeel.proxyResources" . }}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The program has NET_BIND_SERVICE as a file capability, and cannot start without it.
            capabilities: {drop: [ALL], add: [CHOWN, NET_BIND_SERVICE]}
          volumeMounts:
            - {name: handover, mountPath: /run/handover}
            {{- if $proxy.cache.directory }}
            - {name: cache, mountPath: /cache}
            {{- end }}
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
            - --upgrade-drain-seconds={{ int $proxy.upgradeDrainSeconds }}
            - --max-draining={{ int $proxy.maxDrainingPods }}
            - --state-file=/run/evenkeel/configuration
            - --handover-dir=/run/handover
            - --standby-seconds={{ div $proxy.minReadySeconds 2 }}
            {{- with $proxy.healthAddress }}
            - --health={{ . }}
            - --shutdown-delay-seconds={{ $delay }}
            {{- end }}
            {{- if $proxy.cache.directory }}
            - --cache-dir=/cache
            {{- end }}
            - --cache-size-mib={{ int $proxy.cache.sizeMiB }}
            - --cache-memory-mib={{ int $proxy.cache.memoryMiB }}
            - --http={{ $proxy.bindAddress }}:{{ int $proxy.ports.http }}
            {{- with $proxy.ports.https }}
            - --https={{ $proxy.bindAddress }}:{{ int . }}
            {{- end }}
            {{- if ne (toString $proxy.minTLSVersion) "1.2" }}
            - --min-tls-version={{ $proxy.minTLSVersion }}
            {{- end }}
            {{- range $scheme, $port := $proxy.publicPorts }}
            {{- if and $port (ne (int $port) (int (get $proxy.ports $scheme))) }}
            - --public-{{ $scheme }}-port={{ int $port }}
            {{- end }}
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
          env: {{- include "evenkeel.logEnv" . | nindent 12 }}
            {{- if contains "NODE_IP" $proxy.bindAddress }}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- end }}
            {{- range $proxy.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ include "evenkeel.proxyResources" . }}
          # Only so that a new pod is found ready within a second.
          startupProbe:
            exec: {command: [/bin/evenkeel-proxy, probe, ready]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            exec: {command: [/bin/evenkeel-proxy, probe, ready]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [/bin/evenkeel-proxy, probe, live]}
            periodSeconds: 10
            timeoutSeconds: 5
          {{- $capabilities := dict "drop" (list "ALL") "add" (list "NET_BIND_SERVICE") }}
          securityContext: {{ include "evenkeel.containerSecurity" (list $capabilities $proxy.securityContext) }}
          volumeMounts:
            - {name: operator, mountPath: /etc/evenkeel, readOnly: true}
            - {name: run, mountPath: /run/evenkeel}
            - {name: handover, mountPath: /run/handover}
            {{- if $proxy.cache.directory }}
            - {name: cache, mountPath: /cache}
            {{- end }}
      volumes:
        - name: operator
          projected:
            sources:
              - configMap: {name: {{ include "evenkeel.operator" . }}}
              # The kubelet renews a token when a fifth of its life is left, but not while the pod is stopping.
              - serviceAccountToken: {path: token, audience: evenkeel.io/operator, expirationSeconds: {{ max 3600 (mul 5 $grace) }}}
        - name: run
          emptyDir: {medium: Memory}
        - name: handover
          hostPath: {path: /run/evenkeel/{{ .Release.Namespace }}/{{ include "evenkeel.prefix" . }}, type: DirectoryOrCreate}
        {{- with $proxy.cache.directory }}
        - name: cache
          hostPath:
            path: {{ printf "%s/%s/%s" (trimSuffix "/" .) $.Release.Namespace (include "evenkeel.prefix" $) | quote }}
            type: DirectoryOrCreate
        {{- end }}
{{- end -}}

{{- define "evenkeel.checksum" -}}
evenkeel.io/checksum: {{ include "evenkeel.daemonSet" . | fromYaml | toJson | sha256sum | quote }}
{{- end -}}
