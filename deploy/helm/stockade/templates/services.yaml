# For callers: any replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
spec:
  selector: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
  ports:
    - { name: api, port: 7420, targetPort: api, protocol: TCP, appProtocol: https }
{{- range $replica := until (int .Values.server.replicas) }}
---
# For nodes: one replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-server-{{ $replica }}
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
spec:
  type: {{ $.Values.server.serviceType }}
  selector: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
    stockade/replica: {{ quote $replica }}
  ports:
    - { name: api, port: 7420, targetPort: api, protocol: TCP, appProtocol: https }
    - { name: quic, port: 7420, targetPort: quic, protocol: UDP }
{{- end }}
