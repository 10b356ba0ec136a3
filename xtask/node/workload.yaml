# A CUDA job with a libcuda of its own.
apiVersion: v1
kind: Pod
metadata: {name: trainer, namespace: team-a}
spec:
  hostNetwork: true
  automountServiceAccountToken: false
  tolerations: [{operator: Exists}]
  containers:
    - name: main
      image: localhost/workload:1
      command: [/jobs, leak, "0"]
      env: [{name: LD_LIBRARY_PATH, value: /own}]
      securityContext: {runAsUser: 1000}
