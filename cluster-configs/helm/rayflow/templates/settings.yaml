apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
data:
  rayflow.toml: {{ include "rayflow.settings" . | toJson }}
{{- if not .Values.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
{{- end }}
