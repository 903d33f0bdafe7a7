{{- $name := include "trueup.qualifiedName" . }}
{{- $rules := concat (.Values.rbac.rules | default list) (.Values.rbac.extraRules | default list) }}
{{- range .Values.rbac.namespaces }}
{{- include "trueup.grant" (dict "root" $ "name" $name "namespace" . "rules" $rules) }}
{{- end }}

{{- $everywhere := .Values.rbac.clusterRules | default list }}
{{- if .Values.rbac.identifyCluster }}
{{- $identity := dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list "kube-system") "verbs" (list "get") }}
{{- $everywhere = append $everywhere $identity }}
{{- end }}
{{- if $everywhere }}
{{- include "trueup.grant" (dict "root" . "name" $name "rules" $everywhere) }}
{{- end }}
