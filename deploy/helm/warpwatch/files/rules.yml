# docs/alerts.md has a runbook entry for each alert. The scrape job has to be named warpwatch.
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
        expr: npu_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: NPU {{ $labels.index }} on {{ $labels.hostname }} is down
      - alert: GpuDown
        expr: gpu_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.index }} on {{ $labels.hostname }} is down
      # The timestamp also catches a fault whose counter had no 0 before it.
      - alert: GpuFatalXid
        expr: time() - gpu_xid_last_seen_timestamp_seconds{xid=~"48|62|64|74|79|95|109|119|120|140"} < 900
        labels: {severity: critical}
        annotations:
          summary: Xid {{ $labels.xid }} on {{ $labels.hostname }}
      - alert: GpuOverheating
        expr: |
          gpu_temperature_celsius >= ignoring (threshold) (
            gpu_temperature_threshold_celsius{threshold="slowdown"} - 3
              or ignoring (threshold) gpu_temperature_celsius * 0 + 87
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.index }} on {{ $labels.hostname }} is too hot
      # A busy GPU at its power cap is working as meant.
      - alert: GpuThrottled
        expr: avg_over_time(gpu_throttled{reason=~".*thermal|hardware_slowdown|power_brake"}[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.index }} on {{ $labels.hostname }} is throttled ({{ $labels.reason }})

  - name: warpwatch-jobs
    rules:
      - alert: GpuJobHung
        expr: process:gpu_blocked_seconds:max > 600 and process:gpu_idle_seconds:min > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Process {{ $labels.pid }} has been in one driver call for over 10 minutes
      # The rank that the others wait for is the one that does not wait.
      - alert: GpuStragglerRank
        expr: |
          (
            process:gpu_blocked_seconds:max < 1 and process:gpu_idle_seconds:min > 300
              and on (instance, comm, namespace, pod, container, slurm_job, unit) (process:gpu_blocked_seconds:max > 300)
            or
            (process:gpu_wait:ratio_rate5m{pod!=""} or process:gpu_wait:ratio_rate5m{slurm_job!=""}) < 0.1 and process:gpu_idle_seconds:min < 60
              and on (instance, comm, namespace, pod, container, slurm_job, unit)
                (count by (instance, comm, namespace, pod, container, slurm_job, unit) (process:gpu_wait:ratio_rate5m > 0.5) >= 2)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The other ranks wait for process {{ $labels.pid }}
      - alert: GpuHeldButIdle
        expr: |
          (
            process:gpu_idle_seconds:min > 1800
            or
            # A process that has made no call since the agent started is judged by NVML.
            max by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (max_over_time(gpu_process_utilization_ratio[30m])) == 0
              and max by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (gpu_process_utilization_ratio offset 30m)
              and on (instance) instance:warpwatch_sees_calls:bool == 1
              unless process:gpu_idle_seconds:min
          )
            and sum by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (gpu_process_memory_used_bytes) > 2^30
            unless process:gpu_blocked_seconds:max > 1
            unless max by (instance, pid, comm, namespace, pod, container, slurm_job, unit) (gpu_process_utilization_ratio) > 0.01
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Process {{ $labels.pid }} holds GPU memory and has submitted nothing for an hour
      # Growth in each of three periods, so that loading a model is no leak.
      - alert: GpuMemoryGrowing
        expr: |
          gpu_process_allocated_bytes{kind="device"} - gpu_process_allocated_bytes offset 20m > 2^27
            and gpu_process_allocated_bytes offset 20m - gpu_process_allocated_bytes offset 40m > 2^27
            and gpu_process_allocated_bytes offset 40m - gpu_process_allocated_bytes offset 1h > 2^27
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The allocations of process {{ $labels.pid }} have grown for an hour
      # A short job may fail before its series is first scraped.
      - alert: GpuAllocationFailures
        expr: |
          increase(gpu_workload_allocation_failures_total[10m]) > 0
            or (
              gpu_workload_allocation_failures_total > 0
                unless last_over_time(gpu_workload_allocation_failures_total[15m] offset 10m)
                and on (instance) warpwatch_build_info offset 10m
            )
        labels: {severity: warning}
        annotations:
          summary: Allocations of {{ $labels.kind }} memory have failed
      - alert: GpuCompilingAfterWarmUp
        expr: |
          sum by (instance, namespace, pod, container, slurm_job, unit) (increase(gpu_compilation_duration_seconds_count[10m])) > 0
            and workload:gpu_kernel_launches:rate5m offset 30m > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A workload still compiles kernels half an hour after it began

  - name: warpwatch-agent
    rules:
      - alert: WarpwatchDown
        expr: up{job="warpwatch"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot be scraped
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
      - alert: WarpwatchLosingEvents
        expr: increase(warpwatch_events_lost_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} loses events ({{ $labels.reason }})
