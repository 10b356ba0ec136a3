"""Runs rows with the real agent and probes on the simulated driver. This shows that the rows ask
the agent the right things and can tell right from wrong, and nothing about a GPU."""

import json
import os
import shutil
import unittest

from common import Run, check, only, simulated
from harness import runner
from harness.row import Status
from rows import ROWS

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
