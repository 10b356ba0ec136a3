# For a Prometheus outside Kubernetes.
rule_files: [rules.yml]
scrape_configs:
  - job_name: warpwatch
    scrape_interval: 15s
    # The agent's namespace, pod and container labels name tenants, and have to win over the target's.
    honor_labels: true
    static_configs:
      - targets: ["localhost:9477"]
