"""Parks threads in many kinds of frame, prints Python's own view of their stacks, and waits.

The one argument chooses the threads: `varied`, `hostile`, `corrupt` (only on 3.10) or `crowd`.
"""

import json
import os
import sys
import threading
import time
import traceback

FOREVER = 3600
NAME = "co_qualname" if sys.version_info >= (3, 11) else "co_name"
# This is joined at run time, so that only a variable has it.
SECRET = "-".join(["hunter2", "in", "a", "local"])
parked = threading.Semaphore(0)


def park(password=SECRET):
    parked.release() or time.sleep(FOREVER)


class Loader:
    def __init__(self, is_last):
        if is_last:
            self.next_batch()

    def next_batch(self):
        max(
            [1],
            key=lambda _: park(),
        )


def construct_often():
    # From 3.13, a call that has become hot gets an extra frame of the interpreter's own.
    for number in range(100):
        Loader(number == 99)


def generate():
    yield park()


async def await_forever():
    return [batch for batch in generate()]


def größe():
    训练()


def 训练():
    𠀀()


def 𠀀():
    park()


def spin():
    parked.release() or any(time.monotonic() < 0 for _ in iter(int, 1))


def recurse(depth):
    return recurse(depth - 1) if depth else park()


def renamed(function, file):
    def original():
        park()

    original.__code__ = original.__code__.replace(**{NAME: function}, co_filename=file)
    return original


class Subclass(str):
    pass


def overwrite(address, value):
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(address)
        memory.write(value.to_bytes(8, sys.byteorder))


def be_own_caller():
    frame = id(sys._getframe())
    overwrite(frame + 24, frame)
    park()


def claim_a_huge_name():
    overwrite(id(claim_a_huge_name.__code__.co_name) + 16, 1 << 62)
    park()


TARGETS = {
    "varied": [construct_often, lambda: await_forever().send(None), größe, größe],
    "hostile": [
        renamed("\x1b[2J\n\u202eevil", "/tmp/\udcff\x07.py"),
        renamed("n" * 100_000, "f" * 100_000),
        renamed(Subclass("subclass"), Subclass("子类.py")),
        lambda: recurse(600),
        spin,
    ],
    "corrupt": [be_own_caller, claim_a_huge_name, größe],
    "crowd": [construct_often] * 1100,
}


def own_view():
    frames = sys._current_frames()
    return {
        thread.native_id: [
            {
                "function": getattr(frame.f_code, NAME),
                "file": frame.f_code.co_filename,
                "line": line,
            }
            for frame, line in traceback.walk_stack(frames[thread.ident])
        ]
        for thread in threading.enumerate()
        if thread is not threading.current_thread()
    }


def main(kind):
    threading.stack_size(1 << 20)
    for target in TARGETS[kind]:
        threading.Thread(target=target, daemon=True).start()
        parked.acquire()
    view = {}
    # A thread that has just signalled is still in `release`.
    while kind == "varied" and {stack[0]["function"] for stack in view.values()} != {"park"}:
        view = own_view()
    print("ready", json.dumps(view), sep="\n", flush=True)
    os.read(0, 1)
    os._exit(0)


main(sys.argv[1])
