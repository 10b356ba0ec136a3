"""With this folder on PYTHONPATH, the GPU check runs as it is shipped, but its workers that need a
framework and a GPU are replaced by ones that make like calls on the simulated driver."""

import sys
import types
from importlib.machinery import ModuleSpec

import simulated_ranks
import simulated_training
import simulated_workers

for package in ("torch", "triton", "jax", "cupy"):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__spec__ = ModuleSpec(package, None)
for module in simulated_workers.REPLACED:
    sys.modules[f"workers.{module}"] = simulated_workers
sys.modules["workers.torch_ranks"] = simulated_ranks
sys.modules["workers.torch_training"] = simulated_training
simulated_ranks.load_nccl_in_the_fork_server()
simulated_workers.fault_on_unmapped_address()
simulated_workers.sleep_in_host_functions()
simulated_workers.take_time_to_initialise()
