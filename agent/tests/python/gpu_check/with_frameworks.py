"""With the real wheels of PyTorch, Triton, JAX and CuPy, NVIDIA's real libcuda, and no GPU."""

import os
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path
from unittest import mock

import torch
from common import Run, only
from harness import worker
from harness.agent import DEFAULTS, Agent
from harness.row import Gpu, Status
from on_nvidia_files import assert_ran_to_its_end_without_a_gpu, with_driver
from rows import ROWS, stacks, training
from workers import steps, torch_jobs, torch_memory, torch_ranks, torch_waits


class WholeCheck(unittest.TestCase):
    def test_it_runs_to_its_end_and_rows_that_need_a_gpu_say_so(self):
        run = Run(env=with_driver("TEST_LIBCUDA595"))
        assert_ran_to_its_end_without_a_gpu(self, run)
        self.assertIn("torch 2.11.0", run.results["versions"]["detail"])

    def test_every_job_that_can_runs_on_the_cpu(self):
        run = Run("--device", "cpu", "--time-limit", 1800, env=with_driver("TEST_LIBCUDA595"))
        assert_ran_to_its_end_without_a_gpu(self, run)
        rehearsed = {row.name for row in ROWS if row.gpu is Gpu.NEEDED_OR_REHEARSED}
        self.assertLessEqual(rehearsed, run.having("info"))
        self.assertIn("aten::", run.evidence("records").json("profiler.json")["table"])

    def test_importing_pytorch_leaves_cuda_alone_so_that_forks_can_use_it(self):
        """Without a GPU cuInit leaves no trace in the process, so the agent watches for it."""
        with mock.patch.dict(os.environ, with_driver("TEST_LIBCUDA595")):
            agent = Agent(DEFAULTS, Path(tempfile.mkdtemp()))
            self.addCleanup(agent.stop)
            agent.await_ready()
            for script, has_called in (
                (f"import {', '.join(worker.PRELOADED)}", False),
                ("import torch; torch.cuda.is_available()", True),
            ):
                subprocess.run([sys.executable, "-c", script], check=True)
                self.assertEqual(agent.scrape().total("gpu_workload_calls_total") > 0, has_called)


class Ranks(unittest.TestCase):
    def test_the_jobs_of_one_and_of_two_ranks_run_on_gloo(self):
        run = Run("--device", "cpu", *only("ranks"), env=with_driver("TEST_LIBCUDA595"))
        self.assertEqual(run.having("info"), {"ranks: one", "why: two ranks"}, run.report)
        job = run.evidence("ranks: one").json("job.json")
        self.assertEqual(job["version"], [2, 28, 9])
        self.assertEqual(
            [size for _, _, size in job["calls"]], [4000, 4000, 602, 456, 184, 4099, 4099]
        )
        places = run.evidence("why: two ranks").json("wait.json")["places"]
        self.assertIn("next_batch", [place["frames"][0]["function"] for place in places])


class Steps(unittest.TestCase):
    def test_on_the_cpu_only_the_gpu_is_missing(self):
        run = Run("--device", "cpu", *only("steps:"), env=with_driver("TEST_LIBCUDA595"))
        for row in training.ROWS:
            for result in row.judge(run.evidence(row.name)):
                if result.name.endswith("count"):
                    self.assertIn(f"[('unknown', {training.STEPS}.0)]", result.detail)
                else:
                    self.assertEqual(result.status, Status.PASS, result)


class Compilers(unittest.TestCase):
    def test_the_triton_kernel_compiles_for_sm_90_as_its_job_calls_it(self):
        import triton
        from triton.backends.compiler import GPUTarget
        from workers.triton_kernel import double

        driver = mock.Mock(**{"get_current_target.return_value": GPUTarget("cuda", 90, 32)})
        driver.get_current_device.return_value = driver.get_current_stream.return_value = 0
        triton.runtime.driver.set_active(driver)
        # A warm-up does all that a launch does, up to loading the kernel.
        run = double.run
        with mock.patch.object(
            double, "run", lambda *args, warmup, **more: run(*args, warmup=True, **more)
        ):
            kernel = torch_jobs.triton("cpu").step()
        self.assertIn(".target sm_90", kernel.asm["ptx"])
        self.assertTrue(kernel.asm["cubin"].startswith(b"\x7fELF"))

    def test_the_triton_kernel_doubles_each_value_once_in_tritons_interpreter(self):
        script = """if True:
            import torch
            from workers import torch_jobs
            values = torch.arange(4096.0)
            torch.zeros = lambda *_, **__: values
            torch_jobs.triton("cpu").step()
            assert values.equal(2 * torch.arange(4096.0)), values"""
        interpreted = os.environ | {"TRITON_INTERPRET": "1"}
        subprocess.run([sys.executable, "-c", script], env=interpreted, check=True)

    def test_the_compiled_job_gives_what_it_gives_without_the_compiler(self):
        job = torch_jobs.compiled("cpu")
        with torch.compiler.set_stance("force_eager"):
            expected = job.step()
        torch.testing.assert_close(job.step(), expected)

    def test_the_cupy_kernel_compiles_for_sm_90(self):
        import cupy
        from workers import cupy_job

        with mock.patch("cupy.zeros", autospec=True):
            job = cupy_job.raw_kernel("cuda")
        self.assertIs(job.synchronize, cupy.cuda.runtime.deviceSynchronize)
        nvrtc = cupy.cuda.nvrtc
        program = nvrtc.createProgram(cupy_job.SOURCE, "kernel.cu", [], [])
        nvrtc.compileProgram(program, ["-arch=sm_90", "--no-cache"])
        self.assertIn(b".text.scale_in_place", nvrtc.getCUBIN(program))


class CudaCalls(unittest.TestCase):
    """Each torch.cuda function is replaced by a mock with its real signature. So this shows only
    that the calls are spelt right and made in the right order."""

    def replace(self, *names):
        patches = {name: mock.patch.object(torch.cuda, name, autospec=True) for name in names}
        return {name: self.enterContext(patch) for name, patch in patches.items()}

    def test_each_way_of_waiting(self):
        cuda = self.replace("_sleep", "synchronize", "Event", "current_stream")
        cuda["Event"].return_value.query.side_effect = [False, False, True]
        torch_waits.prepare("cpu")
        # On the CPU, autograd runs on the thread that calls it.
        self.assertEqual(torch_waits.prepare_backward(), threading.get_native_id())
        seen = {
            way: torch_waits.wait_behind_long_kernel(way, 0.01)["seen"] for way in torch_waits.WAYS
        }
        self.assertEqual(seen["poll"], {"queries": 3})
        self.assertLess(seen["fill_queue"]["launches_queued"], torch_waits.MORE_THAN_THE_QUEUE)
        self.assertEqual(cuda["_sleep"].call_count, 2 + len(seen))
        ways = {row.measure.args[0] for row in ROWS if row.name.startswith("wait:")}
        self.assertEqual(ways | {wait.way for wait in stacks.WAITS}, set(seen))
        cuda["current_stream"].return_value.synchronize.assert_called_once_with()

    def test_collectives_are_captured_and_then_replayed(self):
        cuda, order = self.replace("CUDAGraph", "graph"), []
        cuda["graph"].return_value.__enter__ = lambda _: order.append("begin")
        cuda["graph"].return_value.__exit__ = lambda *_: order.append("end")
        cuda["CUDAGraph"].return_value.replay.side_effect = lambda: order.append("replay")
        self.enterContext(mock.patch.dict(os.environ))
        torch_ranks.set_variables({"NCCL_HOSTID": "first"})
        self.assertEqual(os.environ["NCCL_HOSTID"], "first")
        torch_ranks.join("cpu", 0, 0, 1, f"{tempfile.mkdtemp()}/store", 0)
        self.addCleanup(torch.distributed.destroy_process_group)
        real = torch.distributed.all_reduce

        def all_reduce(*arguments, **options):
            order.append("reduce")
            return real(*arguments, **options)

        with mock.patch("torch.distributed.all_reduce", all_reduce):
            torch_ranks.capture_and_replay()
        self.assertEqual(order, ["begin", "reduce", "reduce", "end", *["replay"] * 3])

    def test_a_capture_follows_its_warm_up(self):
        cuda = self.replace(
            "Stream", "stream", "current_stream", "synchronize", "CUDAGraph", "graph"
        )
        step = mock.Mock()
        torch_jobs.captured(step, "cuda")()
        self.assertEqual(step.call_count, 4)
        cuda["graph"].assert_called_once_with(cuda["CUDAGraph"].return_value)
        cuda["CUDAGraph"].return_value.replay.assert_called_once_with()

    def test_holding_memory_and_running_out(self):
        cuda = self.replace("mem_get_info")
        cuda["mem_get_info"].return_value = (0, 0)
        self.assertEqual(torch_memory.hold(8, "cpu"), 0)
        with mock.patch("torch.empty", side_effect=torch.cuda.OutOfMemoryError("no room")):
            self.assertEqual(torch_memory.ask_for_too_much("cpu")["message"], "no room")
        with self.assertRaisesRegex(RuntimeError, "succeeded"):
            torch_memory.ask_for_too_much("meta")

    def test_the_transformer_learns(self):
        steps.prepare("transformer.training", "cpu")
        first = steps.job.step()
        steps.repeat(20)
        self.assertLess(steps.job.step(), first / 2)
