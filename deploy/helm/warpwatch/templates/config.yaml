apiVersion: v1
kind: ConfigMap
{{ include "warpwatch.metadata" (list . "" dict) }}
data:
  config.toml: {{ .Values.config | quote }}
