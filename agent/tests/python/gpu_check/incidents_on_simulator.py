"""The rows on incidents, with the real agent and probes on the simulated driver."""

from simulated_run import SimulatedRun

SIZE, HELD = "incident: size asked for", "incident: what the neighbour held"
ERROR, NO_FAULT = "incident: one fatal error", "incident: no fault of the GPU"


class Incidents(SimulatedRun):
    def test_a_neighbour_and_a_fatal_error(self):
        run = self.run_rows("incident:")
        self.assertEqual(run.having("pass"), {SIZE, HELD, ERROR, NO_FAULT}, run.report)
        for row, results, edit in [
            ("neighbour", [SIZE], (str(81 << 30), str(80 << 30))),
            ("neighbour", [HELD], ('"neighbours":', '"neighbours": [], "were":')),
            ("neighbour", [SIZE, HELD], ('"out_of_memory"', '"other"')),
            ("fatal error", [ERROR, NO_FAULT], ('"fatal_error"', '"gpu_fault"')),
        ]:
            self.assert_fails(run, f"incident: {row}", results, {"incidents.json": edit})
