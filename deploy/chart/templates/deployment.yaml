{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.config.tls) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "trueup.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trueup.labels" . | nindent 4 }}
spec:
  # Only one process may hold the state folder.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "trueup.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "trueup.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # Of the keys that trueup reads only when it starts. It takes any other edit without a new pod.
        trueup/settings-at-start: {{ include "trueup.settingsAtStart" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "trueup.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ .Values.serviceAccount.mountToken }}
      enableServiceLinks: false
      # `sleep` would ignore the signal for all of it.
      terminationGracePeriodSeconds: {{ ternary 1 .Values.terminationGracePeriodSeconds .Values.maintenance }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key := list "initContainers" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: trueup
          image: {{ include "trueup.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          command: [/usr/local/bin/trueup]
          args: {{ prepend (.Values.args | default list) "serve" | toJson }}
          startupProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          # Slow to give up, since a restart interrupts every apply.
          livenessProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ $scheme }}}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: web, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- end }}
          env:
            # Also for `kubectl exec`.
            - {name: TRUEUP_CONFIG, value: /etc/trueup/trueup.yaml}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: web, containerPort: 7070}
            {{- if .Values.jobs.namespaces }}
            - {name: gateway, containerPort: 7071}
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          # Whole volumes: a subPath would never show an edit or a rotated secret.
          volumeMounts:
            - {name: data, mountPath: /var/lib/trueup}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/trueup, readOnly: true}
            {{- range $index, $name := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /run/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if .Values.jobs.tlsSecret }}
            - {name: gateway, mountPath: /run/gateway, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "trueup.name" .) | quote }}
        - {name: tmp, emptyDir: {}}
        - name: config
          configMap: {name: {{ include "trueup.name" . }}}
        {{- range $index, $name := .Values.secrets }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ $name | quote }}}
        {{- end }}
        {{- with .Values.jobs.tlsSecret }}
        - name: gateway
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
