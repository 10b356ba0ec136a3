"""Training loops for the real PyTorch on the CPU. Each line of input names one, which is then run
for TURNS turns in a new child. The answer is its pid, its workers' pids and its own data wait."""

import json
import multiprocessing
import os
import sys
import time

import torch
from torch.autograd.profiler import record_function
from torch.utils.data import DataLoader, IterableDataset

TURNS = 12
READ_SECONDS = 0.02
PASS_SECONDS = 0.03

waits = []
workers = []


class Samples(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        for _ in range(self.count):
            # This range is open across the end of one fetch and the beginning of the next.
            with record_function("read"):
                time.sleep(READ_SECONDS)
                yield torch.ones(4)


def batches(count=TURNS, **options):
    fetches = iter(DataLoader(Samples(count), **options))
    workers.extend(child.pid for child in multiprocessing.active_children())
    for _ in range(count):
        began = time.monotonic()
        batch = next(fetches)
        waits.append(time.monotonic() - began)
        yield batch


def without_loader():
    return [torch.ones(4)] * TURNS


def learner(kind=torch.optim.Adam):
    model = torch.nn.Linear(4, 1)
    return model, kind(model.parameters(), lr=0.01)


def backward(model, batch):
    time.sleep(PASS_SECONDS)
    model(batch).sum().backward()


def in_turn(data, learners):
    for batch in data:
        for model, optimizer in learners:
            optimizer.zero_grad()
            backward(model, batch)
            optimizer.step()


def together(data):
    learners = [learner(), learner()]
    for batch in data:
        for _, optimizer in learners:
            optimizer.zero_grad()
        for model, _ in learners:
            backward(model, batch)
        for _, optimizer in learners:
            optimizer.step()


def accumulation():
    model, optimizer = learner()
    for number, batch in enumerate(batches(2 * TURNS)):
        backward(model, batch)
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()


def sharded():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    model = torch.nn.Linear(4, 1)
    in_turn(
        without_loader(), [(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))]
    )


def exceptions():
    model, optimizer = learner()
    for batch in batches():
        try:
            with record_function("outer"), record_function("inner"):
                raise KeyError
        except KeyError:
            in_turn([batch], [(model, optimizer)])


LOOPS = {
    "plain": lambda: in_turn(batches(), [learner()]),
    "workers": lambda: in_turn(batches(num_workers=2), [learner()]),
    "no loader": lambda: in_turn(without_loader(), [learner()]),
    "two of a class": lambda: together(batches()),
    "two of a class, no loader": lambda: together(without_loader()),
    "GAN": lambda: in_turn(batches(), [learner(), learner()]),
    "GAN, no loader": lambda: in_turn(without_loader(), [learner(), learner(torch.optim.SGD)]),
    "accumulation": accumulation,
    "sharded": sharded,
    "exceptions": exceptions,
}


def run(name):
    LOOPS[name]()
    answer = {"pid": os.getpid(), "workers": workers, "data_wait": sum(waits) if waits else None}
    print(json.dumps(answer), flush=True)


def main():
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork")
    # An optimizer's first use imports for seconds, which each child would repeat.
    learner()
    print(torch.__version__, flush=True)
    for line in sys.stdin:
        child = multiprocessing.Process(target=run, args=(line.strip(),))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(1)


if __name__ == "__main__":
    main()
