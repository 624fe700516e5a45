imagePullSecrets: []
# The suffix of Services' full names, for the API's certificate.
clusterDomain: cluster.local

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
  # More names for the certificate that the fleet's CA signs. It always has the Services' names and the advertised ones.
  certificateNames: []
  # The addresses (CIDR) of an Ingress controller or another proxy, whose X-Forwarded-For the audit log believes.
  trustedProxies: []
  # Whether to listen on IPv6 too, for a cluster whose pods have such addresses.
  ipv6: false
  # The type and the annotations of the callers' Service, which leads to any replica.
  apiServiceType: ClusterIP
  apiServiceAnnotations: {}
  # The replicas as nodes outside the cluster reach them, each HOST:PORT. Join tokens hold these.
  advertise: []
  # The type of Service by which such nodes reach each replica: NodePort or LoadBalancer lets them in.
  serviceType: ClusterIP
  # mixed: one Service with TCP and UDP. separate: one for each. tcp: no UDP, so that those nodes fall back to TCP.
  serviceProtocols: mixed
  # The annotations of those Services, and a list with more for each replica in turn.
  serviceAnnotations: {}
  replicaAnnotations: []
  # More of their `spec`: loadBalancerClass, loadBalancerSourceRanges or externalTrafficPolicy.
  serviceSpec: {}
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
  # How long a pod that is being replaced lets its tasks finish. It takes no new ones meanwhile. With 0, it ends them at once.
  drainSeconds: 600
  # How many nodes an upgrade drains and replaces at one time: a number, or a share such as 10%.
  maxUnavailable: 1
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
