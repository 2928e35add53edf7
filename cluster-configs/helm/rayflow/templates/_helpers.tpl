{{- define "rayflow.settings" -}}
{{ .Values.settings | default (.Files.Get "rayflow.toml") }}
{{- end }}

{{- define "rayflow.pod" -}}
serviceAccountName: {{ .Values.serviceAccountName | default .Release.Name }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
# A Service whose name starts with "rayflow" would add variables that look like settings.
enableServiceLinks: false
{{- end }}

{{/* The environment of every container. It has no way into the database. */}}
{{- define "rayflow.env" -}}
{{- range .Files.Lines "ray.env" }}
{{- if regexMatch "^[A-Z]" . }}
{{- $pair := splitn "=" 2 (trim .) }}
- {name: {{ $pair._0 }}, value: {{ quote $pair._1 }}}
{{- end }}
{{- end }}
- name: RAY_AUTH_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.secretName }}, key: auth_token}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "rayflow.rayContainer" -}}
image: {{ quote .Values.image }}
envFrom: {{ toJson .Values.envFrom }}
env: {{- include "rayflow.env" . | nindent 2 }}
{{- end }}

{{/* The scheduler's or an API server's. Further variables may follow it. */}}
{{- define "rayflow.ownContainer" -}}
image: {{ quote .Values.image }}
workingDir: /etc/rayflow
envFrom: {{ append .Values.envFrom (dict "secretRef" (dict "name" .Values.secretName)) | toJson }}
env: {{- include "rayflow.env" . | nindent 2 }}
  - {name: RAYFLOW_STORAGE_URL, value: {{ quote .Values.storageUrl }}}
{{- end }}
