"""The rows, the most valuable first. Neighbours with the same options share one agent."""

from . import (
    budget,
    costs,
    devices,
    driver,
    failures,
    host,
    jobs,
    memory,
    profiles,
    scope,
    unwinding,
    waits,
)

ROWS = [
    host.HOST,
    devices.NVML,
    driver.EXPORTS,
    devices.DEVICES,
    host.PROBES,
    driver.ENTRY_POINTS,
    driver.HANDLES,
    *jobs.WITH_DEFAULTS,
    unwinding.UNWINDING,
    scope.SCOPE,
    budget.BUDGET,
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
