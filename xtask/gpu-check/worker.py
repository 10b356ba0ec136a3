"""The PyTorch process that the checks trace. It answers one JSON command a line."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

DEVICE = sys.argv[1]
Step = Callable[[], object]


def eager() -> Step:
    host = torch.ones(4096)

    def step() -> object:
        values = host.to(DEVICE)
        return (values.clone().relu() * 2 + values).sum().item()

    return step


def cublas() -> Step:
    full = torch.ones(2048, 2048, device=DEVICE)
    half = full.bfloat16()
    return lambda: (full @ full, torch.nn.functional.linear(half, half, half[0]))


def cudnn() -> Step:
    layers = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3), torch.nn.BatchNorm2d(32)).to(DEVICE)
    images = torch.ones(8, 16, 64, 64, device=DEVICE)
    return lambda: layers(images).sum().backward()


def triton() -> Step:
    from triton_kernel import double

    values = torch.ones(4096, device=DEVICE)
    return lambda: double[(4,)](values, 1024)


def graph() -> Step:
    values = torch.ones(4096, device=DEVICE)
    values.add_(1)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        for _ in range(10):
            values.add_(1)
    return lambda: captured.replay()


def launch_bound() -> Step:
    values = torch.ones(8, device=DEVICE)
    return lambda: values.add_(1)


def training() -> Step:
    model = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(8, 32, 128)

    def step() -> None:
        optimizer.zero_grad()
        model(batch.to(DEVICE)).square().mean().backward()
        optimizer.step()

    return step


WORK = {
    work.__name__: work for work in (eager, cublas, cudnn, triton, graph, launch_bound, training)
}


class Commands:
    step: Step
    profiler: Any
    held: list[Any]
    waiting: Future[float]

    def prepare(self, work: str) -> None:
        self.step = WORK[work]()
        self.repeat(3)

    def repeat(self, times: int) -> float:
        began = time.perf_counter()
        for _ in range(times):
            self.step()
        if DEVICE != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - began

    def keep_busy(self) -> None:
        def forever() -> None:
            while True:
                self.repeat(50)

        threading.Thread(target=forever, daemon=True).start()

    def hold(self, size: int) -> int:
        """Holds only this many bytes, and returns what PyTorch has taken from the driver."""
        self.held = []
        torch.cuda.empty_cache()
        self.held.append(torch.empty(size, dtype=torch.uint8, device=DEVICE))
        return int(torch.cuda.memory_reserved())

    def begin_long_wait(self, seconds: float) -> None:
        def spin(cycles: int) -> float:
            torch.cuda._sleep(cycles)
            began = time.perf_counter()
            torch.cuda.synchronize()
            return time.perf_counter() - began

        trial = 200_000_000
        spin(trial)
        self.waiting = ThreadPoolExecutor(1).submit(spin, int(trial * seconds / spin(trial)))

    def end_long_wait(self) -> float:
        return self.waiting.result()

    def start_profiler(self) -> None:
        self.profiler = torch.profiler.profile()
        self.profiler.start()

    def stop_profiler(self, path: str) -> None:
        self.profiler.stop()
        self.profiler.export_chrome_trace(path)

    def report_steps(self, steps: int) -> dict[str, Any]:
        """Profiles them with our handler, and returns what the profiler's own table has."""
        import warpwatch

        with torch.profiler.profile(on_trace_ready=warpwatch.on_trace_ready) as profiler:
            self.repeat(steps)
        warpwatch.flush(30)
        averages = profiler.key_averages()
        on_gpu = [row for row in averages if row.device_type == torch.autograd.DeviceType.CUDA]
        work = [row for row in on_gpu if not getattr(row, "is_user_annotation", False)]
        return {
            "table": averages.table(row_limit=-1),
            "count": sum(row.count for row in work),
            "seconds": sum(row.self_device_time_total for row in work) / 1e6,
        }


def main() -> None:
    # Libraries print to standard output, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    commands = Commands()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(commands, name)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
