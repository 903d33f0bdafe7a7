{{- if not .Values.persistence.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "trueup.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trueup.labels" . | nindent 4 }}
  annotations:
    # It may hold the only copy of an OpenTofu state.
    helm.sh/resource-policy: keep
    trueup/prune: "false"
spec:
  accessModes: [{{ .Values.persistence.accessMode }}]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size | quote }}
{{- end }}
