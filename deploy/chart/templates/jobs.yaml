{{- define "trueup.jobRules" -}}
- {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [events, pods], verbs: [list]}
{{- end }}

{{- if .Values.jobs.namespaces }}
# Apart from the other Service, which may be public.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "trueup.name" . }}-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trueup.labels" . | nindent 4 }}
spec:
  selector: {{- include "trueup.selector" . | nindent 4 }}
  # A Job must be able to send its state while trueup starts or stops.
  publishNotReadyAddresses: true
  ports:
    - {name: gateway, port: 7071, targetPort: gateway}
{{- $name := printf "%s:jobs" (include "trueup.qualifiedName" .) }}
{{- range .Values.jobs.namespaces }}
{{- include "trueup.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "trueup.jobRules" $ | fromYamlArray)) }}
{{- end }}
{{- end }}
