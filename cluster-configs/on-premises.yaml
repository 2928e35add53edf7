# Rayflow on your own hosts. From the top of the checkout: ray up cluster-configs/on-premises.yaml
# Change the addresses, the user and the key. See docs/deploying.md.
cluster_name: rayflow

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]
auth:
  ssh_user: rayflow
  ssh_private_key: ~/.ssh/rayflow  # The head gets a copy, to set up the workers.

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

setup_commands: []
head_setup_commands:
  - ~/rayflow-cluster/checkout/cluster-configs/host/install head
worker_setup_commands:
  - ~/rayflow-cluster/checkout/cluster-configs/host/install worker

head_start_ray_commands:
  - ~/rayflow-cluster/node stop
  - ~/rayflow-cluster/node ray stop
  # Ray's newer autoscaler starts no workers from a list of hosts.
  - >-
    RAY_enable_autoscaler_v2=0
    ~/rayflow-cluster/node ray start --head --port=6379 --num-cpus=0 --num-gpus=0 --include-log-monitor=false
    --autoscaling-config=~/ray_bootstrap_config.yaml
  - ~/rayflow-cluster/node serve
worker_start_ray_commands:
  - ~/rayflow-cluster/node ray stop
  - >-
    ~/rayflow-cluster/node ray start --address=$RAY_HEAD_IP:6379 --include-log-monitor=false
    --resources='{"steady": 1000, "spot": 1000}'
