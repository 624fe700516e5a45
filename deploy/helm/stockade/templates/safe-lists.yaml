{{- if include "stockade.beganWithSafeLists" . }}
# Tells each upgrade that this release began with safe lists as its nodes' default.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-safe-lists
  labels: {{- include "stockade.selector" (list $ "node") | nindent 4 }}
{{- end }}
