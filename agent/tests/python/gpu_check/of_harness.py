"""The command line, the time limit, the table and the archive."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import zipfile
from pathlib import Path
from unittest import mock

from common import FOLDER, Run, check, command, only, simulated
from harness import archive, host, runner, worker
from harness.evidence import Evidence
from harness.row import Gpu, Row, Status
from harness.row import check as result
from rows import ROWS


def scratch():
    return Path(tempfile.mkdtemp())


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(holds):
    deadline = time.monotonic() + 180
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class CommandLine(unittest.TestCase):
    def test_the_list_needs_no_package_and_no_agent(self):
        listing = [sys.executable, "-S", "-E", str(FOLDER / "check.py"), "--list"]
        lines = subprocess.check_output(listing, text=True).splitlines()
        self.assertEqual([line.split("  ")[0] for line in lines], [row.name for row in ROWS])
        self.assertEqual(len({archive.folder_of(row.name) for row in ROWS}), len(ROWS))
        self.assertEqual(len(check("--list", "--only", "jax").stdout.splitlines()), 2)
        self.assertEqual(list(FOLDER.glob("*/__pycache__")), [])

    def test_a_mistake_is_named_before_anything_runs(self):
        folder = scratch()
        (folder / "file").write_text("no archive")
        with zipfile.ZipFile(folder / "newer.zip", "w") as newer:
            newer.writestr("host/row.json", '{"version": 99}')
        for words, cause in [
            (only("jax", "jaxx"), "no row has 'jaxx'"),
            (["--time-limit", "0"], "above 0"),
            (["--output", "file/out"], "Not a directory"),
            (["--replay", "file"], "not a zip file"),
            (["--replay", "newer.zip"], "has version 99"),
            (["--replay", "newer.zip", "--only", "jax"], "none of these rows"),
        ]:
            ran = check(*words, cwd=folder)
            self.assertEqual(ran.returncode, 2, ran.stderr)
            self.assertIn(cause, ran.stderr)
        self.assertEqual(sorted(os.listdir(folder)), ["file", "newer.zip"])

    def test_it_needs_root(self):
        import check as script

        with mock.patch("os.geteuid", return_value=1000), mock.patch("sys.argv", ["check.py"]):
            self.assertEqual(script.main(), 2)

    def test_an_agent_that_does_not_start_says_why(self):
        run = Run(*only("probes"), env=os.environ | {"WARPWATCH_RING_SIZE": "big"})
        self.assertIn("WARPWATCH_RING_SIZE", run.results["probes"]["detail"])
        self.assertEqual(run.having("fail"), {"probes"})

    def test_the_table_has_all_that_a_released_one_had(self):
        written = Run(*only("exports")).table
        releases = Path(__file__).parents[2] / "data/releases"
        for release in releases.iterdir():
            stored = json.loads((release / "gpu-check-table.json").read_text())
            self.assertEqual(written["version"], stored["version"])
            self.assertLessEqual(stored.keys(), written.keys())
            self.assertLessEqual(stored["rows"][0].keys(), written["rows"][0].keys())
        self.assertEqual([row["passed"] for row in written["rows"]], [True, None, None])


class Limits(unittest.TestCase):
    def test_a_row_that_raises_crashes_or_hangs_costs_only_itself(self):
        output, seen = scratch(), {}

        def judge_last(evidence):
            return iter([result("ran", True, evidence.text("last"))])

        def row(name, measure, judge=judge_last, seconds=170):
            return Row(name, "", measure, judge, Gpu.NOT_NEEDED, (), (), seconds)

        def start_worker(host):
            started = host.worker(worker.Start.FRESH)
            started.call("cuda_driver.load")
            return started

        def crash(host):
            os.kill(start_worker(host).pid, signal.SIGSEGV)
            host.workers[0].result()

        def hang(host):
            seen["pids"] = [host.agent.process.pid, start_worker(host).pid]
            os.kill(host.agent.process.pid, signal.SIGSTOP)
            host.nvml_recorder.process.kill()
            host.workers[0].call("cuda_driver.serve_after_illegal_access", 1, 600)

        def last(host):
            host.evidence.save("last", "\x1b[2J")
            readings = host.scratch / "nvml.jsonl"
            eventually(lambda: readings.stat().st_size > host.followed[readings])
            seen["table"] = json.loads((output / "table.json").read_text())
            seen["saved"] = archive.read(output / "evidence.zip")

        rows = [
            row("raises", lambda host: start_worker(host).call("steps.repeat", 1)),
            row("refused", lambda host: host.agent.command("trace", "finish", "none")),
            row("crashes", crash),
            row("hangs", hang, seconds=10),
            row("unjudged", lambda host: None),
            row(
                "huge",
                lambda host: host.evidence.save("noise", os.urandom(4 << 20)),
                lambda _: iter([]),
            ),
            row("last", last),
        ]
        table = runner.run(rows, output, "cuda", 900)
        details = {one.name: one.detail for _, one in table.results if one.status is Status.FAIL}
        self.assertEqual(list(details), [one.name for one in rows[:5]], table.text())
        causes = ("NameError", "no trace none", "status -11", "after 10 s", "cannot be judged")
        for detail, cause in zip(details.values(), causes):
            self.assertIn(cause, detail)
        self.assertRegex(table.text(), r"cut short: \['noise'\]\npass +ran +\[2J")
        self.assertEqual(len(seen["table"]["seconds"]), len(seen["saved"]))
        self.assertIn("Traceback", seen["saved"]["raises"].text("worker-0.log"))
        self.assertIn("Segmentation fault", seen["saved"]["crashes"].text("worker-0.log"))
        self.assertIn("in serve_after_illegal_access", seen["saved"]["hangs"].text("worker-0.log"))
        self.assertIn("metrics.prom", seen["saved"]["raises"].files)
        eventually(lambda: not any(map(is_alive, seen["pids"])))

    def test_rows_that_the_time_limit_cuts_off_say_so(self):
        run = Run(*only("wait:"), "--time-limit", 10, env=simulated())
        self.assertEqual({one["detail"] for one in run.results.values()}, {runner.OUT_OF_TIME})
        self.assertEqual((len(run.having("skip")), run.ran.returncode), (5, 1))

    def test_a_signal_leaves_the_table_so_far_and_no_agent_or_worker(self):
        def running(pattern):
            found = []
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    found += [process.name] * (pattern in (process / "cmdline").read_bytes())
            return found

        for number, rows in ((signal.SIGTERM, 6), (signal.SIGKILL, 1)):
            output = scratch()
            words = command(*only("exports", "wait:"), "--output", output)
            with subprocess.Popen(words, env=simulated(), stdout=subprocess.DEVNULL) as checking:
                # A poller alone may be left from an earlier agent that is slow to exit.
                patterns = (b"warpwatch\0run", b"spawn_main", b"nvml-poller")
                eventually(lambda patterns=patterns: all(map(running, patterns)))
                started = running(b"warpwatch\0run") + running(b"spawn_main")
                self.assertEqual(len(started), 2)
                checking.send_signal(number)
            eventually(lambda started=started: not any(map(is_alive, started)))
            self.assertEqual(len(json.loads((output / "table.json").read_text())["seconds"]), rows)
            self.assertEqual(len(archive.read(output / "evidence.zip")), rows)

    def test_a_command_that_fails_or_is_missing_is_saved_as_that(self):
        measuring = host.Host(scratch(), "cuda")
        measuring.save_output("failing", "sh", "-c", "echo some; echo why >&2; exit 3")
        measuring.save_output("missing", str(scratch() / "absent"))
        saved = measuring.evidence
        self.assertEqual(
            saved.text("failing") + saved.text("failing.errors"), "some\nwhy\nstatus 3\n"
        )
        self.assertIn("No such file", saved.text("missing.errors"))

    def test_a_row_has_the_events_that_the_log_was_still_writing_when_it_ended(self):
        log, late = scratch() / "events.jsonl", [b"2\n", b"3\n"]
        log.write_bytes(b"1\n")

        def write_on(_seconds):
            log.write_bytes(log.read_bytes() + late.pop(0))
            if not late:
                os.utime(log, (0, 0))

        measuring = host.Host(scratch(), "cuda")
        measuring.followed = {log: 0}
        patience = mock.patch.multiple(host, LOG_QUIET_SECONDS=180, LOG_LIMIT_SECONDS=180)
        with patience, mock.patch("time.sleep", write_on):
            measuring.end_row()
        self.assertEqual(measuring.evidence.json_lines("events.jsonl"), [1, 2, 3])

    def test_the_archive_stays_under_16_mib_and_keeps_whole_lines(self):
        folder = scratch()
        saved = archive.Archive(folder / "evidence.zip", scratch())
        lines = b"".join(b'"%s"\n' % os.urandom(64).hex().encode() for _ in range(50_000))
        for number in range(8):
            files = {"events.jsonl": lines, "row.json": b"{}"}
            self.assertEqual(saved.add(f"row {number}", Evidence(files)), ["events.jsonl"])
        saved.publish()
        self.assertLess(saved.path.stat().st_size, 16 << 20)
        rows = list(archive.read(saved.path).values())
        self.assertGreater(len(rows[0].json_lines("events.jsonl")), 30_000)
        for evidence in rows:
            self.assertEqual(
                (evidence.json("row.json"), evidence.text("cut.txt")), ({}, "events.jsonl\n")
            )
            self.assertTrue(lines.startswith(evidence.files["events.jsonl"]))
            evidence.json_lines("events.jsonl")

    def test_byte_code_is_cached_for_a_pytorch_that_came_without(self):
        packages, folder = scratch(), scratch()
        (packages / "torch.py").write_text("")
        script = (
            "import sys, pathlib; from harness import worker; folder = pathlib.Path(sys.argv[1])\n"
        )
        script += "worker.prepare_imports(folder)\n"
        script += (
            "worker.Worker(folder / 'log', worker.Start.WITH_PYTORCH, {}).call('cuda_driver.load')"
        )
        path = os.pathsep.join([str(packages), os.environ["PYTHONPATH"]])
        subprocess.run(
            [sys.executable, "-c", script, folder],
            env=os.environ | {"PYTHONPATH": path},
            check=True,
        )
        self.assertEqual(len(list(folder.rglob("cuda_driver.*.pyc"))), 1)
        self.assertEqual(os.listdir(packages), ["torch.py"])
