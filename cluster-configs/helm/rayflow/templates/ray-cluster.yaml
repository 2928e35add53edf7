apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ .Release.Name }}
spec:
  rayVersion: {{ quote .Values.rayVersion }}
  authOptions: {mode: token, secretName: {{ quote .Values.secretName }}}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: {{ .Values.idleTimeoutSeconds }}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0", include-log-monitor: "false"}
    template:
      metadata:
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        {{- include "rayflow.pod" . | nindent 8 }}
        nodeSelector: {{ toJson .Values.head.nodeSelector }}
        tolerations: {{ toJson .Values.head.tolerations }}
        # The scheduler finds its Ray node among the processes, and reaches it through sockets in /tmp/ray.
        shareProcessNamespace: true
        # KubeRay restarts none of a head's ordinary containers, but Kubernetes always restarts a sidecar.
        initContainers:
          - name: scheduler
            restartPolicy: Always
            {{- include "rayflow.ownContainer" . | nindent 12 }}
              - {name: RAYFLOW_RAY_ADDRESS, value: "127.0.0.1:6379"}
            command:
              - bash
              - -c
              - until ray health-check --address 127.0.0.1:6379 2>/dev/null; do sleep 1; done; exec rayflow scheduler "$@"
              - scheduler
              - {{ quote .Values.dags.source }}
              {{- range $name, $value := omit .Values.dags "source" }}
              {{- if $value }}
              - {{ printf "--%s=%s" $name $value | quote }}
              {{- end }}
              {{- end }}
            resources: {{ toJson .Values.scheduler.resources }}
            volumeMounts:
              - {name: tmp, mountPath: /tmp}
              - {name: ray-logs, mountPath: /tmp/ray}
              - {name: settings, mountPath: /etc/rayflow}
        containers:
          - name: ray-head
            {{- include "rayflow.rayContainer" . | nindent 12 }}
            resources: {{ toJson .Values.head.resources }}
            volumeMounts:
              - {name: tmp, mountPath: /tmp}
              - {name: ray-logs, mountPath: /tmp/ray}
        volumes:
          - {name: tmp, emptyDir: {}}
          - {name: ray-logs, emptyDir: {}}
          - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
  workerGroupSpecs:
    {{- range $name, $group := .Values.groups }}
    - groupName: {{ quote $name }}
      replicas: {{ $group.minReplicas | default 0 }}
      minReplicas: {{ $group.minReplicas | default 0 }}
      maxReplicas: {{ $group.maxReplicas }}
      rayStartParams:
        # KubeRay puts it on a shell's command line, so the JSON has quotes of its own.
        resources: {{ toJson $group.offers | toJson | toJson }}
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          {{- include "rayflow.pod" $ | nindent 10 }}
          automountServiceAccountToken: false
          nodeSelector: {{ toJson ($group.nodeSelector | default dict) }}
          tolerations: {{ toJson ($group.tolerations | default list) }}
          containers:
            - name: ray-worker
              {{- include "rayflow.rayContainer" $ | nindent 14 }}
              resources: {limits: {{ toJson $group.limits }}}
    {{- end }}
