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
