{{- $node := .Values.node }}
{{- /* `helm upgrade --reuse-values` brings no default for a value that the installed chart lacks. */}}
{{- $drainSeconds := int (dig "drainSeconds" 600 $node) }}
{{- if $node.joinSecret }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-node
  labels: {{- include "stockade.selector" (list $ "node") | nindent 4 }}
spec:
  updateStrategy:
    type: RollingUpdate
    # No surge: two pods on one host would share one data folder.
    rollingUpdate: { maxSurge: 0, maxUnavailable: {{ toJson ($node.maxUnavailable | default 1) }} }
  # A node that cannot start exits within this time, and so holds the upgrade up.
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "stockade.selector" (list $ "node") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stockade.selector" (list $ "node") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # After the drain, the node ends the tasks that are left and reports them.
      terminationGracePeriodSeconds: {{ add $drainSeconds 30 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $node.nodeSelector }}
      tolerations: {{ toJson $node.tolerations }}
      containers:
        - name: node
          image: {{ required "set node.image" $node.image | quote }}
          args:
            - node
            - --data=/var/lib/stockade
            {{- range include "stockade.replicas" . | fromJsonArray }}
            - --server={{ . }}
            {{- end }}
            {{- range $node.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: STOCKADE_JOIN
              valueFrom:
                secretKeyRef: { name: {{ quote $node.joinSecret }}, key: token }
            {{- if ternary $node.safeLists (include "stockade.beganWithSafeLists" .) (kindIs "bool" $node.safeLists) }}
            - { name: STOCKADE_SAFE_LISTS, value: "true" }
            {{- end }}
            {{- if $drainSeconds }}
            # Not a flag, which the image of an earlier version would refuse.
            - { name: STOCKADE_DRAIN_TIME, value: "{{ $drainSeconds }}s" }
            {{- end }}
            {{- range $node.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $node.resources }}
          securityContext:
            # The launcher needs namespaces, mounts, an unmasked /proc and writable cgroups.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: data, mountPath: /var/lib/stockade }
            - { name: tmp, mountPath: /tmp }
            - { name: tmp, mountPath: /var/tmp }
            {{- range $node.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        # On the host, so that a new pod is the same node and keeps the events not yet delivered.
        - name: data
          hostPath:
            path: /var/lib/stockade/{{ .Release.Namespace }}/{{ .Release.Name }}
            type: DirectoryOrCreate
        - name: tmp
          emptyDir: {}
        {{- range $node.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
