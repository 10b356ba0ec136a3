# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [warpwatch-records, warpwatch-devices, warpwatch-jobs, warpwatch-agent]
tests:
  - name: a GPU that stays down, and not one that blinks
    interval: 1m
    input_series:
      - series: 'gpu_up{index="0"}'
        values: 1 1 0x9
      - series: 'gpu_up{index="1"}'
        values: 1 0 1x9
    promql_expr_test:
      - expr: count by (index) (ALERTS{alertname="GpuDown", alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (index) (ALERTS{alertname="GpuDown", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{index="0"}', value: 1}

  - name: fatal Xids page for a while, and an application's faults never
    interval: 1m
    input_series:
      - series: 'gpu_xid_last_seen_timestamp_seconds{xid="79"}'
        values: _ 60x30
      - series: 'gpu_xid_last_seen_timestamp_seconds{xid="31"}'
        values: _ 60x30
      - series: 'gpu_xid_last_seen_timestamp_seconds{xid="94"}'
        values: _ 60x30
      - series: 'gpu_xid_last_seen_timestamp_seconds{xid="9999"}'
        values: _ 60x30
    promql_expr_test:
      - expr: count by (xid) (ALERTS{alertname="GpuFatalXid", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{xid="79"}', value: 1}
      - expr: count by (xid) (ALERTS{alertname="GpuFatalXid", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: heat is judged by the GPU's own threshold where it has one
    interval: 1m
    input_series:
      - series: 'gpu_temperature_celsius{index="0"}'
        values: 82x9
      - series: 'gpu_temperature_threshold_celsius{index="0", threshold="slowdown"}'
        values: 84x9
      - series: 'gpu_temperature_celsius{index="1"}'
        values: 88x9
      - series: 'gpu_temperature_threshold_celsius{index="1", threshold="slowdown"}'
        values: 95x9
      - series: 'gpu_temperature_celsius{index="2"}'
        values: 88x9
      - series: 'gpu_temperature_celsius{index="3"}'
        values: 82x9
    promql_expr_test:
      - expr: count by (index) (ALERTS{alertname="GpuOverheating", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{index="0"}', value: 1}
          - {labels: '{index="2"}', value: 1}

  - name: thermal throttling, and not the power cap
    interval: 1m
    input_series:
      - series: 'gpu_throttled{reason="hardware_thermal"}'
        values: 1x9
      - series: 'gpu_throttled{reason="power_cap"}'
        values: 1x9
      - series: 'gpu_throttled{reason="power_brake"}'
        values: 0 0 1 0x6
    promql_expr_test:
      - expr: count by (reason) (ALERTS{alertname="GpuThrottled", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{reason="hardware_thermal"}', value: 1}

  - name: ranks hang, the one that never arrived stands out, and a busy process with a waiting thread is neither
    interval: 1m
    input_series:
      - series: 'warpwatch_source_up{instance="a", source="probes"}'
        values: 1x90
      - series: 'warpwatch_events_lost_total{instance="a", reason="spill_map_full"}'
        values: 0x90
      - series: 'gpu_process_blocked_seconds{instance="a", pid="1", pod="job"}'
        values: 0+60x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="1", pod="job"}'
        values: 0x30
      - series: 'gpu_process_blocked_seconds{instance="a", pid="2", pod="job"}'
        values: 0x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="2", pod="job"}'
        values: 0x30
      - series: 'gpu_process_blocked_seconds{instance="a", pid="3", pod="server"}'
        values: 0x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="3", pod="server"}'
        values: 0x30
      - series: 'gpu_process_blocked_seconds{instance="a", pid="4", pod="busy"}'
        values: 0+60x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="4", pod="busy"}'
        values: 0+60x30
    promql_expr_test:
      - expr: count by (pid) (ALERTS{alertname="GpuJobHung", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (pid) (ALERTS{alertname="GpuJobHung", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{pid="1"}', value: 1}
      - expr: count by (pid) (ALERTS{alertname="GpuStragglerRank", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{pid="2"}', value: 1}

  - name: a slow rank stands out, and ranks that all wait little do not
    interval: 1m
    input_series:
      - series: 'warpwatch_source_up{instance="a", source="probes"}'
        values: 1x90
      - series: 'warpwatch_events_lost_total{instance="a", reason="spill_map_full"}'
        values: 0x90
      - series: 'gpu_process_sync_seconds_total{instance="a", pid="1", pod="a"}'
        values: 0+50x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="1", pod="a"}'
        values: 0+60x30
      - series: 'gpu_process_sync_seconds_total{instance="a", pid="2", pod="a"}'
        values: 0+50x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="2", pod="a"}'
        values: 0+60x30
      - series: 'gpu_process_sync_seconds_total{instance="a", pid="3", pod="a"}'
        values: 0+1x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="3", pod="a"}'
        values: 0+60x30
      - series: 'gpu_process_sync_seconds_total{instance="a", pid="4", pod="b"}'
        values: 0+1x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="4", pod="b"}'
        values: 0+60x30
      - series: 'gpu_process_sync_seconds_total{instance="a", pid="5", pod="b"}'
        values: 0+1x30
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="5", pod="b"}'
        values: 0+60x30
    promql_expr_test:
      - expr: count by (pid) (ALERTS{alertname="GpuStragglerRank", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{pid="3"}', value: 1}

  - name: only a job that an agent can see is called idle
    interval: 1m
    input_series:
      - series: 'warpwatch_source_up{instance="a", source="probes"}'
        values: 1x90
      - series: 'warpwatch_events_lost_total{instance="a", reason="spill_map_full"}'
        values: 0x90
      - series: 'warpwatch_source_up{instance="blind", source="probes"}'
        values: 1x10 0x80
      - series: 'warpwatch_events_lost_total{instance="blind", reason="spill_map_full"}'
        values: 0x90
      - series: 'warpwatch_source_up{instance="lossy", source="probes"}'
        values: 1x90
      - series: 'warpwatch_events_lost_total{instance="lossy", reason="spill_map_full"}'
        values: 0+5x90
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="1"}'
        values: 0x90
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="1"}'
        values: 2e10x90
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="blind", pid="2"}'
        values: 0x90
      - series: 'gpu_process_memory_used_bytes{instance="blind", pid="2"}'
        values: 2e10x90
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="lossy", pid="3"}'
        values: 0x90
      - series: 'gpu_process_memory_used_bytes{instance="lossy", pid="3"}'
        values: 2e10x90
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="4"}'
        values: 0x90
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="4"}'
        values: 2e10x90
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="5"}'
        values: 0x90
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="5"}'
        values: 2e10x90
      - series: 'gpu_process_utilization_ratio{instance="a", pid="4"}'
        values: 0.9x90
      - series: 'gpu_process_blocked_seconds{instance="a", pid="5"}'
        values: 0+60x90
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="untraced"}'
        values: 2e10x90
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="only-allocates"}'
        values: 2e10x90
      - series: 'gpu_process_observed_since_timestamp_seconds{instance="a", pid="only-allocates"}'
        values: 0x90
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="after-a-gap"}'
        values: 2e10x90
      - series: 'gpu_process_last_submit_timestamp_seconds{instance="a", pid="after-a-gap"}'
        values: 0x90
      - series: 'gpu_process_observed_since_timestamp_seconds{instance="a", pid="after-a-gap"}'
        values: 0x49 3000x40
      - series: 'gpu_process_memory_used_bytes{instance="a", pid="older-than-the-agent"}'
        values: 2e10x90
      - series: 'gpu_process_utilization_ratio{instance="a", pid="older-than-the-agent"}'
        values: 0x90
    promql_expr_test:
      - expr: count by (pid) (ALERTS{alertname="GpuHeldButIdle", alertstate="firing"})
        eval_time: 45m
        exp_samples: []
      - expr: count by (pid) (ALERTS{alertname="GpuHeldButIdle", alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{pid="1"}', value: 1}
          - {labels: '{pid="only-allocates"}', value: 1}
          - {labels: '{pid="older-than-the-agent"}', value: 1}

  - name: a leak, and not a model being loaded
    interval: 1m
    input_series:
      - series: 'gpu_process_allocated_bytes{instance="a", pid="1", kind="device"}'
        values: 0+2e7x90
      - series: 'gpu_process_allocated_bytes{instance="a", pid="2", kind="device"}'
        values: 0x50 4e10x40
    promql_expr_test:
      - expr: count by (pid) (ALERTS{alertname="GpuMemoryGrowing", alertstate="firing"})
        eval_time: 75m
        exp_samples:
          - {labels: '{pid="1"}', value: 1}

  - name: new allocation failures, and not old ones
    interval: 1m
    input_series:
      - series: 'warpwatch_build_info{instance="a"}'
        values: 1x40
      - series: 'gpu_workload_allocation_failures_total{instance="a", pod="failing"}'
        values: 0x27 3x12
      - series: 'gpu_workload_allocation_failures_total{instance="a", pod="short"}'
        values: _x28 1x12
      - series: 'gpu_workload_allocation_failures_total{instance="a", pod="once"}'
        values: 5x40
      - series: 'gpu_workload_allocation_failures_total{instance="a", pod="fine"}'
        values: 0x40
    promql_expr_test:
      - expr: count by (pod) (ALERTS{alertname="GpuAllocationFailures", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{pod="failing"}', value: 1}
          - {labels: '{pod="short"}', value: 1}

  - name: compiling long after the start, and not while warming up
    interval: 1m
    input_series:
      - series: 'gpu_workload_kernel_launches_total{instance="a", pod="recompiles"}'
        values: 0+600x70
      - series: 'gpu_compilation_duration_seconds_count{instance="a", pod="recompiles"}'
        values: 0+1x70
      - series: 'gpu_workload_kernel_launches_total{instance="a", pod="warm"}'
        values: 0+600x70
      - series: 'gpu_compilation_duration_seconds_count{instance="a", pod="warm"}'
        values: 0+1x10 10x60
      - series: 'gpu_workload_kernel_launches_total{instance="a", pod="new"}'
        values: _x40 0+600x30
      - series: 'gpu_compilation_duration_seconds_count{instance="a", pod="new"}'
        values: _x40 0+1x30
    promql_expr_test:
      - expr: count by (pod) (ALERTS{alertname="GpuCompilingAfterWarmUp", alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{pod="recompiles"}', value: 1}

  - name: an agent that is down
    interval: 1m
    input_series:
      - series: 'up{job="warpwatch", instance="a"}'
        values: 0x9
      - series: 'up{job="warpwatch", instance="b"}'
        values: 1x9
      - series: 'up{job="node", instance="c"}'
        values: 0x9
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="WarpwatchDown", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{instance="a"}', value: 1}

  - name: a blind agent, and not a node without GPUs, probes that are off, or a short pause
    interval: 1m
    input_series:
      - series: 'warpwatch_source_status{instance="hung", source="nvml", state="failed", reason="stalled"}'
        values: 1x90
      - series: 'warpwatch_source_status{instance="cpu", source="nvml", state="failed", reason="library_not_found"}'
        values: 1x90
      - series: 'warpwatch_source_status{instance="arm", source="probes", state="disabled", reason="arm64"}'
        values: 1x90
      - series: 'warpwatch_source_status{instance="busy", source="discovery", state="degraded", reason="library_busy"}'
        values: 1x90
      - series: 'warpwatch_source_status{instance="npu", source="npu", state="failed", reason="tool_failed"}'
        values: 1x90
      - series: 'warpwatch_paused{instance="forgotten"}'
        values: 1x90
      - series: 'warpwatch_paused{instance="upgrading"}'
        values: 0x50 1x40
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="WarpwatchBlind", alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{instance="hung"}', value: 1}
          - {labels: '{instance="forgotten"}', value: 1}
          - {labels: '{instance="busy"}', value: 1}
          - {labels: '{instance="npu"}', value: 1}

  - name: steady losses, and not a single one
    interval: 1m
    input_series:
      - series: 'warpwatch_events_lost_total{instance="a"}'
        values: 0+1x30
      - series: 'warpwatch_events_lost_total{instance="b"}'
        values: 0 9x30
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="WarpwatchLosingEvents", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="a"}', value: 1}

  - name: an NPU that stays down, and not one that blinks
    interval: 1m
    input_series:
      - series: 'npu_up{index="0"}'
        values: 0x9
      - series: 'npu_up{index="1"}'
        values: 1x4 0 1x4
    promql_expr_test:
      - expr: count by (index) (ALERTS{alertname="NpuDown", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{index="0"}', value: 1}
