{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "warpwatch.metadata" (list . "-dashboard" .Values.dashboard.labels) }}
data:
  warpwatch.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
