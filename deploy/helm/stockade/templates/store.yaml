{{- if not .Values.server.databaseSecret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-server
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
  annotations:
    # It holds the fleet's keys and its audit log.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.server.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.server.storage.size }}
{{- else if gt (int .Values.server.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-server
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
spec:
  minAvailable: 1
  selector:
    matchLabels: {{- include "stockade.selector" (list $ "server") | nindent 6 }}
{{- end }}
