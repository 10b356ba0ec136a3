"""The function of workers/torch_training.py, on the simulated libtorch and driver."""

import ctypes
import os
import re
import time
from ctypes import c_uint64
from pathlib import Path

from simulated_workers import Device


def await_probes(library):
    """The real import of PyTorch takes seconds, and an agent attaches meanwhile."""
    torch, deadline = ctypes.CDLL(library), time.monotonic() + 20
    code = rf"(\w+)-(\w+) r-xp (\w+) .* {re.escape(library)}"
    mapping = re.search(code, Path("/proc/self/maps").read_text())
    start, end, offset = (int(number, 16) for number in mapping.groups())
    unprobed = Path(library).read_bytes()[offset : offset + end - start]
    while ctypes.string_at(start, len(unprobed)) == unprobed and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.2)
    return torch


def train(steps, optimizers, has_loader, _device):
    torch, device = await_probes(os.environ["TEST_SIMULATED_TORCH"]), Device()
    waited, ends = 0.0, []
    for _ in range(steps):
        began = time.monotonic()
        if has_loader:
            torch.simFetch(c_uint64(10_000))
        waited += time.monotonic() - began
        for _ in range(optimizers):
            torch.simRange(b"Optimizer.zero_grad#AdamW.zero_grad", c_uint64(0))
        device.launch()
        time.sleep(0.01)
        torch.simOptimizerStep(c_uint64(0))
        ends.append(time.monotonic())
        for _ in range(1, optimizers):
            time.sleep(0.001)
            torch.simOptimizerStep(c_uint64(0))
    return {"seconds": ends[-1] - ends[0], "data_wait": waited, "workers": [os.getppid()]}
