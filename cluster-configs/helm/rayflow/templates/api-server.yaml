{{- $labels := dict "app.kubernetes.io/name" "rayflow-api-server" "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api-server
spec:
  replicas: {{ .Values.apiServer.replicas }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        checksum/settings: {{ include "rayflow.settings" . | sha256sum | quote }}
    spec:
      {{- include "rayflow.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: api-server
          {{- include "rayflow.ownContainer" . | nindent 10 }}
          command:
            - rayflow
            - api-server
            - --host=0.0.0.0
            {{- range .Values.apiServer.proxies }}
            - {{ printf "--proxy=%s" . | quote }}
            {{- end }}
          ports: [{name: http, containerPort: 8080}]
          # Not the health check: the pages must stay up to show that the scheduler is away.
          startupProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          resources: {{ toJson .Values.apiServer.resources }}
          volumeMounts: [{name: settings, mountPath: /etc/rayflow}]
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api-server
spec:
  selector: {{ $labels }}
  ports: [{name: http, port: 8080, targetPort: http}]
