"""The rows on waits, stacks and hangs, on the simulated driver."""

import os
import struct
import tempfile
from pathlib import Path
from unittest import mock

from common import Run, only, simulated
from harness import threads
from harness.row import Status
from rows import why
from simulated_run import SimulatedRun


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
        for late_ns in (-4 * 10**9, 6 * 10**9):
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
