# Generated from the chart in deploy/helm. Add the labels that your Prometheus selects by.
---
# Source: warpwatch/templates/servicemonitor.yaml
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: warpwatch
  namespace: monitoring
  labels:
    app.kubernetes.io/name: warpwatch
    app.kubernetes.io/instance: "warpwatch"
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: warpwatch
      app.kubernetes.io/instance: "warpwatch"
  endpoints:
    - port: http
      interval: 15s
      # Otherwise the tenant's pod would become exported_pod.
      honorLabels: true
      relabelings:
        # Otherwise what belongs to no pod would seem to be the agent's.
        - action: labeldrop
          regex: namespace|pod|container
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node

