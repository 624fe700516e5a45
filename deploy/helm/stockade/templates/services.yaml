{{- $server := .Values.server }}
{{- $protocols := $server.serviceProtocols | default "mixed" }}
{{- if and (eq $server.serviceType "ClusterIP") (or (ne $protocols "mixed") $server.serviceSpec) }}
{{- fail "server.serviceProtocols and server.serviceSpec are for nodes outside the cluster: set server.serviceType" }}
{{- end }}
{{- $annotationsByReplica := $server.replicaAnnotations | default list }}
{{- if and $annotationsByReplica (ne (len $annotationsByReplica) (int $server.replicas)) }}
{{- fail "server.replicaAnnotations needs one entry for each replica" }}
{{- end }}
{{- $tcp := dict "name" "api" "port" 7420 "targetPort" "api" "protocol" "TCP" "appProtocol" "https" }}
{{- $udp := dict "name" "quic" "port" 7420 "targetPort" "quic" "protocol" "UDP" }}
{{- /* Each replica's Services, by the end of their names. The cluster's own nodes always have both protocols. */}}
{{- $services := dict "" (dict "ports" (list $tcp $udp) "exposed" (eq $protocols "mixed")) }}
{{- if ne $protocols "mixed" }}
{{- $_ := set $services "-tcp" (dict "ports" (list $tcp) "exposed" true) }}
{{- end }}
{{- if eq $protocols "separate" }}
{{- $_ := set $services "-udp" (dict "ports" (list $udp) "exposed" true) }}
{{- end }}
# For callers: any replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
  {{- with $server.apiServiceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $server.apiServiceType | default "ClusterIP" }}
  selector: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
  ports: {{ toJson (list $tcp) }}
{{- range $replica := until (int $server.replicas) }}
{{- $annotations := deepCopy ($server.serviceAnnotations | default dict) }}
{{- if $annotationsByReplica }}
{{- $annotations = mergeOverwrite $annotations (index $annotationsByReplica $replica) }}
{{- end }}
{{- range $suffix, $service := $services }}
---
# For nodes: one replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-server-{{ $replica }}{{ $suffix }}
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
  {{- if and $service.exposed $annotations }}
  annotations: {{ toJson $annotations }}
  {{- end }}
spec:
  {{- if $service.exposed }}
  type: {{ $server.serviceType }}
  {{- range $field, $value := $server.serviceSpec }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- else }}
  type: ClusterIP
  {{- end }}
  {{- if not (include "stockade.surges" $) }}
  # No other pod could take these connections, so a failed probe must not cut them.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
    stockade/replica: {{ quote $replica }}
  ports: {{ toJson $service.ports }}
{{- end }}
{{- end }}
