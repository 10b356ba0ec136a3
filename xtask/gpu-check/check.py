#!/usr/bin/env python3
"""Checks warpwatch on a GPU host. Run it as root, with the Python that has PyTorch."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
import time
import traceback
from pathlib import Path

import rows
from harness import Row, Run

TIME_LIMIT_SECONDS = 280


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(time.strftime("gpu-check-%Y%m%d-%H%M%S")),
        help="folder for the raw data",
    )
    parser.add_argument(
        "--device", default="cuda", help="PyTorch device; cpu only rehearses the scripts"
    )
    options = parser.parse_args()
    if os.geteuid() != 0:
        print("gpu-check: this needs root", file=sys.stderr)
        return 2
    options.output.mkdir(parents=True, exist_ok=True)
    run = Run(options.output, options.device, time.monotonic() + TIME_LIMIT_SECONDS)

    table: list[Row] = []
    for name, check in rows.CHECKS:
        print(f"checking {name}", file=sys.stderr)
        try:
            run.seconds_left()
            for row in check(run):
                table.append(row)
        except Exception as error:
            (run.output / f"{name}.error.txt").write_text(traceback.format_exc())
            table.append(Row(name, False, f"{type(error).__name__}: {error}"))
        raw = [dataclasses.asdict(row) for row in table]
        (run.output / "table.json").write_text(json.dumps({"version": 1, "rows": raw}, indent=1))

    width = max(len(row.name) for row in table)
    for row in table:
        verdict = {True: "pass", False: "FAIL", None: "info"}[row.passed]
        print(f"{verdict}  {row.name:<{width}}  {row.detail}")
    print(f"\nThe raw data is in {run.output}")
    return int(any(row.passed is False for row in table))


if __name__ == "__main__":
    sys.exit(main())
