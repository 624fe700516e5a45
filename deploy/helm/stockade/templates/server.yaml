{{- $server := .Values.server }}
{{- if and (gt (int $server.replicas) 1) (not $server.databaseSecret) }}
{{- fail "more than one replica needs PostgreSQL: set server.databaseSecret" }}
{{- end }}
{{- $api := printf "%s.%s.svc:7420" .Release.Name .Release.Namespace }}
{{- $inside := prepend (include "stockade.replicas" . | fromJsonArray) $api }}
{{- $names := concat (include "stockade.namesInCluster" . | fromJsonArray) ($server.certificateNames | default list) }}
{{- /* A node connects to every replica, so each is a Deployment with an address of its own. */}}
{{- range $replica := until (int $server.replicas) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-server-{{ $replica }}
  labels: {{- include "stockade.selector" (list $ "server") | nindent 4 }}
spec:
  replicas: 1
  strategy:
    {{- if not $server.databaseSecret }}
    # The embedded store allows one process.
    type: Recreate
    {{- else if not (include "stockade.surges" $) }}
    type: RollingUpdate
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- end }}
  selector:
    matchLabels: {{- include "stockade.selector" (list $ "server") | nindent 6 }}
      stockade/replica: {{ quote $replica }}
  template:
    metadata:
      labels: {{- include "stockade.selector" (list $ "server") | nindent 8 }}
        stockade/replica: {{ quote $replica }}
    spec:
      automountServiceAccountToken: false
      # They would set variables named STOCKADE_*.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ toJson $server.nodeSelector }}
      tolerations: {{ toJson $server.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "stockade.selector" (list $ "server") | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: {{ required "set server.image" $server.image | quote }}
          args:
            - server
            - --data=/var/lib/stockade
            - {{ ternary "--listen=[::]:7420" "--listen=0.0.0.0:7420" (default false $server.ipv6) | quote }}
            {{- range $server.advertise | default $inside }}
            - {{ printf "--advertise=%s" . | quote }}
            {{- end }}
            {{- if $server.tlsSecret }}
            - --tls-cert=/etc/stockade/tls/tls.crt
            - --tls-key=/etc/stockade/tls/tls.key
            {{- end }}
            {{- range $server.args }}
            - {{ quote . }}
            {{- end }}
          env:
            # Not flags, which the image of an earlier version would refuse.
            - { name: STOCKADE_CERTIFICATE_NAMES, value: {{ join "," $names | quote }} }
            {{- with $server.trustedProxies }}
            - { name: STOCKADE_TRUSTED_PROXIES, value: {{ join "," . | quote }} }
            {{- end }}
            {{- with $server.databaseSecret }}
            - name: STOCKADE_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: url }
            {{- end }}
            {{- range $server.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: api, containerPort: 7420, protocol: TCP }
            - { name: quic, containerPort: 7420, protocol: UDP }
          startupProbe:
            httpGet: { path: /healthz, port: api, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: HTTPS }
            timeoutSeconds: 5
            # A restart cuts every caller off, so a server that is only slow gets two minutes.
            failureThreshold: 12
          readinessProbe:
            httpGet: { path: /readyz, port: api, scheme: HTTPS }
            timeoutSeconds: 5
          resources: {{ toJson $server.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/stockade }
            {{- if $server.databaseSecret }}
            - { name: key, mountPath: /var/lib/stockade/secrets.key, subPath: secrets.key, readOnly: true }
            {{- end }}
            {{- if $server.tlsSecret }}
            - { name: tls, mountPath: /etc/stockade/tls, readOnly: true }
            {{- end }}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: data
          {{- if $server.databaseSecret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ $.Release.Name }}-server }
          {{- end }}
        {{- with $server.databaseSecret }}
        - name: key
          secret:
            secretName: {{ quote . }}
            items: [{ key: secrets.key, path: secrets.key }]
        {{- end }}
        {{- with $server.tlsSecret }}
        - name: tls
          secret: { secretName: {{ quote . }} }
        {{- end }}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
