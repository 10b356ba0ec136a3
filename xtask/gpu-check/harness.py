"""Starts and reads the agent and the PyTorch worker, within the run's time limit."""

from __future__ import annotations

import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MIB = 1 << 20
# A call that returned this long ago is in a scrape.
SETTLE_SECONDS = 0.3
LONGEST_STEP_SECONDS = 75
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


@dataclass
class Row:
    name: str
    # None for a figure that is only reported.
    passed: bool | None
    detail: str


class Page:
    def __init__(self, text: str) -> None:
        self.text = text

    def select(self, name: str, **wanted: object) -> list[tuple[dict[str, str], float]]:
        found = []
        for line in self.text.splitlines():
            if line.startswith((name + "{", name + " ")):
                labels = dict(LABEL.findall(line))
                if all(labels.get(label) == str(value) for label, value in wanted.items()):
                    found.append((labels, float(line.rsplit(" ", 1)[1])))
        return found

    def total(self, name: str, **wanted: object) -> float:
        return sum(value for _, value in self.select(name, **wanted))


@dataclass
class Agent:
    port: int
    runtime_dir: str
    pid: int = 0

    def command(self, name: str, seconds: float) -> None:
        words = [str(HERE / "warpwatch"), name, "--runtime-dir", self.runtime_dir]
        subprocess.run(words, check=True, capture_output=True, timeout=seconds)

    def get(self, path: str) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
            return str(response.read().decode())

    def scrape(self) -> Page:
        time.sleep(SETTLE_SECONDS)
        return Page(self.get("/metrics"))


@dataclass
class Worker:
    run: Run
    process: subprocess.Popen[str]
    log: Path

    def ask(self, command: str, *arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps([command, *arguments]), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], self.run.seconds_left())[0]:
            raise TimeoutError(f"no answer to {command}")
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        last_words = self.log.read_text(errors="replace").strip().splitlines()[-1:]
        raise RuntimeError(f"the worker died: {''.join(last_words)[:200]}")


@dataclass
class Run:
    output: Path
    device: str
    deadline: float

    def seconds_left(self) -> float:
        """How long the next step may take."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("the run's time is up")
        return min(left, LONGEST_STEP_SECONDS)

    def save(self, name: str, text: str) -> None:
        (self.output / name).write_text(text)

    @contextmanager
    def agent(self, name: str, *options: str) -> Iterator[Agent]:
        sockets = tempfile.TemporaryDirectory()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            agent = Agent(free.getsockname()[1], sockets.name)
        command = [str(HERE / "warpwatch"), "run", "--listen", f"127.0.0.1:{agent.port}"]
        command += ["--config", "/dev/null", "--runtime-dir", sockets.name, *options]
        with open(self.output / f"{name}.agent.log", "a") as log:
            process = subprocess.Popen(command, stderr=log)
        agent.pid = process.pid
        try:
            self._await_ready(agent, process)
            yield agent
        finally:
            process.terminate()
            # Until it has gone, its probes would slow the next measurement.
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(self.deadline - time.monotonic(), 2))
            process.kill()
            sockets.cleanup()

    def _await_ready(self, agent: Agent, process: subprocess.Popen[bytes]) -> None:
        while self.seconds_left() and process.poll() is None:
            with suppress(OSError):
                agent.get("/readyz")
                return
            time.sleep(0.05)
        raise RuntimeError(f"the agent exited with status {process.returncode}")

    @contextmanager
    def worker(self, name: str, **variables: str) -> Iterator[Worker]:
        log = self.output / f"{name}.worker.log"
        command = [sys.executable, "-B", str(HERE / "worker.py"), self.device]
        with open(log, "w") as errors:
            pipe = subprocess.PIPE
            environment = os.environ | variables
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, text=True, env=environment
            )
        try:
            yield Worker(self, process, log)
        finally:
            process.kill()
