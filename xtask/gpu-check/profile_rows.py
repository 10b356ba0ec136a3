"""The checks of records and of profiles."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator

from harness import HERE, Row, Run

HISTOGRAMS = ("gpu_kernel_execution_seconds", "gpu_memory_operation_seconds")


def records(run: Run) -> Iterator[Row]:
    with run.agent("records") as agent:
        variables = {
            "PYTHONPATH": str(HERE / "python"),
            "WARPWATCH_RECORDS_SOCKET": f"{agent.runtime_dir}/records.sock",
        }
        with run.worker("records", **variables) as worker:
            worker.ask("prepare", "training")
            theirs = worker.ask("report_steps", 10)
            page = agent.scrape()
    run.save("records.prom", page.text)
    run.save("records.table.txt", theirs["table"])
    count = sum(page.total(f"{name}_count") for name in HISTOGRAMS)
    seconds = sum(page.total(f"{name}_sum") for name in HISTOGRAMS)
    agree = 0 < count == theirs["count"] and abs(seconds - theirs["seconds"]) < 0.01 * seconds
    detail = f"{count:.0f}/{theirs['count']} runs, {seconds:.6f}/{theirs['seconds']:.6f} s"
    yield Row("records", agree, f"ours/profiler: {detail}")


def verdict(run: Run) -> Iterator[Row]:
    with run.agent("verdict") as agent, run.worker("verdict") as worker:
        worker.ask("prepare", "launch_bound")
        worker.ask("keep_busy")
        command = [str(HERE / "warpwatch"), "profile", "--runtime-dir", agent.runtime_dir, "--json"]
        command += ["--pid", str(worker.process.pid), "--duration", "2s"]
        command += ["--output", str(run.output / "verdict.json")]
        ran = subprocess.run(command, check=True, capture_output=True, timeout=run.seconds_left())
    analysis = json.loads(ran.stdout)
    detail = "; ".join([analysis["verdict"], *analysis["evidence"], *analysis["caveats"]])
    yield Row("profile: launch loop", analysis["verdict"] == "launch_bound", detail)
