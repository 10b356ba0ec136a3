# The agent judges, and the alerts on devices and jobs only pass its findings on. The scrape job has
# to be named warpwatch. Put the address of your copy of the manual in place of docs/ in the links.
groups:
  - name: warpwatch-records
    rules:
      # Agents that would see a job's work now. A blind one must never make a job look idle.
      - record: instance:warpwatch_sees_calls:bool
        expr: |
          min by (instance) (warpwatch_source_up{source="probes"})
            * (sum by (instance) (increase(warpwatch_events_lost_total{reason=~"spill_map_full|process_map_full"}[5m])) == bool 0)
      - record: process:gpu_idle_seconds:min
        expr: |
          time() - max by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (
            label_replace(gpu_process_observed_since_timestamp_seconds, "bound", "start", "", "") or gpu_process_last_submit_timestamp_seconds
          )
            and on (instance) instance:warpwatch_sees_calls:bool == 1
      - record: process:gpu_blocked_seconds:max
        expr: max by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (gpu_process_blocked_seconds)
      - record: process:gpu_wait:ratio_rate5m
        expr: sum by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (rate(gpu_process_sync_seconds_total[5m]))
      - record: workload:gpu_kernel_launches:rate5m
        expr: sum by (instance, namespace, pod, container, slurm_job, unit) (rate(gpu_workload_kernel_launches_total[5m]))
      - record: workload:gpu_memory_used_bytes:sum
        expr: sum by (instance, namespace, pod, container, slurm_job, unit) (gpu_process_memory_used_bytes)
      - record: hostname:gpu_utilization_ratio:avg
        expr: avg by (hostname) (gpu_utilization_ratio)

  - name: warpwatch-devices
    rules:
      - alert: NpuDown
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="npu_down"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: NPU {{ $labels.index }} on {{ $labels.hostname }} is down
          description: It does not answer, or reports a fault. Drain the node.
          runbook_url: docs/alerts.md#npudown
      - alert: GpuDown
        expr: group without (kind, severity) (gpu_finding_since_timestamp_seconds{kind=~"gpu_down|gpu_missing|gpu_needs_recovery"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} is down
          description: It does not answer, is missing, or its driver asks for a reset. Drain the node. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#gpudown
      - alert: GpuFatalXid
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="gpu_fatal_xid"})
        labels: {severity: critical}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} had a fatal Xid
          description: The driver has reported a fault of the hardware or its firmware. Drain the node. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#gpufatalxid
      - alert: GpuSuspectXid
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="gpu_suspect_xid", severity="warning"})
        labels: {severity: warning}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} had an Xid that needs a look
          description: The code is not a job's, and does not ask for a reset either. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#gpususpectxid
      - alert: NvSwitchFault
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="nvswitch_fault"})
        labels: {severity: critical}
        annotations:
          summary: An NVSwitch on {{ $labels.hostname }} had a fatal error
          description: Jobs on several GPUs may hang or fail. Drain the node. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#nvswitchfault
      - alert: GpuMemoryFault
        expr: group without (kind, severity) (gpu_finding_since_timestamp_seconds{kind=~"gpu_row_remap_failed|gpu_row_remap_pending|gpu_uncorrected_ecc"})
        labels: {severity: warning}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} has faulty memory
          description: It had an uncorrected ECC error, or a remapping of a row has failed or waits for a reset. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#gpumemoryfault
      - alert: GpuLinkDegraded
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind=~"nvlink_down|nvlink_unstable|pcie_degraded"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} has a bad link ({{ $labels.kind }})
          description: An NVLink is down or keeps recovering, or its PCIe link is narrow under load. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#gpulinkdegraded
      - alert: GpuOverheating
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="gpu_overheating"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} is too hot
          description: It is at or near the temperature at which it slows down. Compare it with its neighbours.
          runbook_url: docs/alerts.md#gpuoverheating
      # Throttling comes and goes, so it is averaged. A busy GPU at its power cap is working as meant.
      - alert: GpuThrottled
        expr: |
          group without (severity) (count_over_time(gpu_finding_since_timestamp_seconds{kind="gpu_throttled"}[5m]))
            and on (instance, uuid) avg_over_time(gpu_throttled{reason=~".*thermal|hardware_slowdown|power_brake"}[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ or $labels.index $labels.pci_address $labels.uuid }} on {{ $labels.hostname }} is throttled
          description: Heat or the power brake holds its clocks down, which slows every rank of its job. Run warpwatch status there for the evidence.
          runbook_url: docs/alerts.md#gputhrottled

  - name: warpwatch-jobs
    rules:
      # One alert for a job, however many ranks it has, and for a Slurm job however many hosts. The
      # age of the finding stands in for a "for" clause, since it starts over when the job gets on.
      - alert: GpuJobHung
        expr: |
          time() - min by (slurm_job) (gpu_finding_since_timestamp_seconds{kind="job_stuck", slurm_job!=""}) > 100
            or time() - min by (instance, namespace, pod, container, slurm_job, unit) (gpu_finding_since_timestamp_seconds{kind="job_stuck", slurm_job=""}) > 100
        labels: {severity: warning}
        annotations:
          summary: A job is hung ({{ or $labels.pod $labels.slurm_job $labels.container $labels.unit "outside any pod or job" }})
          description: It has made no progress for {{ $value | humanizeDuration }}. Run warpwatch status on its hosts for the ranks and the evidence.
          runbook_url: docs/alerts.md#gpujobhung
      - alert: GpuJobFailing
        expr: group by (instance, namespace, pod, container, slurm_job, unit) (gpu_finding_since_timestamp_seconds{kind=~"process_failing|job_xid"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A job fails on its GPU ({{ or $labels.pod $labels.slurm_job $labels.container $labels.unit "outside any pod or job" }})
          description: A process on {{ $labels.instance }} has lost its CUDA context, fails every launch or is named by an Xid. Restart it, and run warpwatch status there, which says whether the GPU may be the cause.
          runbook_url: docs/alerts.md#gpujobfailing
      - alert: GpuStragglerRank
        expr: group without (kind, severity) (gpu_finding_since_timestamp_seconds{kind=~"rank_waited_for|rank_slow"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The other ranks wait for process {{ $labels.pid }}
          description: Process {{ $labels.pid }} ({{ $labels.comm }}) on {{ $labels.instance }} runs like the other ranks of its job, and is the only one that does not wait. Dump its stack.
          runbook_url: docs/alerts.md#gpustragglerrank
      - alert: GpuHeldButIdle
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="held_but_idle"})
        labels: {severity: info}
        annotations:
          summary: Process {{ $labels.pid }} holds GPU memory and has submitted nothing for an hour
          description: Process {{ $labels.pid }} ({{ $labels.comm }}) on {{ $labels.instance }} holds over 1 GiB. Ask its owner whether it is still needed.
          runbook_url: docs/alerts.md#gpuheldbutidle
      - alert: GpuMemoryGrowing
        expr: group without (severity) (gpu_finding_since_timestamp_seconds{kind="memory_growing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The GPU memory of process {{ $labels.pid }} keeps growing
          description: Process {{ $labels.pid }} ({{ $labels.comm }}) on {{ $labels.instance }} may leak. Run warpwatch status there for the rate and the time left.
          runbook_url: docs/alerts.md#gpumemorygrowing
      - alert: GpuAllocationFailures
        expr: group by (instance, namespace, pod, container, slurm_job, unit) (gpu_finding_since_timestamp_seconds{kind="out_of_memory"})
        labels: {severity: warning}
        annotations:
          summary: A job has run out of memory ({{ or $labels.pod $labels.slurm_job $labels.container $labels.unit "outside any pod or job" }})
          description: An allocation on {{ $labels.instance }} found no memory, and the process did not recover. Run warpwatch status there for the size.
          runbook_url: docs/alerts.md#gpuallocationfailures
      - alert: GpuCompilingAfterWarmUp
        expr: group by (instance, namespace, pod, container, slurm_job, unit) (gpu_finding_since_timestamp_seconds{kind="compiling_after_warm_up"})
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A job still compiles kernels half an hour after it began ({{ or $labels.pod $labels.slurm_job $labels.container $labels.unit "outside any pod or job" }})
          description: It keeps compiling or loading modules on {{ $labels.instance }}. Its input shapes probably vary.
          runbook_url: docs/alerts.md#gpucompilingafterwarmup

  - name: warpwatch-agent
    rules:
      - alert: WarpwatchDown
        expr: up{job="warpwatch"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot be scraped
          description: Nothing on that node is being judged. Read its log, and run warpwatch doctor there.
          runbook_url: docs/alerts.md#warpwatchdown
      # A node with no driver at all has nothing to be blind to.
      - alert: WarpwatchBlind
        expr: |
          max by (instance, source) (warpwatch_source_status{source=~"probes|nvml", state=~"failed|unsupported"})
            unless on (instance) (
              warpwatch_source_status{source="nvml", reason="library_not_found"}
                unless on (instance) warpwatch_libraries_attached > 0
                unless on (instance) last_over_time(gpu_up[1d])
            )
            or max by (instance, source) (warpwatch_source_status{reason=~"panic|library_busy|library_limit"})
            or max by (instance, source) (warpwatch_source_status{source="npu", state="failed"})
            or max by (instance) (min_over_time(warpwatch_paused[1h]) == 1 and warpwatch_paused offset 1h == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot see its GPUs or their jobs
          description: One of its sources has failed, or it has been paused for an hour. Run warpwatch status there for the reason and the fix.
          runbook_url: docs/alerts.md#warpwatchblind
      - alert: WarpwatchLosingEvents
        expr: increase(warpwatch_events_lost_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} loses events ({{ $labels.reason }})
          description: Its counts are too low, and while whole calls are lost it finds only the hangs in timed calls.
          runbook_url: docs/alerts.md#warpwatchlosingevents
      # A job is as slow as its slowest process, and a process's series are split by GPU.
      - alert: WarpwatchSlowsJob
        expr: |
          max by (instance, namespace, pod, container, slurm_job, unit) (
            sum without (uuid) (rate(gpu_process_probe_overhead_seconds_total{pid!="other"}[5m]))
          ) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The probes take over 2% of a job's time ({{ or $labels.pod $labels.slurm_job $labels.container $labels.unit "outside any pod or job" }})
          description: A process on {{ $labels.instance }} loses an estimated {{ $value | humanizePercentage }} of a thread to the probes. Set --overhead-budget, or leave it out with --exclude.
          runbook_url: docs/alerts.md#warpwatchslowsjob
