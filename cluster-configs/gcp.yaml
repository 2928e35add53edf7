# Rayflow on Compute Engine. From the top of the checkout: ray up cluster-configs/gcp.yaml
# Change the project, also in the two service accounts, and the zone. See docs/deploying.md.
cluster_name: rayflow
max_workers: 60
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: my-project
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

# `memory` is what tasks may reserve: two thirds of a node's, since Ray's object store takes most of the rest.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-8
      serviceAccounts:
        - email: rayflow-head@my-project.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
      disks: &disks
        - &disk
          boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 8, memory: 22000000000, steady: 1000}
    node_config: &worker
      machineType: n2-standard-8
      serviceAccounts:
        - email: rayflow-worker@my-project.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
      disks: *disks
  highmem:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 16, memory: 90000000000, steady: 1000}
    node_config:
      <<: *worker
      machineType: n2-highmem-16
  gpu:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1, memory: 22000000000, steady: 1000}
    node_config:
      <<: *worker
      machineType: g2-standard-8
      scheduling: {onHostMaintenance: TERMINATE}
      disks:
        - <<: *disk
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  spot:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 8, memory: 22000000000, spot: 1000}
    node_config:
      <<: *worker
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}

auth_mode: token

file_mounts:
  ~/rayflow-cluster/checkout/rayflow: rayflow
  ~/rayflow-cluster/checkout/actors: actors
  ~/rayflow-cluster/checkout/storage: storage
  ~/rayflow-cluster/checkout/ui: ui
  ~/rayflow-cluster/checkout/cluster-configs: cluster-configs
  ~/rayflow-cluster/checkout/pyproject.toml: pyproject.toml
  ~/rayflow-cluster/checkout/constraints.txt: constraints.txt
  ~/rayflow-cluster/checkout/README.md: README.md
  ~/rayflow-cluster/checkout/LICENSE: LICENSE
  ~/rayflow-cluster/secrets: ~/.config/rayflow/cluster
cluster_synced_files: [~/rayflow-cluster/release.tar]
rsync_exclude: [__pycache__, .env]
rsync_filter: [.not-for-workers]  # The head lists head.env in such a file, and so never sends it on.

setup_commands:
  - cloud-init status --wait || true
  - sudo apt-get -qq -o DPkg::Lock::Timeout=600 update
  - sudo apt-get -qq -o DPkg::Lock::Timeout=600 install git python3-venv
head_setup_commands:
  - ~/rayflow-cluster/checkout/cluster-configs/host/install head gcsfs google-api-python-client
worker_setup_commands:
  - ~/rayflow-cluster/checkout/cluster-configs/host/install worker

head_start_ray_commands:
  - ~/rayflow-cluster/node stop
  - ~/rayflow-cluster/node ray stop
  - >-
    ~/rayflow-cluster/node ray start --head --port=6379 --num-cpus=0 --num-gpus=0 --include-log-monitor=false
    --autoscaling-config=~/ray_bootstrap_config.yaml
  - ~/rayflow-cluster/node serve
worker_start_ray_commands:
  - ~/rayflow-cluster/node ray stop
  - >-
    ~/rayflow-cluster/node ray start --address=$RAY_HEAD_IP:6379 --include-log-monitor=false
