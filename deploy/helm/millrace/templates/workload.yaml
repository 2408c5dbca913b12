{{- $capabilities := .Values.bpfSteering | ternary "BPF" "" }}
{{- if .Values.fastPath }}{{ $capabilities = "BPF, NET_ADMIN, PERFMON" }}{{ end }}
{{- /* `helm upgrade --reuse-values` from a chart without TLS leaves it out. */}}
{{- $tls := .Values.tls | default dict }}
{{- $secrets := dict "server" $tls.serverSecrets "other" $tls.otherSecrets -}}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  {{- if eq .Values.kind "Deployment" }}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  {{- end }}
  selector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "millrace.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ include "millrace.texts" . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "millrace.name" . | quote }}
      automountServiceAccountToken: {{ or .Values.discovery.ownNamespace (not (empty .Values.discovery.otherNamespaces)) }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds .Values.drainTimeoutSeconds 5 }}
      securityContext:
        # A capability that is added reaches only root.
        runAsNonRoot: {{ empty $capabilities }}
        runAsUser: {{ empty $capabilities | ternary 65532 0 }}
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      {{- range $key, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" (include "millrace.texts" .Values.nodeSelector | fromJson) "tolerations" .Values.tolerations }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- if and (eq .Values.kind "Deployment") .Values.topologySpreadKeys }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadKeys }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "millrace.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: millrace
          {{- include "millrace.image" . | nindent 10 }}
          args: [-c, /etc/millrace/millrace.conf]
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - { name: status, containerPort: {{ .Values.statusPort }} }
            {{- range .Values.ports }}
            - {{ pick . "name" "containerPort" "hostPort" | toJson }}
            {{- end }}
          readinessProbe:
            httpGet: { path: /readyz, port: status }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: status }
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- with $capabilities }}
              add: [{{ . }}]
              {{- end }}
            {{- if .Values.seccomp.enabled }}
            seccompProfile:
              type: Localhost
              localhostProfile: {{ include "millrace.profile" . | quote }}
            {{- end }}
          volumeMounts:
            - { name: config, mountPath: /etc/millrace, readOnly: true }
            - { name: run, mountPath: /run/millrace }
            {{- /* Whole volumes: the kubelet never updates a subPath. */}}
            {{- range $use, $names := $secrets }}
            {{- range $index, $name := $names }}
            - { name: tls-{{ $use }}-{{ $index }}, mountPath: /etc/tls/{{ $use }}/{{ include "millrace.text" $name }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ include "millrace.name" . | quote }} } }
        - { name: run, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
        {{- /* The files belong to root. The pod has one user, so 0444 shows them to nobody else. */}}
        {{- range $use, $names := $secrets }}
        {{- range $index, $name := $names }}
        - { name: tls-{{ $use }}-{{ $index }}, secret: { secretName: {{ include "millrace.text" $name | quote }}, defaultMode: {{ 0444 }} } }
        {{- end }}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
