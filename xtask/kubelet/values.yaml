# The guest is the only host, and has one processor.
server:
  image: localhost/stockade-server:dev
  advertise: [outside.test:7420]
  args: [--policies=/etc/stockade/policies, --queue-time=5m]
  volumes: [{ name: policies, configMap: { name: policies } }]
  volumeMounts: [{ name: policies, mountPath: /etc/stockade/policies }]
  tolerations: [{ key: stockade/node, operator: Exists }]
node:
  image: localhost/stockade-node:dev
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { memory: 1536Mi }
