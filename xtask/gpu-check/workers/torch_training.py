"""Training loops that time their own steps and fetches, as the agent should find them."""

from __future__ import annotations

import multiprocessing
import time
from typing import Any

import torch
import torch.utils.data

READ_SECONDS = 0.02


def decode(_samples: object) -> Any:  # pragma: no cover (it runs in the loader's worker)
    time.sleep(READ_SECONDS)
    return torch.ones(64, 256)


def train(steps: int, optimizers: int, has_loader: bool, device: str) -> dict[str, Any]:
    """A gradient scaler waits for the GPU before each optimizer's step."""
    samples: Any = range(steps)
    loader = torch.utils.data.DataLoader(
        samples, collate_fn=decode, num_workers=1, multiprocessing_context="fork"
    )
    batches: Any = iter(loader if has_loader else [torch.ones(64, 256)] * steps)
    workers = [child.pid for child in multiprocessing.active_children()]
    layers = [torch.nn.Linear(256, 256).to(device) for _ in range(optimizers)]
    each = [torch.optim.AdamW(layer.parameters()) for layer in layers]
    scaler = torch.amp.GradScaler(device, init_scale=1.0)
    waited, ends = 0.0, []
    for _ in range(steps):
        began = time.monotonic()
        batch = next(batches)
        waited += time.monotonic() - began
        for optimizer in each:
            optimizer.zero_grad()
        scaler.scale(torch.nn.Sequential(*layers)(batch.to(device)).mean()).backward()
        scaler.step(each[0])
        ends.append(time.monotonic())
        for optimizer in each[1:]:
            scaler.step(optimizer)
        scaler.update()
    return {"seconds": ends[-1] - ends[0], "data_wait": waited, "workers": workers}
