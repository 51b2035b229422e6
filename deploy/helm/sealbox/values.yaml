# docs/deployment.md explains these. Build both images from deploy/images/Dockerfile.
image:
  server: "" # such as registry.example.com/sealbox:0.1.0
  box: "" # of the same release
  pullPolicy: IfNotPresent
  pullSecrets: [] # [{name: ...}], present in the box namespace too

replicas: 2 # without autoscaling
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70

# Flags of `sealbox serve`, such as {max-queue: 2048, log-level: debug}.
# For previews of ports in shared Pods: {preview-domain: "https://previews.example"}, with *.previews.example routed to the Service.
settings: {}
# A content policy's TOML: --set-file policy=policy.toml
policy: ""
# How long a stopping replica lets its calls finish.
drainSeconds: 60

server:
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  env: [] # such as OTEL_EXPORTER_OTLP_ENDPOINT
  annotations: {}
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  port: 8080
  annotations: {}
  tlsSecret: "" # a kubernetes.io/tls Secret; without it the Service speaks plain HTTP

box:
  # By default the chart makes a namespace for box Pods, so that the servers' right
  # to create Pods does not extend to the namespace of the keys and the database.
  existingNamespace: ""
  # 1 fits Pod Security's baseline. More makes calls far cheaper, and needs "privileged".
  sandboxesPerPod: 1
  hostUsers: null # false by default where sandboxesPerPod is above 1
  runtimeClassName: ""
  scratchSize: 1Gi
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2560Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  labels: {}
  annotations: {}

keys:
  # A Secret with key-1.pem (`sealbox key generate`) and replica-key (32 random bytes or
  # more). Set this where Helm cannot read the cluster, or each sync would make new keys.
  existingSecret: ""

# Kept workspaces. Every replica mounts this volume.
storage:
  existingClaim: ""
  storageClassName: "" # one that offers ReadWriteMany
  size: 100Gi

database:
  # A Secret whose key `url` is a postgres:// URL. Without it the chart runs one PostgreSQL.
  existingSecret: ""
  image: postgres:18
  storageClassName: ""
  size: 20Gi
  clusterIP: "" # a fixed address, for a cluster without DNS
  resources:
    requests: {cpu: 100m, memory: 256Mi}

networkPolicy:
  enabled: true
  metricsFrom: [] # the NetworkPolicy peers that may read the servers' port 9090
