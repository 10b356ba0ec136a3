//! Files that others wrote, which `cargo xtask test` downloads and names in variables.

use std::path::PathBuf;

#[derive(Clone, Copy, Debug)]
pub enum Outside {
    Libcuda595,
    Libcuda575,
    Nvml,
    Nvrtc,
    NvJitLink,
    Nccl,
    /// The folder with cuda.h, nvml.h, nvrtc.h and nvJitLink.h.
    Headers,
    /// A Python that has cuda-bindings and nvidia-ml-py.
    Python,
    /// The folder with prometheus, promtool and prometheus-node-exporter.
    Prometheus,
    /// An OTLP receiver.
    Rotel,
    /// The folder that pip has installed this project's Python package in.
    PythonPackage,
    /// A Python that has PyTorch.
    PyTorch,
    /// The folder with torch-alexnet.json.gz and torch-triton.json.gz.
    TorchTraces,
    /// The folder with Perfetto's trace processor, as WebAssembly.
    Perfetto,
    /// The folder that has playwright-core in its node_modules.
    Playwright,
    /// The folder that [`crate::Guest`] needs.
    Guest,
    /// A folder for each other kernel that a guest can boot, named after its version.
    Kernels,
    /// An optimised agent, which starts several times as fast in a guest.
    ReleaseAgent,
}

impl Outside {
    pub fn variable(self) -> String {
        format!("TEST_{self:?}").to_uppercase()
    }

    pub fn path(self) -> PathBuf {
        let variable = self.variable();
        match std::env::var_os(&variable) {
            Some(path) => path.into(),
            None => panic!("{variable} is not set: run this test through cargo xtask test"),
        }
    }
}
