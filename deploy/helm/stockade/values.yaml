imagePullSecrets: []

server:
  # Built from deploy/Containerfile with `--target server`. Required.
  image: ""
  # More than one needs databaseSecret.
  replicas: 1
  # A Secret with two keys: `url`, of a PostgreSQL database, and `secrets.key`, 32 or more random
  # characters that encrypt the tasks' secrets there. Without it, the store is on a volume.
  databaseSecret: ""
  storage:
    size: 20Gi
    className: ""
  # A kubernetes.io/tls Secret for the API. Without it, the fleet's own CA signs a certificate.
  tlsSecret: ""
  # The replicas as nodes outside the cluster reach them, each HOST:PORT.
  advertise: []
  # The type of each replica's Service. LoadBalancer lets such nodes in.
  serviceType: ClusterIP
  # More flags of `stockade server`, and what they refer to.
  args: []
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: { cpu: 250m, memory: 256Mi }
  nodeSelector: {}
  tolerations: []

node:
  # Built from deploy/Containerfile with `--target node`. Required with joinSecret.
  image: ""
  # A Secret whose key `token` is a reusable join token. Without it, there are no nodes.
  joinSecret: ""
  # Whether policies can grant only the system's programs and settings and /opt, and no writing.
  # --grantable and --writable in args each take the place of that list. Unless you set it, it is true for
  # a new release, and false for one that was first installed from an earlier chart.
  safeLists: null
  # More flags of `stockade node`, and what they refer to. Volumes can also bring tasks their tools.
  args: []
  env: []
  volumes: []
  volumeMounts: []
  # These cover the node and all its tasks.
  resources:
    requests: { cpu: "1", memory: 2Gi }
  # Tasks share their host's kernel, so only hosts that are set aside for them get a node.
  nodeSelector:
    stockade/node: "true"
  tolerations:
    - { key: stockade/node, operator: Exists }
