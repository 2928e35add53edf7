# Built from cluster-configs/Dockerfile and pushed to your registry.
image: ""
imagePullSecrets: []
rayVersion: 2.61.0

# What `rayflow scheduler` takes: a git repository or an fsspec URL.
dags:
  source: ""
  ref: ""
  subfolder: ""

# A bucket, such as s3://bucket/rayflow.
storageUrl: ""

# A Secret of yours with RAYFLOW_DATABASE_URL, RAYFLOW_FERNET_KEY, RAYFLOW_ADMIN_PASSWORD and Ray's auth_token.
# Only the scheduler and the API servers get all of it.
secretName: rayflow

# For every container, and so for every task: the storage's credentials, for one.
serviceAccountName: ""
env: []
envFrom: []

# The content of rayflow.toml. By default, that of cluster-configs/rayflow.toml.
settings: ""

apiServer:
  replicas: 2
  # The networks of your ingress or load balancer. Otherwise the limit on logins takes all callers for one.
  proxies: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}

scheduler:
  resources:
    requests: {cpu: "1", memory: 2Gi}

# Keep it off pre-emptible machines.
head:
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 8Gi}
  nodeSelector: {}
  tolerations: []

idleTimeoutSeconds: 300

# Each group serves a queue of rayflow.toml. Set one to null to drop it.
# `steady` promises that a node is not pre-empted: give the groups nodeSelectors that make it true.
groups:
  cpu:
    maxReplicas: 20
    offers: {steady: 1000}
    limits: {cpu: "8", memory: 28Gi}
  highmem:
    maxReplicas: 10
    offers: {steady: 1000}
    limits: {cpu: "14", memory: 112Gi}
  gpu:
    maxReplicas: 10
    offers: {steady: 1000}
    limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  spot:
    maxReplicas: 20
    offers: {spot: 1000}
    limits: {cpu: "8", memory: 28Gi}
    nodeSelector: {}
