{{- if .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "warpwatch.metadata" (list . "" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/rules.yml" | trim | nindent 2 }}
{{- end }}
