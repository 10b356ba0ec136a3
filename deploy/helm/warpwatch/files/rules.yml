# The agent judges, and the alerts on devices and jobs only pass its findings on. Those on ranks join
# what several agents see. The scrape job has to be named warpwatch.
# Put the address of your copy of the manual in place of docs/ in the links.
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

  # docs/guides/billing.md has the query. The label "since" starts another series whenever the agent's counter
  # starts at 0 again, so that each recorded series only rises. The interval has to stay well under
  # --process-retention.
  - name: warpwatch-billing
    interval: 15s
    rules:
      - record: usage:gpu_held_seconds:total
        expr: |
          max by (instance, namespace, pod, container, slurm_job, unit, uuid, since) (
            gpu_workload_held_seconds_total * ignoring (since) group_right count_values without () ("since", gpu_workload_usage_start_timestamp_seconds)
          )
      - record: usage:gpu_busy_seconds:total
        expr: |
          max by (instance, namespace, pod, container, slurm_job, unit, uuid, since) (
            gpu_workload_busy_seconds_total * ignoring (since) group_right count_values without () ("since", gpu_workload_usage_start_timestamp_seconds)
          )
      - record: usage:gpu_energy_joules:total
        expr: |
          max by (instance, namespace, pod, container, slurm_job, unit, uuid, since) (
            gpu_workload_energy_joules_total * ignoring (since) group_right count_values without () ("since", gpu_workload_usage_start_timestamp_seconds)
          )
      # When each series last had each owner. As a label of the counters, a late name would bill them twice.
      - record: usage:gpu_owner:timestamp
        expr: |
          (0 * usage:gpu_held_seconds:total + time())
            * on (instance, namespace, pod, container, slurm_job, unit) group_left (user, account, partition)
              topk by (instance, namespace, pod, container, slurm_job, unit) (1, gpu_workload_info)
            or ignoring (user, account, partition) 0 * usage:gpu_held_seconds:total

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
      - alert: GpuJobStepsSlower
        expr: group by (instance, namespace, pod, container, slurm_job, unit) (gpu_finding_since_timestamp_seconds{kind="steps_slower", severity="warning"})
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A job's training steps have become slower ({{ or $labels.pod $labels.slurm_job $labels.container $labels.unit "outside any pod or job" }})
          description: They take over 20% longer than before. Run warpwatch status on {{ $labels.instance }}, which says whether its data loader is the cause.
          runbook_url: docs/alerts.md#gpujobstepsslower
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

  # Joins the ranks' counts of collectives across hosts. Each rule uses those above it. A communicator
  # is known by its id, namespace and Slurm job, because two jobs can have the same id. Single ranks
  # are looked at only in communicators that stand still unevenly, so a healthy fleet adds few series.
  - name: warpwatch-ranks
    rules:
      - record: communicator:gpu_ranks:max
        expr: |
          max by (namespace, slurm_job, communicator) (
            (group by (instance, namespace, slurm_job, communicator) (gpu_process_rank_info) or group by (instance, namespace, slurm_job, communicator) (gpu_process_collectives_total))
              * on (instance, communicator) group_left max by (instance, communicator) (gpu_communicator_ranks)
          )
      # Hosts are scraped at different moments, so counts can be compared only once the highest stands still.
      - record: communicator:gpu_collectives:moving
        expr: |
          max by (namespace, slurm_job, communicator) (gpu_process_collectives_total)
            unless max by (namespace, slurm_job, communicator) (gpu_process_collectives_total) == max by (namespace, slurm_job, communicator) (gpu_process_collectives_total offset 1m)
      # Each rank has to be counted, and only once.
      - record: communicator:gpu_ranks:comparable
        expr: |
          communicator:gpu_ranks:max
            == count by (namespace, slurm_job, communicator) (gpu_process_collectives_total)
            == count by (namespace, slurm_job, communicator) (group by (namespace, slurm_job, communicator, rank) (gpu_process_collectives_total))
      # The lowest count of each communicator that stands still with unequal counts.
      - record: communicator:gpu_collectives:lowest
        expr: |
          min by (namespace, slurm_job, communicator) (gpu_process_collectives_total)
            < max by (namespace, slurm_job, communicator) (gpu_process_collectives_total)
            unless communicator:gpu_collectives:moving

      - record: rank:gpu_rank_info:just_gone
        expr: |
          group by (instance, pid, comm, namespace, pod, container, slurm_job, unit, communicator, rank) (
            gpu_process_rank_info offset 2m and on (instance, communicator) (
              count by (instance, communicator) (gpu_process_rank_info offset 2m)
                unless count by (instance, communicator) (gpu_process_rank_info offset 2m) == count by (instance, communicator) (gpu_process_rank_info)
            )
          )
            unless on (instance, pid, communicator, rank) gpu_process_rank_info
      - record: rank:gpu_rank_info:gone
        expr: last_over_time(rank:gpu_rank_info:just_gone[15m]) unless on (instance, pid, communicator, rank) gpu_process_rank_info
      # A count stays on the page for a while after an exit, which tells that from a silent agent.
      - record: rank:gpu_collectives:just_closed
        expr: max by (instance, pid, comm, namespace, pod, container, slurm_job, unit, communicator, rank) (gpu_process_collectives_total and on (instance, pid, communicator, rank) rank:gpu_rank_info:just_gone)

      - record: rank:gpu_collectives:lowest
        expr: |
          max by (instance, pid, comm, namespace, pod, container, slurm_job, unit, communicator, rank) (
            gpu_process_collectives_total == on (namespace, slurm_job, communicator) group_left communicator:gpu_collectives:lowest
          )
            unless rank:gpu_rank_info:gone
      # If any rank waits then those that are furthest ahead do, so a few of them stand for all.
      - record: rank:gpu_collectives:highest
        expr: |
          max by (instance, pid, comm, namespace, pod, container, slurm_job, unit, communicator, rank) (
            topk by (namespace, slurm_job, communicator) (8, gpu_process_collectives_total)
              and on (namespace, slurm_job, communicator) (communicator:gpu_collectives:lowest or rank:gpu_rank_info:gone)
              unless on (namespace, slurm_job, communicator) communicator:gpu_collectives:moving
          )
            unless rank:gpu_rank_info:gone
      - record: process:gpu_compared:group
        expr: group by (instance, pid) (rank:gpu_collectives:lowest or rank:gpu_collectives:highest)
      # A side thread may launch once a second in a process that is stuck.
      - record: process:gpu_compared:working
        expr: |
          group by (instance, pid) (
            (irate(gpu_process_kernel_launches_total[3m]) and on (instance, pid) process:gpu_compared:group) > 1
              or (irate(gpu_process_graph_launches_total[3m]) and on (instance, pid) process:gpu_compared:group) > 0
          )
      - record: process:gpu_compared:blocked_seconds
        expr: max by (instance, pid) (gpu_process_blocked_seconds and on (instance, pid) process:gpu_compared:group)
      - record: process:gpu_compared:utilization_ratio
        expr: max by (instance, pid) (gpu_process_utilization_ratio and on (instance, pid) process:gpu_compared:group)
      - record: process:gpu_compared:stuck
        expr: |
          process:gpu_compared:blocked_seconds > 30
            or (process:gpu_compared:utilization_ratio > 0.1 unless process:gpu_compared:working)
      # A rank does not wait if it goes on working, as by replaying graphs, or if it is seen to be idle.
      - record: rank:gpu_collectives:waiting
        expr: |
          rank:gpu_collectives:highest unless on (instance, pid) (
            process:gpu_compared:working
              or ((process:gpu_compared:blocked_seconds or process:gpu_compared:utilization_ratio) unless process:gpu_compared:stuck)
          )

      # A rank that is behind may itself be waiting: on its GPU, in a communicator in which it is ahead,
      # or for a rank that is not counted.
      - record: process:gpu_compared:may_be_waiting
        expr: |
          group by (instance, pid) (
            process:gpu_compared:stuck
              or (gpu_process_collectives_total and on (instance, pid) rank:gpu_collectives:lowest)
                > on (namespace, slurm_job, communicator) group_left communicator:gpu_collectives:lowest
              or (
                (gpu_process_rank_info and on (instance, pid) rank:gpu_collectives:lowest)
                  unless on (namespace, slurm_job, communicator) (communicator:gpu_ranks:comparable or communicator:gpu_collectives:moving)
              )
          )
      # Without NVML's figure a rank's GPU could be busy unseen. But it runs the same program as the
      # others, so if they wait in a timed call it would too.
      - record: rank:gpu_collectives:behind
        expr: |
          max by (namespace, slurm_job, communicator) (rank:gpu_collectives:waiting and on (namespace, slurm_job, communicator) communicator:gpu_ranks:comparable)
            - on (namespace, slurm_job, communicator) group_right rank:gpu_collectives:lowest > 0
            unless on (instance, pid) process:gpu_compared:may_be_waiting
            unless (
              rank:gpu_collectives:lowest
                and on (instance, pid) (process:gpu_compared:blocked_seconds or gpu_process_sampled_seconds_total)
                unless on (instance, pid) process:gpu_compared:utilization_ratio
                unless on (namespace, slurm_job, communicator) (rank:gpu_collectives:waiting and on (instance, pid) process:gpu_compared:blocked_seconds > 30)
            )
      # The last counts of ranks that have left, unless a new run has taken their communicator's id.
      - record: rank:gpu_collectives:closed
        expr: |
          last_over_time(rank:gpu_collectives:just_closed[15m])
            and on (namespace, slurm_job, communicator) rank:gpu_collectives:waiting
            unless on (namespace, slurm_job, communicator) (last_over_time(rank:gpu_collectives:just_closed[15m]) and on (namespace, slurm_job, communicator, rank) gpu_process_rank_info)
      # A watchdog ends the ranks that wait, so one that may have been waiting is not named.
      - record: rank:gpu_collectives:behind_and_closed
        expr: |
          max by (namespace, slurm_job, communicator) (rank:gpu_collectives:waiting) - on (namespace, slurm_job, communicator) group_right () (
            rank:gpu_collectives:closed
              == on (namespace, slurm_job, communicator) group_left min by (namespace, slurm_job, communicator) (rank:gpu_collectives:closed)
              <= on (namespace, slurm_job, communicator) group_left min by (namespace, slurm_job, communicator) (gpu_process_collectives_total)
          ) > 0
            unless on (instance, pid) last_over_time(process:gpu_compared:may_be_waiting[15m])
      # If most ranks are behind, the few have more likely issued a collective that they should not have.
      - record: process:gpu_collectives_behind:max
        expr: |
          max by (instance, pid) (
            (rank:gpu_collectives:behind or rank:gpu_collectives:behind_and_closed) and on (namespace, slurm_job, communicator) (
              count by (namespace, slurm_job, communicator) (rank:gpu_collectives:behind or rank:gpu_collectives:behind_and_closed)
                <= 64 <= communicator:gpu_ranks:max / 2
            )
          )

      # A process has a rank in each communicator. Its job knows it by the one in the largest.
      - record: rank:gpu_communicator_ranks:behind
        expr: |
          group by (instance, pid, comm, namespace, pod, container, slurm_job, unit, communicator, rank) (
            (gpu_process_rank_info and on (instance, pid) process:gpu_collectives_behind:max)
              or ((rank:gpu_collectives:lowest or rank:gpu_rank_info:gone) and on (instance, pid) process:gpu_collectives_behind:max)
          )
            * on (namespace, slurm_job, communicator) group_left communicator:gpu_ranks:max
      # Process series have no hostname, so it is taken from the GPUs'. Without those it is the instance.
      - record: instance:gpu_hostname:group
        expr: |
          topk by (instance) (1, group by (instance, hostname) (last_over_time(gpu_up[20m]) and on (instance) (process:gpu_compared:group or rank:gpu_rank_info:gone)))
            or on (instance) label_replace(group by (instance) (process:gpu_compared:group or rank:gpu_rank_info:gone), "hostname", "$1", "instance", "(.*)")
      - record: process:gpu_collectives_behind:waited_for
        expr: |
          process:gpu_collectives_behind:max
            * on (instance, pid) group_right group without (communicator) (
              count_values without () (
                "ranks",
                rank:gpu_communicator_ranks:behind == on (instance, pid) group_left max by (instance, pid) (rank:gpu_communicator_ranks:behind)
              )
            )
            * on (instance) group_left (hostname) instance:gpu_hostname:group

      - alert: GpuRankWaitedFor
        expr: process:gpu_collectives_behind:waited_for unless on (instance, pid) rank:gpu_collectives:behind_and_closed
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A job waits for rank {{ $labels.rank }} on {{ $labels.hostname }}
          description: Process {{ $labels.pid }} ({{ $labels.comm }}), rank {{ $labels.rank }} of {{ $labels.ranks }}, has issued {{ $value }} fewer collectives than ranks that wait for it. It may only be writing a checkpoint. Run warpwatch why there, with --peer for the job's other hosts.
          runbook_url: docs/alerts.md#gpurankwaitedfor
      - alert: GpuRankExited
        expr: process:gpu_collectives_behind:waited_for and on (instance, pid) rank:gpu_collectives:behind_and_closed
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A job waits for rank {{ $labels.rank }} on {{ $labels.hostname }}, which has left it
          description: Process {{ $labels.pid }} ({{ $labels.comm }}), rank {{ $labels.rank }} of {{ $labels.ranks }}, has exited or closed its communicator with {{ $value }} fewer collectives than ranks that still wait for it. Read its log, and restart the job.
          runbook_url: docs/alerts.md#gpurankexited
      - alert: GpuRanksUnseen
        expr: |
          count by (instance, namespace, slurm_job) (
            group by (instance, pid, namespace, slurm_job) (
              rank:gpu_rank_info:gone
                unless last_over_time(rank:gpu_collectives:just_closed[20m])
                unless on (namespace, slurm_job, communicator, rank) gpu_process_rank_info
                and on (namespace, slurm_job, communicator) (rank:gpu_collectives:waiting and on (instance, pid) process:gpu_compared:stuck)
            )
          )
            * on (instance) group_left (hostname) instance:gpu_hostname:group
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Cannot tell which rank a job waits for, since its ranks on {{ $labels.hostname }} are no longer seen
          description: A job is stuck, and {{ $value }} of its ranks have gone from the metrics. Their host may be down, or only its agent. Check that host, and run warpwatch why with --peer for the job's hosts.
          runbook_url: docs/alerts.md#gpuranksunseen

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
            or max by (instance, source) (warpwatch_source_status{reason=~"panic|library_busy|library_limit|fuse_mount|access_denied"})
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
