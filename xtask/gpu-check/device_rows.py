"""The checks of device readings, and of stepping aside."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness import MIB, Row, Run


def nvidia_smi(run: Run, query: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-{query}", "--format=csv,noheader,nounits"]
    text = subprocess.check_output(command, text=True, timeout=run.seconds_left())
    run.save(f"nvidia-smi.{query.split('=')[0]}.csv", text)
    return [line.split(", ") for line in text.splitlines()]


# Our series, nvidia-smi's field, its unit in ours, and how far two readings may differ in its.
DEVICE_FIGURES = [
    ("temperature_celsius", "temperature.gpu", 1, 3),
    ("memory_temperature_celsius", "temperature.memory", 1, 3),
    ("fan_speed_ratio", "fan.speed", 0.01, 10),
    ("utilization_ratio", "utilization.gpu", 0.01, 15),
    ("memory_utilization_ratio", "utilization.memory", 0.01, 15),
    ("power_watts", "power.draw", 1, 60),
    ("power_limit_watts", "enforced.power.limit", 1, 1),
    ("clock_hertz clock=sm", "clocks.sm", 1e6, 200),
    ("clock_hertz clock=memory", "clocks.mem", 1e6, 1),
    ("clock_max_hertz", "clocks.max.sm", 1e6, 1),
    ("memory_used_bytes", "memory.used", MIB, 16),
    ("memory_reserved_bytes", "memory.reserved", MIB, 1),
    ("memory_total_bytes", "memory.total", MIB, 1),
    ("ecc_errors_total type=corrected", "ecc.errors.corrected.volatile.total", 1, 0),
    ("ecc_lifetime_errors_total type=uncorrected", "ecc.errors.uncorrected.aggregate.total", 1, 0),
    ("pcie_link_generation", "pcie.link.gen.current", 1, 0),
    ("pcie_link_width", "pcie.link.width.current", 1, 0),
]
# nvidia-smi has no field for these, so they are only shown.
OTHER_FIGURES = {
    "GPM": ["sm_active_ratio", "sm_occupancy_ratio", "pipe_active_ratio", "memory_bandwidth_ratio"],
    "heat": ["temperature_threshold_celsius", "throttled", "throttled_seconds_total"],
    "links": ["pcie_bytes_per_second", "nvlink_links", "nvlink_links_up", "nvlink_errors_total"],
    "memory": ["memory_unaccounted_bytes", "remapped_rows_total", "mig_enabled"],
}


def compare(
    name: str, series: list[tuple[dict[str, str], float]], theirs: str, unit: float, slack: float
) -> Row:
    ours = series[0][1] / unit if series else None
    shown = "absent" if ours is None else f"{ours:.0f}"
    if theirs.lstrip("[").startswith(("N/A", "Not", "Unknown", "Insufficient")):
        agree = ours is None
    else:
        agree = ours is not None and abs(ours - float(theirs)) <= slack
    return Row(name, agree, f"ours {shown}, nvidia-smi {theirs}")


def devices(run: Run) -> Iterator[Row]:
    with run.agent("devices", "--device-interval", "200ms") as agent:
        with run.worker("devices") as worker:
            worker.ask("prepare", "cublas")
            worker.ask("keep_busy")
            time.sleep(4)
            page = agent.scrape()
            fields = ",".join(field for _, field, _, _ in DEVICE_FIGURES)
            gpus = nvidia_smi(run, f"gpu=uuid,{fields}")
            processes = nvidia_smi(run, "compute-apps=pid,gpu_uuid,used_memory")
    run.save("devices.prom", page.text)
    up = page.total("gpu_up")
    yield Row("devices: count", up == len(gpus), f"ours {up:.0f}, nvidia-smi {len(gpus)}")
    for index, (uuid, *readings) in enumerate(gpus):
        for position, (selector, field, unit, slack) in enumerate(DEVICE_FIGURES):
            metric, *pairs = selector.split()
            labels = dict(pair.split("=") for pair in pairs)
            series = page.select(f"gpu_{metric}", uuid=uuid, **labels)
            yield compare(f"GPU {index}: {field}", series, readings[position], unit, slack)
        for group, names in OTHER_FIGURES.items():
            found = {name: page.select(f"gpu_{name}", uuid=uuid) for name in names}
            shown = (f"{name} {[round(v, 2) for _, v in one]}" for name, one in found.items())
            yield Row(f"GPU {index}: {group}", None, ", ".join(shown))
    yield Row("devices: Xid series", bool(page.select("gpu_xid_errors_total")), "at 0 beforehand")
    yield Row("devices: poll", None, f"{page.total('warpwatch_nvml_poll_seconds') * 1e3:.0f} ms")

    pid = str(worker.process.pid)
    own = [process for process in processes if process[0] == pid]
    if not own:
        raise RuntimeError("nvidia-smi does not list the worker; is this a pid namespace?")
    _, uuid, memory = own[0]
    series = page.select("gpu_process_memory_used_bytes", pid=pid, uuid=uuid)
    yield compare("process: memory", series, memory, MIB, 16)
    launches = "gpu_process_kernel_launches_total"
    placed, made = page.total(launches, pid=pid, uuid=uuid), page.total(launches, pid=pid)
    yield Row("process: GPU", placed > 0, f"{placed:.0f} of {made:.0f} launches carry its UUID")


def driver_files(pid: int) -> list[str]:
    """What a process and its children have open of the driver's."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            name = str(link.readlink())
            # The agent holds a traced library as the root of a mount of its own.
            if "nvidia" in name or "libcuda" in name or (name == "/" and link.is_file()):
                found.append(name)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"PPid:\t{pid}\n" in (process / "status").read_text(errors="replace"):
                found += driver_files(int(process.name))
    return found


def pause(run: Run) -> Iterator[Row]:
    with run.agent("pause") as agent:
        time.sleep(1)
        gpus, before = agent.scrape().total("gpu_up"), driver_files(agent.pid)
        began = time.monotonic()
        agent.command("pause", run.seconds_left())
        took, left = time.monotonic() - began, driver_files(agent.pid)
        detail = f"{len(before)} files before, {left} after {took:.1f} s"
        yield Row("pause", bool(before) and not left, detail)
        agent.command("resume", run.seconds_left())
        back = agent.scrape().total("gpu_up")
        yield Row("resume", back == gpus > 0, f"{back:.0f} of {gpus:.0f} GPUs are back")
