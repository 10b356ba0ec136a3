image:
  # No image is published: build one with `cargo xtask image`, and push it to your registry.
  repository: localhost/warpwatch
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# On the node's own address.
port: 9477
# The contents of config.toml, for options and custom metrics.
config: ""
extraArgs: []
# Such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []
# A Secret with web-config.yml and the files that it names. The pod's probes then only connect.
webConfigSecret: ""

# Puts records.sock, and nothing else, in a folder on each node that pods can mount.
records:
  enabled: false
  hostPath: /run/warpwatch-records

# The history of jobs and incidents. Set history-retention and history-size in `config`.
history:
  # A folder on each node, which only root can read. If this is empty, the history ends with the pod.
  hostPath: /var/lib/warpwatch

resources:
  requests: {cpu: 20m, memory: 96Mi}
  limits: {memory: 512Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# The pod leaves a node while one of these labels has one of these values. The GPU Operator sets
# the second for driver upgrades and MIG changes.
stepAside:
  warpwatch/step-aside: ["true"]
  nvidia.com/gpu.deploy.device-plugin: [paused-for-driver-upgrade, paused-for-mig-change]

serviceMonitor:
  enabled: false
  # kube-prometheus-stack selects by its own name: {release: NAME}.
  labels: {}
  interval: 15s
  # More of the endpoint, such as scheme, tlsConfig, basicAuth or metricRelabelings.
  endpoint: {}

prometheusRule:
  enabled: false
  labels: {}
  # The address of your copy of the manual, which the alerts' runbook links lead into.
  docsUrl: docs

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
