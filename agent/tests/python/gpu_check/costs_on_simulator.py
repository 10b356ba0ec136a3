"""The rows on scope, the budget and costs, on the simulated driver."""

import re

from common import Run, only, simulated
from harness import runner
from harness.row import Status
from rows import ROWS, budget
from simulated_run import SimulatedRun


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
        # The ring spills if other tests keep the agent from its CPU.
        reported = run.having("info") - {"budget: spilled"}
        self.assertEqual(reported, {"budget: slowdown", "budget: longest step"})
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
