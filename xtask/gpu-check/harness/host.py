"""What a row measures with: the agent, its workers, and the evidence that it saves."""

from __future__ import annotations

import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from .agent import Agent, Options
from .evidence import Evidence
from .worker import Start, Worker

WATCH_INTERVAL_SECONDS = 0.5
COMMAND_LIMIT_SECONDS = 20
WORKER_EXIT_SECONDS = 1
LOG_QUIET_SECONDS, LOG_LIMIT_SECONDS = 0.2, 3


class Host:
    agent: Agent

    def __init__(self, scratch: Path, device: str) -> None:
        self.scratch, self.device = scratch, device
        self.evidence = Evidence()
        self.workers: list[Worker] = []
        # The rows share an agent for as long as they ask for the same options.
        self.running_agent: Agent | None = None
        self.nvml_recorder: Worker | None = None
        # Files that outlast a row, each with its size when this row began.
        self.followed: dict[Path, int] = {}

    @cached_property
    def why_no_gpu(self) -> str:
        """Empty if the driver finds a GPU."""
        worker = Worker(self.scratch / "find-gpu.log", Start.FRESH, {})
        try:
            return str(worker.call("cuda_driver.why_no_gpu"))
        finally:
            worker.stop(WORKER_EXIT_SECONDS)

    def begin_row(self) -> None:
        self.evidence, self.workers, self.followed = Evidence(), [], {}

    def use_agent(self, options: Options) -> None:
        if self.running_agent and self.running_agent.options != options:
            self.running_agent.stop()
        if not self.running_agent or self.running_agent.process.poll() is not None:
            self.agent = Agent(options, Path(tempfile.mkdtemp(dir=self.scratch)))
            self.running_agent = self.agent
        # A new agent's files are followed from their start, which says how it attached.
        is_new = not self.agent.url
        for path in (self.agent.log, self.agent.events):
            self.followed[path] = 0 if is_new else size_of(path)
        if is_new:
            self.agent.await_ready()
        self.evidence.save("start.prom", self.agent.page().text)

    def record_nvml(self) -> None:
        """NVML is read by a process of the check's own, so that the agent's faults do not show."""
        readings, log = self.scratch / "nvml.jsonl", self.scratch / "nvml.log"
        self.followed |= {readings: size_of(readings), log: size_of(log)}
        # It ends only if it crashes, or if NVML has no GPU.
        if not self.nvml_recorder or (self.nvml_recorder.is_done() and not self.why_no_gpu):
            self.stop_recording_nvml()
            self.nvml_recorder = Worker(log, Start.FRESH, {})
            self.nvml_recorder.begin("nvml.record", str(readings))

    def stop_recording_nvml(self) -> None:
        if self.nvml_recorder:
            self.nvml_recorder.process.terminate()
            self.nvml_recorder.stop(WORKER_EXIT_SECONDS)

    def worker(self, start: Start = Start.WITH_PYTORCH, **variables: str) -> Worker:
        log = self.scratch / f"worker-{len(self.workers)}.log"
        log.write_bytes(b"")
        self.workers.append(Worker(log, start, variables))
        return self.workers[-1]

    def save_page(self, name: str) -> None:
        self.evidence.save(name, self.agent.scrape().text)

    def save_output(self, name: str, *command: str) -> None:
        """A command that fails, hangs or is missing is evidence too."""
        try:
            ran = subprocess.run(command, capture_output=True, timeout=COMMAND_LIMIT_SECONDS)
            self.evidence.save(name, ran.stdout)
            if ran.stderr or ran.returncode:
                self.evidence.save(f"{name}.errors", ran.stderr + b"status %d\n" % ran.returncode)
        except (OSError, subprocess.TimeoutExpired) as error:
            self.evidence.save(f"{name}.errors", str(error))

    def watch(self, until: Callable[[], bool]) -> None:
        """Adds the agent's overview to overviews.jsonl, again and again."""
        while True:
            is_last = until()
            look = {"time_ns": time.monotonic_ns(), "overview": self.agent.overview()}
            self.evidence.append_json("overviews.jsonl", look)
            if is_last:
                return
            time.sleep(WATCH_INTERVAL_SECONDS)

    def save_answers(self) -> None:
        self.save_page("metrics.prom")
        for name in ("health", "overview"):
            self.evidence.save(f"{name}.json", self.agent.get(f"/api/v1/{name}"))

    def end_row(self) -> None:
        """The files are read before the workers end, so that they match the saved answers."""
        for path, start in self.followed.items():
            if path.exists():
                if path.name == "events.jsonl":
                    await_quiet(path)
                with open(path, "rb") as file:
                    self.evidence.save(path.name, whole_lines(file.read(), start))
        for worker in self.workers:
            if worker.is_busy and worker.process.is_alive():
                worker.log_stacks()
            worker.stop(WORKER_EXIT_SECONDS)
            self.evidence.save(worker.log.name, worker.log.read_bytes())

    def kill_agent(self) -> None:
        if self.running_agent:
            self.running_agent.process.kill()
            self.running_agent = None

    def close(self) -> None:
        self.kill_agent()
        self.stop_recording_nvml()


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def await_quiet(log: Path) -> None:
    """After a burst of events, the event log's writer is behind the agent's counters."""
    limit = time.monotonic() + LOG_LIMIT_SECONDS
    while time.time() - log.stat().st_mtime < LOG_QUIET_SECONDS and time.monotonic() < limit:
        time.sleep(0.05)


def whole_lines(contents: bytes, start: int) -> bytes:
    """Its writer may have been in the middle of a line, at the start or at the end."""
    return contents[contents.rfind(b"\n", 0, start) + 1 : contents.rfind(b"\n") + 1]
