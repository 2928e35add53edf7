apiVersion: v2
name: rayflow
description: Runs Apache Airflow DAG files on a KubeRay cluster.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0" # The scheduler is a sidecar container.
