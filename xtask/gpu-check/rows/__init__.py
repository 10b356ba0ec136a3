"""The rows, the most valuable first. Neighbours with the same options share one agent."""

from . import (
    budget,
    costs,
    devices,
    driver,
    failures,
    host,
    incidents,
    jobs,
    memory,
    profiles,
    ranks,
    scope,
    stacks,
    training,
    unwinding,
    waits,
    why,
)

ROWS = [
    host.HOST,
    devices.NVML,
    driver.EXPORTS,
    devices.DEVICES,
    host.PROBES,
    driver.ENTRY_POINTS,
    driver.HANDLES,
    ranks.RANKS,
    *training.ROWS,
    *jobs.WITH_DEFAULTS,
    *stacks.ROWS,
    # An agent remembers ranks that have exited, and in one container all workers are one job.
    why.STUCK,
    why.TWO_RANKS,
    # It is this agent's last row, so that no other depends on how its pause went.
    stacks.OLDER_THAN_PROBES,
    unwinding.UNWINDING,
    scope.SCOPE,
    budget.BUDGET,
    # A failure in an earlier row of the same agent would have these folded into it.
    *incidents.ROWS,
    *waits.ROWS,
    *failures.ROWS,
    *jobs.RECORDED,
    *profiles.VERDICTS,
    *memory.ROWS,
    driver.IOCTLS,
    profiles.RECORDS,
    devices.PAUSE,
    *costs.ROWS,
]
