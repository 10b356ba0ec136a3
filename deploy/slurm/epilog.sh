#!/bin/sh
# A Slurm epilog that prints the job's GPU report, and saves it in the job's working directory as
# slurm-JOBID.gpu-NODE.txt. Name it as Epilog in slurm.conf. docs/guides/slurm.md has more.

# Slurm sets no search path.
export PATH="${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin"

# An epilog that fails drains its node, and one that hangs keeps the node from its next job. KILL
# also ends `timeout` itself, so not even a write to a dead file server is waited for.
if [ "${1-}" != --within-time-limit ]; then
    timeout -s KILL 20 /bin/sh "$0" --within-time-limit </dev/null
    exit 0
fi

# An id can be used again, so older records are left out. Slurm does not always give the start.
find_job() {
    warpwatch jobs --json --job "$1" --since "${SLURM_JOB_START_TIME:-1d}"
}

# From 26.05 the job's cgroup, and so its label, has the SLUID in place of the number. The SLUID
# comes first, because another job can claim a number.
for id in "${SLURM_JOB_SLUID-}" "${SLURM_JOB_ID-}"; do
    [ -n "$id" ] || continue
    saved=$(find_job "$id") || exit
    case $saved in *'"jobs":[]'*) id= ;; *) break ;; esac
done
# A job that had no GPU gets no report.
[ -n "$id" ] || exit

# The agent needs a moment to see that the job's last process has gone.
for _ in 1 2 3 4 5 6 7 8 9 10; do
    case $saved in *'"running_jobs":1'*) sleep 1 ;; *) break ;; esac
    saved=$(find_job "$id") || exit
done
report=$(printf '%s\n' "$saved" | warpwatch jobs --job "$id" --from -) || exit
printf '%s\n' "$report"

# The user controls this folder and all in it, so only a process with the user's own rights goes
# there. It makes a new file, which follows no link. It has none of root's variables or descriptors.
[ -n "${SLURM_JOB_WORK_DIR-}" ] && [ -n "${SLURM_JOB_UID-}" ] && [ -n "${SLURM_JOB_GID-}" ] || exit
file=$SLURM_JOB_WORK_DIR/slurm-${SLURM_JOB_ID:-$id}.gpu-${SLURMD_NODENAME:-$(uname -n)}.txt
groups=--clear-groups
getent passwd "$SLURM_JOB_UID" >/dev/null && groups=--init-groups
printf '%s\n' "$report" |
    env -i PATH=/usr/bin:/bin \
        setpriv --reuid "$SLURM_JOB_UID" --regid "$SLURM_JOB_GID" "$groups" --no-new-privs \
        /bin/sh -c 'umask 077; rm -f -- "$1"; exec dd of="$1" conv=excl' sh "$file" >/dev/null 2>&1
