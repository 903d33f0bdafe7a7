apiVersion: v1
kind: Service
metadata:
  name: {{ include "trueup.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trueup.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "trueup.selector" . | nindent 4 }}
  # There is no other pod to turn to, and the page says what is wrong with this one.
  publishNotReadyAddresses: true
  ports:
    - name: web
      port: {{ .Values.service.port }}
      targetPort: web
      appProtocol: {{ ternary "http" "https" (empty .Values.config.tls) }}
