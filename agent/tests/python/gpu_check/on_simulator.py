"""Every row, with the real agent and probes on the simulated driver. This shows that the rows ask
the agent the right things and can tell right from wrong, and nothing about a GPU."""

import ctypes
import json
import os
import re
import shutil
import struct
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from common import Run, check, only, simulated
from harness import runner, threads
from harness.row import Status
from rows import ROWS, budget, driver, why
from workers import kernel_handles

GEMM = "_ZN3sim4gemmILi128EEEvPKfS2_Pf"
NO_ANSWERS = {"overview.json": '{"processes": []}', "events.jsonl": "", "nvml.jsonl": ""}


class SimulatedRun(unittest.TestCase):
    def run_rows(self, *words, failing=(), **variables):
        run = Run(*only(*words), env=simulated(**variables))
        self.assertEqual(run.having("fail") | run.having("skip"), set(failing), run.report)
        self.assertEqual(run.ran.returncode, int(bool(failing)), run.report)
        replayed = check("--replay", run.archive)
        self.assertEqual(replayed.stdout.splitlines(), run.ran.stdout.splitlines()[:-1])
        if keep := os.environ.get("KEEP_EVIDENCE"):
            shutil.copy(run.archive, f"{keep}/{self.id()}.zip")
        return run

    def judge(self, row, evidence):
        row = next(one for one in ROWS if one.name == row)
        return {result.name: result.status for result in runner.judge(row, evidence)}

    def assert_fails(self, run, row, results, edits):
        """These results passed, and fail once the evidence has been edited."""
        evidence = run.evidence(row)
        for name, (old, new) in edits.items():
            self.assertIn(old, evidence.text(name))
            evidence.save(name, evidence.text(name).replace(old, new))
        judged = self.judge(row, evidence)
        for result in results:
            self.assertIn(result, run.having("pass"))
            self.assertEqual(judged[result], Status.FAIL, result)

    def assert_blind_agent_fails(self, run, still_passing=()):
        """No result passes if the agent has seen nothing."""
        for row in run.table["seconds"]:
            evidence = run.evidence(row)
            for name in [name for name in evidence.files if name.endswith(".prom")]:
                evidence.save(name, "")
            for name, text in NO_ANSWERS.items():
                evidence.save(name, text)
            if "overviews.jsonl" in evidence.files:
                looks = evidence.json_lines("overviews.jsonl")
                blind = [json.dumps(look | {"overview": {"processes": []}}) for look in looks]
                evidence.save("overviews.jsonl", "\n".join(blind))
            for name, status in self.judge(row, evidence).items():
                if not name.endswith(tuple(still_passing)):
                    self.assertNotEqual(status, Status.PASS, name)


class Waits(SimulatedRun):
    def test_each_way_of_waiting(self):
        ways = ("full launch queue", "pageable copy", "polling", "outside the driver")
        run = self.run_rows("wait:")
        self.assertLessEqual({f"wait: {way}: stuck" for way in ways}, run.having("pass"))
        self.assertIn("wait: time", run.having("pass"))
        self.assertRegex(run.results["wait: polling: NVML's utilization"]["detail"], r"100% in")
        self.assert_blind_agent_fails(run, still_passing=["it waited"])
        edits = {"overviews.jsonl": ('"waiting"', '"stuck"')}
        self.assert_fails(run, "wait: synchronize", ["wait: synchronize: only then"], edits)
        edits = {"overviews.jsonl": ('"stuck"', '"idle"')}
        self.assert_fails(run, "wait: polling", ["wait: polling: stuck"], edits)


class Unwinding(SimulatedRun):
    def test_a_wrapper_passes_and_a_tail_jump_fails(self):
        run = self.run_rows("unwinding")
        self.assertEqual(len(run.having("pass")), 3, run.report)
        self.assert_blind_agent_fails(run, still_passing=["whole stack", "mapping"])
        edits = {"stacks.json": ("libcuda.so", "libother.so")}
        self.assert_fails(run, "unwinding", ["unwinding: whole stack"], edits)

        older_driver = os.environ["LD_LIBRARY_PATH"] + "-with-tail-jumps"
        run = Run(*only("exports", "unwinding"), env=simulated(LD_LIBRARY_PATH=older_driver))
        self.assertRegex(run.results["exports: shapes"]["detail"], r"^\d+ tail jump$")
        self.assertEqual(run.having("pass"), {"exports: found", "unwinding: timed"})
        harmed = {"unwinding: whole stack", "unwinding: no [uprobes] mapping"}
        self.assertEqual(run.having("fail"), harmed)


class Stacks(SimulatedRun):
    def test_threads_at_rest_and_in_each_call(self):
        run = self.run_rows("stack:")
        self.assertEqual(len(run.having("pass")), 2 + 4 * 4 + 1, run.report)
        self.assertIn(
            "synchronize_stream (simulated_", run.results["stack: stream: Python"]["detail"]
        )
        outside = ('"in_driver": true', '"in_driver": false')
        inside, no_threads = outside[::-1], ('"threads": ', '"threads": [], "were": ')
        for row, results, edit in [
            ("at rest", ["no thread is in a call"], inside),
            ("at rest", ["the driver's threads"], ("libcuda.so", "libother.so")),
            ("at rest", ["the driver's threads", "no thread is in a call"], no_threads),
            ("stream", ["Python", "native", "call"], no_threads),
            ("stream", ["Python"], ('"line": ', '"line": 1')),
            ("stream", ["Python"], ("synchronize_stream", "another")),
            ("stream", ["native"], ("libcuda.so", "libother.so")),
            ("stream", ["native"], ("_PyEval_EvalFrame", "another")),
            ("unseen call", ["native"], ("__libc_start_main", "another")),
            ("autograd", ["native"], ("libc.so", "libother.so")),
            ("autograd", ["call"], inside),
            ("full queue", ["call"], outside),
            ("full queue", ["call"], ("cuLaunchKernel", "cuEventQuery")),
        ]:
            names = [f"stack: {row}: {result}" for result in results]
            self.assert_fails(run, f"stack: {row}", names, {"stack.jsonl": edit})

        row = "stack: unseen call"
        wait = run.evidence(row).json("wait.json")
        for late_ns in (-2 * 10**9, 3 * 10**9):
            edits = {"wait.json": (str(wait["ended_ns"]), str(wait["ended_ns"] + late_ns))}
            self.assert_fails(run, row, [f"{row}: unharmed"], edits)
        edits = {"resumed.json": (run.evidence(row).text("resumed.json"), "0")}
        self.assert_fails(run, row, [f"{row}: it began unseen"], edits)

        evidence = run.evidence("stack: stream")
        saved = evidence.json("threads.json")["threads"][str(evidence.pid)]
        self.assertGreater(len(saved["addresses"]), 10, saved)
        looks = evidence.json_lines("stack.jsonl")
        evidence.append_json("stack.jsonl", looks[0] | {"answer": {"processes": []}})
        self.assertEqual(self.judge("stack: stream", evidence)["stack: stream: call"], Status.FAIL)
        evidence.save("stack.jsonl", "")
        self.assertEqual(self.judge("stack: stream", evidence)["stack: stream"], Status.FAIL)

    def test_only_addresses_are_saved_of_a_stack(self):
        stack = struct.pack("4Q", 0x1000, 0x2000, 0x9008, 0x736563726574)
        self.assertEqual(
            threads.addresses_in(stack, 0x9000, [0x1000, 0x2000]), {0: "0x1000", 16: "0x9008"}
        )


class Ranks(SimulatedRun):
    def test_one_rank(self):
        row = "ranks: one"
        run = self.run_rows(row, SIM_NCCL_DIR=tempfile.mkdtemp())
        self.assertEqual(len(run.having("pass")), 8, run.report)
        self.assert_blind_agent_fails(run, still_passing=["last calls"])
        other_hash = {"nccl-0.log": (" - Init", "0 - Init")}
        for result, edits in [
            ("identity", {"eager.prom": ('rank="0"', 'rank="1"')}),
            ("identity", {"eager.prom": ("gpu_communicator_ranks{", "gone{")}),
            ("hash", other_hash),
            ("collectives", {"job.json": ("602", "301")}),
            ("collectives", {"eager.prom": ("} 5\n", "} 6\n")}),
            ("sends", {"eager.prom": ('"send"', '"other"')}),
            ("receives", {"job.json": ('Recv", 4099, 4099', 'Recv", 4099, 4100')}),
            ("last calls", {"eager.json": ("ncclBroadcast", "ncclGather")}),
            ("a graph is not counted", {"captured.prom": ("} 5\n", "} 7\n")}),
            ("a graph is not counted", {"captured.json": ('graph":true', 'graph":false')}),
            ("counted after a graph", {"metrics.prom": ("} 10\n", "} 9\n")}),
        ]:
            self.assert_fails(run, row, [f"ranks: {result}"], edits)

        evidence = run.evidence(row)
        evidence.save("job.json", evidence.text("job.json").replace("[2, 32,", "[2, 21,"))
        self.assertEqual(self.judge(row, evidence)["ranks: hash"], Status.PASS)
        evidence.save("nccl-0.log", "commId 0x1 - Init COMPLETE")
        self.assertEqual(self.judge(row, evidence)["ranks: hash"], Status.INFO)


class Why(SimulatedRun):
    def two_gpus(self):
        folder = Path(tempfile.mkdtemp())
        first = Path(os.environ["SIM_GPU_DIR"], "state").read_text().strip()
        (folder / "state").write_text(f"{first}\n{first.replace('a0', 'a1')}\n")
        return str(folder)

    def test_a_long_kernel_and_two_ranks_on_one_gpu(self):
        run = self.run_rows("why:", SIM_NCCL_DIR=tempfile.mkdtemp())
        self.assertEqual(len(run.having("pass")), 3 + 6, run.report)
        self.assertIn("share one GPU", run.results["why: two ranks: GPUs"]["detail"])
        for row, verdict in (("why: long kernel", "stuck"), ("why: two ranks", "waited_for")):
            began_ns = run.evidence(row).json("wait.json")["began_ns"]
            said = '"verdict": "{}"'.format
            for result, edits in [
                ("verdict", {"why.jsonl": (said(verdict), said("cannot_tell"))}),
                ("verdict", {"why.jsonl": (said("running"), said(verdict))}),
                ("verdict", {"why.jsonl": (said("running"), said("deadlock"))}),
                ("verdict", {"wait.json": (str(began_ns), str(began_ns - 8 * 10**9))}),
                ("function and line", {"why.jsonl": (".py:", ".py:1")}),
                ("afterwards", {"afterwards.json": (said("running"), said(verdict))}),
            ]:
                self.assert_fails(run, row, [f"{row}: {result}"], edits)
        for result, edit in [
            ("who", ('"rank": 1', '"rank": 0')),
            ("who", ('"waiting": ', '"waiting": [], "were": ')),
            ("count", ('"collectives": 8', '"collectives": 9')),
            ("count", ("3 collectives", "2 collectives")),
            ("the stalled rank is in no call", ('"in_driver": false', '"in_driver": true')),
            ("the stalled rank is in no call", ('"stack": ', '"was": ')),
        ]:
            self.assert_fails(run, row, [f"{row}: {result}"], {"why.jsonl": edit})

    def test_two_ranks_on_two_gpus(self):
        variables = {"SIM_NCCL_DIR": tempfile.mkdtemp(), "SIM_GPU_DIR": self.two_gpus()}
        run = self.run_rows("why: two", **variables)
        self.assertEqual(len(run.having("pass")), 6, run.report)
        self.assertEqual(run.results["why: two ranks: GPUs"]["detail"], "each has a GPU")

    def test_ranks_that_cannot_meet_fail_the_check_only_with_two_gpus(self):
        row = "why: two ranks"
        run = self.run_rows(row, REFUSE_TO_JOIN="1")
        self.assertRegex(run.results[row]["detail"], "needs two GPUs.*Duplicate GPU")
        self.run_rows(row, failing=[row], REFUSE_TO_JOIN="1", SIM_GPU_DIR=self.two_gpus())
        silent = mock.Mock(**{"connection.poll.return_value": False})
        with self.assertRaisesRegex(RuntimeError, "had not met"):
            why.join(mock.Mock(scratch=tempfile.mkdtemp()), [silent], shares_a_gpu=True)


class Steps(SimulatedRun):
    def test_a_loader_and_two_optimizers(self):
        run = self.run_rows("steps:")
        self.assertEqual(len(run.having("pass")), 6, run.report)
        self.assert_blind_agent_fails(run)
        row = "steps: loader"
        worker = run.evidence(row).pid
        for result, edits in [
            ("count", {"metrics.prom": ("GPU-a0", "unknown")}),
            ("time", {"job.json": ('"seconds": ', '"seconds": 9, "were": ')}),
            ("data wait", {"job.json": ('"data_wait": ', '"data_wait": 9, "was": ')}),
            (
                "the loader is no GPU user",
                {"job.json": ('"workers": [', f'"workers": [{worker}, ')},
            ),
        ]:
            self.assert_fails(run, row, [f"{row}: {result}"], edits)


class Scope(SimulatedRun):
    def test_a_new_job_beside_an_excluded_one(self):
        run = self.run_rows("scope", INIT_SECONDS="3")
        self.assertEqual(len(run.having("pass")), 5, run.report)
        self.assertRegex(run.results["scope: margin"]["detail"], r"with \+\d+ ms to its context")
        self.assert_blind_agent_fails(run, still_passing=["no breakpoints"])
        pid, late = run.evidence("scope").pid, 'reason="process_not_linked"} '
        counted = f'gpu_process_calls_total{{pid="{pid}"}} 1\n# HELP'
        for result, edits in [
            ("every launch", {"start-up.json": ('"launches": 1000', '"launches": 1001')}),
            ("linked in time", {"metrics.prom": (late + "0", late + "1")}),
            ("no breakpoints", {"breakpoints.json": ("[0, 0]", "[1, 0]")}),
            ("no breakpoints", {"breakpoints.json": ("[0, 0]", "[0, 1]")}),
            ("no breakpoints", {"breakpoints.json": ('"new": ', '"new": 0, "was": ')}),
            ("excluded", {"overview.json": ('"excluded"', '"idle"')}),
            ("excluded", {"metrics.prom": ("gpu_process_excluded{", "gone{")}),
            ("excluded", {"metrics.prom": ("# HELP", counted)}),
            ("NVML's memory", {"nvidia-smi.json": (f'"{pid}", "', f'"{pid}", "99')}),
            ("NVML's memory", {"nvidia-smi.json": (f'"{pid}"', '"0"')}),
        ]:
            self.assert_fails(run, "scope", [f"scope: {result}"], edits)


class Budget(SimulatedRun):
    def test_a_sampled_job(self):
        run = Run(*only("budget"), env=simulated())
        self.assertIn("budget: sampled", run.having("pass"), run.report)
        self.assertEqual(run.having("info"), {"budget: slowdown", "budget: longest step"})
        # Other tests take its CPU away between the windows, so the row's own bound may not hold.
        estimate = "budget: estimated launches"
        self.assertLessEqual(run.having("fail"), {estimate}, run.report)
        ours, own = map(int, re.findall(r"\d+", run.results[estimate]["detail"])[:2])
        self.assertTrue(own / 3 < ours < own * 3, run.report)

        evidence = run.evidence("budget")
        for name, rate, longest in (("sampled", 1000, 0.003), ("paused", 1010, 0.0001)):
            marks = [(second, second * rate) for second in range(23)]
            evidence.save_json(f"{name}.json", {"marks": marks, "longest_step_seconds": longest})

        def judged(rate, sampled_until=22):
            """The agent adds an estimate every 4 s, so the last 2 s have none yet."""
            ends = [(second, min(second, sampled_until) // 4 * 4) for second in range(23)]
            looks = [
                {"time": second, "sampled_seconds": end, "kernel_launches": end * rate}
                for second, end in ends
            ]
            evidence.save_json("looks.json", looks)
            return [(result.status, result.detail) for result in budget.judge(evidence)]

        self.assertEqual(
            judged(1090),
            [
                (Status.PASS, "5 estimates over 16.0 s under 1%"),
                (Status.PASS, "ours 17440, its own 16000: +9.0%"),
                (Status.INFO, "+1.0% of 990.1 us a step, for a budget of 1%"),
                (Status.INFO, "3.00 ms while links came and went, 0.10 ms with the agent paused"),
            ],
        )
        for rate in (0, 890, 1110):
            self.assertEqual(judged(rate)[1][0], Status.FAIL, rate)
        self.assertEqual(judged(1000, 0), [(Status.FAIL, "it was not sampled under 1%")])
        self.assertEqual(judged(1000, 12), [(Status.FAIL, "3 estimates over 8.0 s under 1%")])


class Jobs(SimulatedRun):
    def test_counts_names_failures_and_memory(self):
        rows = ("job:", "default options", "memory", "illegal access", "records")
        run = self.run_rows(*rows)
        self.assertIn("kernel_launches 25000/25000", run.report)
        self.assertIn("1 cuMemAlloc CUDA_ERROR_NOT_SUPPORTED", run.report)
        self.assert_blind_agent_fails(run, still_passing=["it lasts", "not blamed"])
        for row, results, edits in [
            ("job: eager", ["counts: eager"], {"profiler.json": ("1280", "1281")}),
            ("job: eager", ["names: eager"], {"after.prom": ("sim::gemm", "sim::gemv")}),
            ("job: graph", ["capture: graph"], {"profiler.json": (": 200", ": 220")}),
            ("job: JAX", ["names: JAX"], {"after.prom": ("sim::gemm", "unknown")}),
            ("memory: native", ["memory: backend:native"], {"reserved.json": (", 0", ", 1")}),
            ("illegal access", ["illegal access: it lasts"], {"calls.json": ("700]]", "0]]")}),
            ("illegal access", ["illegal access: errors"], {"calls.json": ("700]]", "0]]")}),
            (
                "illegal access",
                ["illegal access: the GPU is not blamed"],
                {"health.json": ('"verdict": "', '"verdict": "failing", "was": "')},
            ),
        ]:
            self.assert_fails(run, row, results, edits)

        evidence = run.evidence("job: eager")
        lost = 'warpwatch_events_lost_total{reason="spill_map_full"} '
        evidence.save("metrics.prom", evidence.text("metrics.prom").replace(lost + "0", lost + "3"))
        self.assertEqual(self.judge("job: eager", evidence)["job: eager: lost"], Status.FAIL)

    def test_failed_launches_are_not_expected_of_an_agent_that_sees_no_results(self):
        run = Run(*only("illegal access"), env=simulated(WARPWATCH_RESULTS="off"))
        self.assertIn("illegal access: errors", run.having("pass"), run.report)
        self.assertNotIn("cuLaunchKernel", run.results["illegal access: errors"]["detail"])


class Reports(SimulatedRun):
    def run_without_energy_counter(self, row):
        """The simulator's counter stands still, so its power has to give the energy."""
        folder = Path(tempfile.mkdtemp())
        state = Path(os.environ["SIM_GPU_DIR"], "state").read_text()
        (folder / "state").write_text(re.sub(r"\senergy=\d+", "", state))
        return self.run_rows(row, SIM_GPU_DIR=str(folder))

    def judge_edited(self, run, row, edit):
        """Judges the row again once `edit` has had each record and its GPU."""
        evidence = run.evidence(row)
        records = evidence.json("records.json")
        for record in records:
            edit(record, record["gpus"][0])
        evidence.save_json("records.json", records)
        return self.judge(row, evidence)

    def assert_wrong_figures_fail(self, run, row, prefix):
        for figure in ("held_seconds", "busy_seconds", "energy_joules"):
            for factor in (0, 0.3, 1.5):

                def edit(_record, gpu, figure=figure, factor=factor):
                    gpu[figure] *= factor

                result = prefix + figure.split("_")[0]
                self.assertEqual(self.judge_edited(run, row, edit)[result], Status.FAIL, result)

    def test_one_job(self):
        row = "report: one job"
        run = self.run_without_energy_counter(row)
        self.assertEqual(len(run.having("pass")), 6, run.report)
        self.assertIn("GPU report for", run.evidence(row).text("report.txt"))
        self.assert_wrong_figures_fail(run, row, "report: ")
        for result, edit in [
            ("launches", ('"launches": ', '"launches": 1')),
            ("where the time went", ('"idle": ', '"idle": 0, "was": ')),
            ("ending", ('"completed"', '"unknown"')),
        ]:
            self.assert_fails(run, row, [f"report: {result}"], {"records.json": edit})

        evidence = run.evidence(row)
        [gpu] = evidence.json("records.json")[0]["gpus"]
        readings, watts = (
            evidence.json_lines("nvml.jsonl"),
            gpu["energy_joules"] / gpu["held_seconds"],
        )
        for factor, status in ((1, Status.PASS), (2, Status.FAIL)):
            for one in readings:
                one["millijoules"] = {"code": 0, "values": [factor * watts * one["time_ns"] / 1e6]}
            evidence.save("nvml.jsonl", "\n".join(map(json.dumps, readings)))
            self.assertEqual(self.judge(row, evidence)["report: energy"], status)

    def test_two_jobs_on_one_gpu(self):
        row = "report: two jobs"
        run = self.run_without_energy_counter(row)
        self.assertEqual(len(run.having("pass")), 4, run.report)
        self.assert_wrong_figures_fail(run, row, "report: shared ")
        edits = {"records.json": ('"is_estimate": true', '"is_estimate": false')}
        self.assert_fails(run, row, ["report: shares"], edits)
        evidence = run.evidence(row)
        evidence.save_json("records.json", evidence.json("records.json")[:1])
        self.assertEqual(self.judge(row, evidence)["report: shares"], Status.INFO)


class Devices(SimulatedRun):
    def test_host_devices_and_driver(self):
        # The simulator makes no ioctls.
        rows = (
            "host",
            "NVML",
            "exports",
            "devices",
            "probes",
            "entry",
            "handles",
            "ioctls",
            "pause",
        )
        run = self.run_rows(*rows, failing=["ioctls: start-up"])
        self.assertEqual(os.listdir(run.folder), ["out"])
        self.assertEqual(sorted(os.listdir(run.folder / "out")), ["evidence.zip", "table.json"])
        saved = run.evidence("host").files
        for name in (
            "doctor.json",
            "nvidia-smi.xml",
            "mounts.txt",
            "version.txt",
            "kernel-log.txt",
        ):
            self.assertIn(name, saved)
        self.assertIn(" DEBUG", run.evidence("devices").text("agent.log"))
        self.assert_nvml_was_surveyed(run.evidence("NVML").json_lines("nvml-survey.jsonl"))
        for row, result, edits in [
            ("devices", "GPU 0: clocks.mem", {"nvidia-smi.json": ('"2619"', '"2621"')}),
            ("devices", "GPU 0: fan.speed", {"nvidia-smi.json": ("[N/A]", "45")}),
            ("devices", "GPU 0: temperature.memory", {"nvidia-smi.json": ('"70"', '"N/A"')}),
            (
                "devices",
                "process: memory",
                {"nvidia-smi.json": ('"processes": [["', '"processes": [["9')},
            ),
            ("probes", "libcuda calls", {"metrics.prom": ("} 100\n", "} 101\n")}),
            ("probes", "source: nvml", {"health.json": ('"healthy"', '"failed"')}),
            ("entry points", "entry points", {"entry-points.json": ("[]", '["cuLaunchKernel"]')}),
            ("pause", "pause", {"pause.json": ('"left": []', '"left": ["/dev/nvidia0"]')}),
            ("kernel handles", "handles: named", {"job-handles.json": (f'"{GEMM}"', "null")}),
            ("pause", "resume", {"metrics.prom": ("gpu_up{", "gone{")}),
        ]:
            self.assert_fails(run, row, [result], edits)
        self.assert_planted_names_are_found(run.evidence("kernel handles"))

    def assert_nvml_was_surveyed(self, answers):
        by_call = {answer["call"]: answer for answer in answers}
        self.assertEqual(by_call["nvmlDeviceGetFanSpeed"]["code"], 3)
        self.assertEqual(by_call["nvmlDeviceGetTemperatureV"]["code"], "not exported")
        for call, values in [
            ("nvmlDeviceGetClockInfo 1", [1755]),
            ("nvmlDeviceGetRemappedRows", [3, 2, 1, 0]),
            ("field 82", [70]),
            ("field 138 of all links", [1000]),
            ("gpm 2", [82.0]),
        ]:
            self.assertEqual(by_call[call]["values"], values, call)

    def assert_planted_names_are_found(self, evidence):
        row = next(one for one in ROWS if one.name == "kernel handles")
        self.assertEqual(runner.judge(row, evidence)[-1].detail, "yes: 2 of 2, tags {1: 2}")
        text = ctypes.create_string_buffer(GEMM.encode())
        inner = ctypes.create_string_buffer(struct.pack("<24xQ", ctypes.addressof(text)), 512)
        for layout, target, answer in [
            ("<I4xQ", text, "yes: 1 of 1, tags {2: 1}"),
            ("<I12xQ", text, "no: 0 of 1, tags {2: 1}; the others' names are at 1 [16]"),
            ("<I4xQ", inner, "no: 0 of 1, tags {2: 1}; the others' names are at 1 [8, 24]"),
        ]:
            handle = ctypes.create_string_buffer(
                struct.pack(layout, 2, ctypes.addressof(target)), 512
            )
            seen = kernel_handles.read("self", ctypes.addressof(handle), GEMM)
            evidence.save_json("job-handles.json", [{"name": GEMM, "seen": seen}])
            # The search may also reach this test's other pointers to the name.
            result = runner.judge(row, evidence)[-1]
            self.assertTrue(result.detail.startswith(answer), seen)
            self.assertEqual(result.status == Status.PASS, answer.startswith("yes"))

    def test_a_function_has_the_name_of_the_kernel_that_it_came_from(self):
        events = [
            {"api": "cuLibraryGetKernel", "name": "k", "operands": [1, 9]},
            {"api": "cuKernelGetFunction", "operands": [2, 1]},
            *({"api": "cuLaunchKernel", "grid": [1], "handle": handle} for handle in (2, 3, 2)),
        ]
        expected = [{"handle": 2, "name": "k"}, {"handle": 3, "name": None}]
        self.assertEqual(driver.launched_handles(events), expected)


class Costs(SimulatedRun):
    def test_verdicts_and_costs(self):
        # Other tests can take its CPU away, and leave the job gaps that are really there.
        run = Run(*only("verdict: launch-bound"), env=simulated())
        evidence = run.evidence("verdict: launch-bound")
        analysis = evidence.json("analysis.json")
        self.assertGreater(analysis["kernels"][0]["count"], 100)
        for verdict, status in (("launch_bound", Status.PASS), ("unclear", Status.FAIL)):
            evidence.save_json("analysis.json", analysis | {"verdict": verdict})
            judged = self.judge("verdict: launch-bound", evidence)
            self.assertEqual(judged["verdict: launch-bound"], status)

        rows = ("verdict: GPU", "verdict: loader", "cost: JAX", "cost: generation", "all results")
        run = self.run_rows(*rows)
        edits = {"analysis.json": ("waiting_on_gpu", "unclear")}
        self.assert_fails(run, "verdict: GPU-bound", ["verdict: GPU-bound"], edits)
        self.assertIn("profiler window: generation", run.having("info"))
        self.assertNotIn("profiler window: JAX", run.results)

        evidence = run.evidence("cost: generation")
        row = next(one for one in ROWS if one.name == "cost: generation")
        phases = {
            phase: {"step_seconds": seconds, "calls_seen": calls}
            for phase, seconds, calls in [
                ("traced", [1.1e-3, 1.1e-3, 9e-3], 5),
                ("untraced", [1e-3, 1e-3, 1.02e-3], 0),
                ("traced again", [1.1e-3] * 3, 5),
            ]
        }
        evidence.save_json("phases.json", phases)
        evidence.save_json("after-profiler.json", [1.32e-3])
        self.assertEqual(
            [result.detail for result in runner.judge(row, evidence)],
            [
                "+10.0% of 1000.0 us a step; batches differ by 2.0%",
                "1100.0 us a step before, 1320.0 after: +20.0%",
            ],
        )
        # A profiler window that crashes the job leaves its slowdown in the table.
        about = evidence.json("row.json")
        evidence.save_json("row.json", about | {"error": "the worker died"})
        self.assertEqual(self.judge(row.name, evidence)["slowdown: generation"], Status.INFO)
        evidence.save_json("row.json", about)
        phases["traced again"]["calls_seen"] = 0
        evidence.save_json("phases.json", phases)
        self.assertEqual(self.judge(row.name, evidence), {"slowdown: generation": Status.FAIL})
