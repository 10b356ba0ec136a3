apiVersion: v1
kind: Service
{{ include "warpwatch.metadata" (list . "" dict) }}
spec:
  clusterIP: None
  selector:
    {{- include "warpwatch.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
