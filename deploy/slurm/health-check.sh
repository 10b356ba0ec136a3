#!/bin/sh
# Drains this node when its hardware is failing. Name it as HealthCheckProgram in slurm.conf.
# docs/guides/slurm.md has more.

# Slurm sets no search path.
export PATH="${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin"
node=${SLURMD_NODENAME:-$(hostname -s)}

# Only 2 means failing. A degraded node keeps its jobs, and so does one whose agent gives no answer.
report=$(warpwatch status --check --host-only)
[ $? = 2 ] || exit 0
# Version 0.1.0 has no --check, and refuses it with that same status.
case $report in *" is failing: "*) ;; *) exit 0 ;; esac

# A node that is out of service already keeps its reason, which may be an administrator's.
state=$(sinfo --noheader --nodes "$node" --format %T) || exit
case $state in *drain* | *down* | *fail*) exit 0 ;; esac

# Nothing here resumes the node, because a finding can expire while the GPU is still broken.
scontrol update NodeName="$node" State=DRAIN Reason="warpwatch: $(printf '%s\n' "$report" | head -n 1)"
