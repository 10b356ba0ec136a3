"""Uses the warpwatch package as applications do. Usage: use_package.py FUNCTION [ARGUMENT...]"""

import atexit
import gzip
import logging
import multiprocessing
import signal
import sys
import threading
import time
from pathlib import Path

import warpwatch

warnings = []
logging.getLogger("warpwatch").addFilter(lambda record: warnings.append(record.getMessage()))


def record():
    warpwatch.record_kernel("negative", -1)
    warpwatch.record_kernel(object(), float("nan"))
    assert warpwatch.flush(60) and warpwatch.statistics().refused == 2
    assert "duration_ns has to be" in warnings[-1]

    atexit.register(warpwatch.record_kernel, "at_exit", 1)
    metrics = {"occupancy": 0.5, "power": float("nan"), "throughput": None}
    for _ in range(1000):
        warpwatch.record_kernel("gemm", 1500.4, device="GPU-a", metrics=metrics)
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=warpwatch.record_kernel, args=("in_child", 1)) for _ in "abc"]
    for child in children:
        child.start()
    with warpwatch.time_memory("host_to_device", 4096, synchronize=lambda: time.sleep(0.02)):
        pass
    with warpwatch.time_compilation("jit"):
        pass
    try:
        with warpwatch.time_kernel("block", synchronize=None):
            raise KeyError("\udc80")
    except KeyError:
        return
    sys.exit("the exception was swallowed")


def agent_away():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for _ in range(200_000):
        warpwatch.record_kernel("gemm", 1)
    assert warpwatch.flush(60)
    assert warpwatch.statistics() == warpwatch.Statistics(dropped=200_000), warpwatch.statistics()
    assert len(warnings) == 1 and "the agent is away" in warnings[0], warnings

    # A thread that goes on recording must not keep the program from ending.
    def record_for_ever():
        while True:
            warpwatch.record_kernel("gemm", 1)
            time.sleep(0.001)

    threading.Thread(target=record_for_ever, daemon=True).start()
    signal.alarm(60)


def before_each_instruction(action):
    """Returns a trace function for the package's own code."""

    def trace(frame, _event, _argument):
        if not frame.f_globals["__name__"].startswith("warpwatch"):
            return None
        frame.f_trace_opcodes = True
        action()
        return trace

    return trace


def count_from_threads():
    def record_some():
        for _ in range(50):
            warpwatch.record_kernel("gemm", 1)

    # With a short queue, the callers count losses while the delivery's thread does.
    warpwatch._delivery.MAX_RECORDS = 2
    threading.settrace(before_each_instruction(lambda: time.sleep(1e-6)))
    threads = [threading.Thread(target=record_some) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert warpwatch.flush(60)
    assert warpwatch.statistics() == warpwatch.Statistics(dropped=200), warpwatch.statistics()


def stop_a_caller():
    were_held_up = []

    def record_from_another_thread():
        other = threading.Thread(target=warpwatch.record_kernel, args=("gemm", 1), daemon=True)
        other.start()
        other.join(0 if any(were_held_up) else 30)
        were_held_up.append(other.is_alive())

    warpwatch._delivery.MAX_RECORDS = 0
    sys.settrace(before_each_instruction(record_from_another_thread))
    warpwatch.record_kernel("gemm", 1)
    sys.settrace(None)
    assert len(were_held_up) > 20 and not any(were_held_up), were_held_up
    assert warpwatch.statistics().dropped == len(were_held_up) + 1, warpwatch.statistics()


class SavedProfiler:
    def __init__(self, data):
        self.data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data

    def export_chrome_trace(self, path):
        Path(path).write_bytes(self.data)


def hand_over(*traces):
    for trace in traces:
        whole = SavedProfiler(Path(trace).read_bytes())
        warpwatch.on_trace_ready(whole)
        warpwatch.on_trace_ready(SavedProfiler(whole.data[: len(whole.data) * 4 // 5]))
        assert warpwatch.flush(60)
    assert warpwatch.statistics().dropped_traces == len(traces)
    assert len(warnings) == 1 and "truncated" in warnings[0], warnings


def count_skipped(trace):
    warpwatch.on_trace_ready(SavedProfiler(Path(trace).read_bytes()))
    warpwatch.on_trace_ready(SavedProfiler(b'[{"name": "' + b"a" * (5 << 20) + b'"}]'))
    assert warpwatch.flush(60) and warpwatch.statistics().dropped_traces == 1, warnings
    assert len(warnings) == 3 and "an event of over 4 MiB" in warnings[2], warnings
    print(warpwatch.statistics().skipped_events)


def profile_on_cpu(folder):
    import torch

    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    handler = warpwatch.trace_handler(save_to=folder)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=handler) as profiler:
        for _ in range(9):
            torch.ones(64, 64).square().sum()
            profiler.step()
    assert warpwatch.flush(60) and warpwatch.statistics().dropped_traces == 2
    assert len(warnings) == 1 and "no GPU events" in warnings[0], warnings
    first, _second = Path(folder).iterdir()
    print(first)


globals()[sys.argv[1]](*sys.argv[2:])
