"""A job's record, against the job's own clock and count, and against NVML's readings."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any

from harness.evidence import Evidence
from harness.host import WORKER_EXIT_SECONDS, Host
from harness.row import Result, Row, check, info
from harness.worker import Worker

POLL_SECONDS = 1
LOAD_SECONDS, REST_SECONDS = 10, 5
LAUNCHES = 1000
# Each end of a job can fall anywhere between two polls.
SLACK_SECONDS = 2 * POLL_SECONDS
SLACK_RATIO = 0.05
# Shares that add up to less than this of the GPU's figure have lost some of it.
LEAST_SHARED_RATIO = 0.7


def start_workers(host: Host, count: int) -> tuple[list[Worker], int]:
    """Returns them once they are warm, with the time before their first use of the GPU."""
    workers = [host.worker() for _ in range(count)]
    began_ns = time.monotonic_ns()
    for worker in workers:
        worker.begin("steps.prepare", "torch_jobs.gpu_bound", host.device)
    for worker in workers:
        worker.result()
    host.evidence.save_json("start-up.json", {"seconds": (time.monotonic_ns() - began_ns) / 1e9})
    return workers, began_ns


def end_workers(host: Host, workers: list[Worker], began_ns: int) -> None:
    for worker in workers:
        worker.stop(WORKER_EXIT_SECONDS)
    host.evidence.save_json("span.json", {"began_ns": began_ns, "ended_ns": time.monotonic_ns()})
    # The polls after its end still add to a job's energy.
    time.sleep(SLACK_SECONDS + POLL_SECONDS)
    while any(record["ending"] is None for record in records(host, workers)):
        time.sleep(POLL_SECONDS)  # pragma: no cover (the simulator's jobs have ended by now)
    host.evidence.save_json("records.json", records(host, workers))
    host.evidence.save("report.txt", host.agent.command("jobs", "--pid", str(workers[0].pid)))


def records(host: Host, workers: list[Worker]) -> list[Any]:
    found = json.loads(host.agent.command("jobs", "--json"))["records"]
    return [one for one in found if any(worker.pid in one["pids"] for worker in workers)]


def measure_one(host: Host) -> None:
    [worker], began_ns = start_workers(host, 1)
    worker.call("steps.run_for", LOAD_SECONDS)
    time.sleep(REST_SECONDS)
    host.evidence.save_json("before-launches.json", records(host, [worker]))
    worker.call("cuda_driver.launch_many", LAUNCHES)
    end_workers(host, [worker], began_ns)


def measure_two(host: Host) -> None:
    workers, began_ns = start_workers(host, 2)
    for worker in workers:
        worker.begin("steps.run_for", LOAD_SECONDS)
    for worker in workers:
        worker.result()
    end_workers(host, workers, began_ns)


def total(evidence: Evidence, figure: str) -> float:
    """A figure that is not known counts as 0, which agrees with no GPU that worked."""
    gpus = [gpu for record in evidence.json("records.json") for gpu in record["gpus"]]
    return float(sum(gpu[figure] or 0 for gpu in gpus))


def device_figures(evidence: Evidence) -> dict[str, tuple[float, float, str]]:
    """For each figure of a record: the GPU's own over the same time, the slack, and the unit."""
    span, uuid = evidence.json("span.json"), evidence.json("records.json")[0]["gpus"][0]["uuid"]
    readings = [
        one
        for one in evidence.json_lines("nvml.jsonl")
        if one["uuid"]["values"] == [uuid]
        and span["began_ns"] <= one["time_ns"] <= span["ended_ns"]
    ]
    seconds = (span["ended_ns"] - span["began_ns"]) / 1e9

    def values(name: str) -> list[float]:
        return [one[name]["values"][0] for one in readings if one[name]["code"] == 0]

    if len(counter := values("millijoules")) == len(readings):
        watts = (
            (counter[-1] - counter[0]) * 1e6 / (readings[-1]["time_ns"] - readings[0]["time_ns"])
        )
    else:
        watts = sum(values("milliwatts")) / len(readings) / 1e3
    busy = sum(values("utilization")) / len(readings) / 100
    return {
        "held_seconds": (seconds, SLACK_SECONDS, "s"),
        "busy_seconds": (busy * seconds, SLACK_SECONDS, "s"),
        "energy_joules": (watts * seconds, watts * SLACK_SECONDS, "J"),
    }


def judge_one(evidence: Evidence) -> Iterator[Result]:
    [record], [before] = evidence.json("records.json"), evidence.json("before-launches.json")
    # The job cannot tell when in its start-up it came to hold the GPU, or first launched.
    start_up = evidence.json("start-up.json")["seconds"]
    for figure, (theirs, slack, unit) in device_figures(evidence).items():
        ours, name = total(evidence, figure), figure.split("_")[0]
        slack += SLACK_RATIO * theirs
        unheld = theirs * start_up / (start_up + LOAD_SECONDS + REST_SECONDS)
        agree = ours > 0 and theirs - slack - unheld <= ours <= theirs + slack
        yield check(f"report: {name}", agree, f"ours {ours:.1f} {unit}, measured {theirs:.1f}")
    launches = record["launches"] - before["launches"]
    yield check("report: launches", launches == LAUNCHES, f"ours {launches}, its own {LAUNCHES}")

    [gpu] = record["gpus"]
    uses = gpu["time_use_seconds"]
    agree = all(
        -SLACK_SECONDS <= uses[use] - seconds <= SLACK_SECONDS + start_up
        for use, seconds in (("working", LOAD_SECONDS), ("idle", REST_SECONDS))
    )
    detail = ", ".join(f"{use} {seconds:.1f} s" for use, seconds in uses.items() if seconds)
    detail += f"; it worked for {LOAD_SECONDS} s and rested for {REST_SECONDS}"
    yield check("report: where the time went", agree, detail)
    ending = record["ending"]["kind"]
    yield check("report: ending", ending == "completed", ending)
    means = [
        f"{name} {gpu[figure] / gpu['activity_seconds']:.0%}"
        for name, figure in (("SM", "sm_active_seconds"), ("tensor", "tensor_active_seconds"))
        if gpu[figure] is not None and gpu["activity_seconds"]
    ]
    yield info("report: activity", ", ".join(means) or "the GPU reports none")


def judge_two(evidence: Evidence) -> Iterator[Result]:
    found = evidence.json("records.json")
    for figure, (theirs, slack, unit) in device_figures(evidence).items():
        ours, name = total(evidence, figure), figure.split("_")[0]
        # The held time lies inside the measured span, so only the polled figures need slack.
        most = theirs if figure == "held_seconds" else theirs + slack
        fits = ours > 0 and LEAST_SHARED_RATIO * theirs - slack <= ours <= most * (1 + SLACK_RATIO)
        detail = f"the jobs together {ours:.1f} {unit}, the GPU {theirs:.1f}"
        yield check(f"report: shared {name}", fits, detail)
    if len(found) == 1:
        yield info("report: shares", f"both are one job here, the {found[0]['key']['kind']}")
        return
    gpus = [gpu for record in found for gpu in record["gpus"]]
    detail = " and ".join(f"{gpu['busy_seconds'] or 0:.1f} s busy" for gpu in gpus)
    marked = all(gpu["is_estimate"] and gpu["busy_seconds"] for gpu in gpus)
    yield check("report: shares", marked, f"{detail}; each has to be marked as an estimate")


# In a container all workers are one job, so each row needs an agent with a history of its own.
ROWS = [
    Row(
        f"report: {name}",
        shows,
        measure,
        judge,
        agent=("--device-interval", f"{POLL_SECONDS}s", "--hostname", name.replace(" ", "-")),
    )
    for name, shows, measure, judge in (
        (
            "one job",
            "a record against the job's own time and launches, and NVML's utilization and energy",
            measure_one,
            judge_one,
        ),
        (
            "two jobs",
            "the shares of two jobs on one GPU add up to no more than its time and energy",
            measure_two,
            judge_two,
        ),
    )
]
