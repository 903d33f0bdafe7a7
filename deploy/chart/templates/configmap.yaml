{{- $config := deepCopy (.Values.config | default dict) }}
{{- $_ := required "set config.source.url to the repository that trueup follows" ($config.source).url }}
{{- range $key, $value := dict "state" "/var/lib/trueup/state" "listen" "0.0.0.0:7070" }}
{{- if ne (get $config $key | default $value | toString) $value }}
{{- fail (printf "remove config.%s: the chart sets it to %s" $key $value) }}
{{- end }}
{{- $_ := set $config $key $value }}
{{- end }}
{{- if .Values.jobs.namespaces }}
{{- $_ := set $config "gateway" (include "trueup.gateway" . | fromYaml) }}
{{- end }}
{{- range $config.agents }}
{{- with (. | default dict).kubernetes }}
{{- /* The helper must be of the daemon's release. */}}
{{- $_ := merge . (dict "image" (include "trueup.image" $) "helperImage" (include "trueup.image" $)) }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "trueup.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trueup.labels" . | nindent 4 }}
data:
  trueup.yaml: |
    {{- toYaml $config | nindent 4 }}
