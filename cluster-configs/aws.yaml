# Rayflow on EC2. From the top of the checkout: ray up cluster-configs/aws.yaml
# Change the region, and make the two instance profiles. See docs/deploying.md.
cluster_name: rayflow
max_workers: 60
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

# `memory` is what tasks may reserve: two thirds of a node's, since Ray's object store takes most of the rest.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: rayflow-head}
      ImageId: &ubuntu resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 8, memory: 22000000000, steady: 1000}
    node_config: &worker
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: rayflow-worker}
      ImageId: *ubuntu
      BlockDeviceMappings: *disk
  highmem:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 16, memory: 90000000000, steady: 1000}
    node_config:
      <<: *worker
      InstanceType: r7i.4xlarge
  gpu:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1, memory: 22000000000, steady: 1000}
    node_config:
      <<: *worker
      InstanceType: g6.2xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
  spot:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 8, memory: 22000000000, spot: 1000}
    node_config:
      <<: *worker
      InstanceMarketOptions: {MarketType: spot}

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
  - ~/rayflow-cluster/checkout/cluster-configs/host/install head boto3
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
