"""A running agent."""

from __future__ import annotations

import ctypes
import json
import re
import signal
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from .page import Page

FOLDER = Path(__file__).resolve().parent.parent
PROGRAM = str(FOLDER / "warpwatch")
# A call that returned this long ago is in a scrape.
SETTLE_SECONDS = 0.3
PR_SET_PDEATHSIG = 1

Options = tuple[str, ...]
DEFAULTS: Options = ()
ALL_RESULTS: Options = ("--results", "all")
# A poll is cut off soon after its interval, so a shorter interval could not show a slow poll.
DEVICE_INTERVAL_SECONDS = 2
# The event log turns the probes' shortcut for hot threads off. Rows with DEFAULTS test that.
RECORDING: Options = (
    *("--event-log", "events.jsonl"),
    *("--log-level", "debug"),
    *("--device-interval", f"{DEVICE_INTERVAL_SECONDS}s"),
    *("--max-kernels", "4096"),
)


def die_with_parent() -> None:  # pragma: no cover (it runs between fork and exec)
    """Even a check that is killed must leave no probes on the host."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Agent:
    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.log, self.events = folder / "agent.log", folder / "events.jsonl"
        self.runtime_dir, self.url = str(folder / "run"), ""
        command = [PROGRAM, "run", "--listen", "127.0.0.1:0", "--config", "/dev/null"]
        command += ["--runtime-dir", self.runtime_dir, "--state-dir", str(folder / "state")]
        command += options
        with open(self.log, "wb") as log:
            self.process = subprocess.Popen(
                command, stderr=log, cwd=folder, preexec_fn=die_with_parent
            )

    def await_ready(self) -> None:
        while self.process.poll() is None:
            if found := re.search(r"http://[\d.:]+(?=/)", self.log.read_text(errors="replace")):
                self.url = found[0]
                with suppress(OSError):
                    self.get("/readyz")
                    # On a slow host, readiness does not wait for the probes.
                    if not self.page().select("warpwatch_source_status", state="starting"):
                        return
            time.sleep(0.05)
        last_words = self.log.read_text(errors="replace").strip().splitlines()[-1:]
        raise RuntimeError(f"the agent did not start: {''.join(last_words)}")

    def stop(self) -> None:
        """Waits until it has gone, since its probes would slow the next measurement."""
        self.process.terminate()
        self.process.wait()

    def command(self, *words: str) -> str:
        command = [PROGRAM, *words, "--config", "/dev/null", "--runtime-dir", self.runtime_dir]
        ran = subprocess.run(command, capture_output=True, text=True, cwd=self.folder)
        if ran.returncode:
            raise RuntimeError(ran.stderr.strip())
        return ran.stdout

    def get(self, path: str) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path, timeout=10) as response:
            return str(response.read().decode())

    def page(self) -> Page:
        return Page(self.get("/metrics"))

    def scrape(self) -> Page:
        """A page that has every call which has returned by now."""
        time.sleep(SETTLE_SECONDS)
        return self.page()

    def overview(self) -> Any:
        return json.loads(self.get("/api/v1/overview"))
