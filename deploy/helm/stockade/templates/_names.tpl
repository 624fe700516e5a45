{{/* The labels that select one component: (list $ "server"). */}}
{{- define "stockade.selector" -}}
app.kubernetes.io/name: stockade
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Each replica's HOST:PORT inside the cluster, as a JSON list. */}}
{{- define "stockade.replicas" -}}
{{- $addresses := list }}
{{- range until (int .Values.server.replicas) }}
{{- $addresses = append $addresses (printf "%s-server-%d.%s.svc:7420" $.Release.Name . $.Release.Namespace) }}
{{- end }}
{{- toJson $addresses }}
{{- end }}

{{/* Not empty for a new release, and for each upgrade of one that was new under this version or a later one. */}}
{{- define "stockade.beganWithSafeLists" -}}
{{- if or .Release.IsInstall (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-safe-lists" .Release.Name)) }}true{{ end }}
{{- end }}
