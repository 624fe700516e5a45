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

{{/* The names under which pods reach the server's Services, as a JSON list. */}}
{{- define "stockade.namesInCluster" -}}
{{- $services := list .Release.Name }}
{{- range until (int .Values.server.replicas) }}
{{- $services = append $services (printf "%s-server-%d" $.Release.Name .) }}
{{- end }}
{{- $names := list }}
{{- range $services }}
{{- $scoped := printf "%s.%s" . $.Release.Namespace }}
{{- $full := printf "%s.svc.%s" $scoped ($.Values.clusterDomain | default "cluster.local") }}
{{- $names = concat $names (list . (printf "%s.svc" $scoped) $full) }}
{{- /* What ends in a number is taken for an address, and refused. */}}
{{- if not (regexMatch "^([0-9]+|0x[0-9a-f]*)$" $.Release.Namespace) }}
{{- $names = append $names $scoped }}
{{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* Not empty if a replica's new pod starts beside its old one. On another host, it might wait for ever for the old one's volume. */}}
{{- define "stockade.surges" -}}
{{- $hasClaim := false }}
{{- range .Values.server.volumes }}
{{- $hasClaim = or $hasClaim (hasKey . "persistentVolumeClaim") }}
{{- end }}
{{- if and .Values.server.databaseSecret (not (and $hasClaim (eq (int .Values.server.replicas) 1))) }}true{{ end }}
{{- end }}
