"""A PyTorch rank that stalls inside `backward()`, beside a hundred idle threads. It needs no GPU.

It prints a line once it is there, and exits at the end of its input.
"""

import os
import threading
from typing import Any

import torch

IDLE_THREADS = 100


class Stall(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any) -> Any:
        return tensor.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        print("stalled", flush=True)
        os.read(0, 1)
        os._exit(0)


def train_step() -> None:
    model = torch.nn.Linear(64, 64)
    Stall.apply(model(torch.ones(8, 64))).sum().backward()


for _ in range(IDLE_THREADS):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
train_step()
