//! Compiles the simulator's C into OUT_DIR.

use std::path::Path;
use std::process::Command;

const LIBRARY: &str = "-shared -fPIC -fvisibility=hidden";
const DRIVER: &str = "c/cuda_core.c c/cuda_contexts.c c/cuda_memory.c c/cuda_modules.c \
                      c/cuda_work.c -Wl,-soname,libcuda.so.1 -ldl -pthread";
const FEW_CALLS: &str = "-Wl,--version-script=c/few_calls.map";
const SHIM: &str = "-shared -fPIC c/shim.c -ldl";
const EVERY_FRAME: &str = "-fno-optimize-sibling-calls -rdynamic -ldl";
const WITHOUT_RBP: &str = if cfg!(target_arch = "x86_64") { "-ffixed-rbp" } else { "-ffixed-x29" };
const NVML: &str = "c/nvml.c c/nvml_figures.c c/nvml_processes.c c/nvml_state.c";
/// The options make each collective start with a push, as NCCL's do.
const NCCL: &str = "c/nccl_communicators.c c/nccl_operations.c c/nccl_ranks.c -l:libcuda.so.1 \
                    -pthread -Wl,-rpath,$ORIGIN -fno-omit-frame-pointer -fno-schedule-insns2 \
                    -fcf-protection=none";
/// The options make each function that needs a frame start with a push.
const TORCH: &str = "c/torch.c -fno-omit-frame-pointer -fno-schedule-insns2 -fcf-protection=none";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=c");
    let out = std::env::var("OUT_DIR")?;
    for (output, arguments) in [
        ("libcuda.so.1", format!("{LIBRARY} {DRIVER}")),
        ("push/libcuda.so.1", format!("{LIBRARY} {DRIVER} -DPUSH_PROLOGUE")),
        ("tail/libcuda.so.1", format!("{LIBRARY} {DRIVER} -DTAIL_JUMPS")),
        ("few/libcuda.so.1", format!("{LIBRARY} {DRIVER} {FEW_CALLS}")),
        ("few-push/libcuda.so.1", format!("{LIBRARY} {DRIVER} {FEW_CALLS} -DPUSH_PROLOGUE")),
        ("few-tail/libcuda.so.1", format!("{LIBRARY} {DRIVER} {FEW_CALLS} -DTAIL_JUMPS")),
        // As a linker leaves it that folds equal functions.
        (
            "folded/libcuda.so.1",
            format!("{LIBRARY} {DRIVER} -Wl,--defsym=cuLaunchKernel_ptsz=cuLaunchKernel"),
        ),
        ("libnvidia-ml.so.1", format!("{LIBRARY} {NVML}")),
        ("old/libnvidia-ml.so.1", format!("{LIBRARY} {NVML} -DOLD_DRIVER")),
        ("libcollective.so.1", "-shared -fPIC c/collective.c -l:libcuda.so.1".to_owned()),
        ("libnccl.so.2", format!("{LIBRARY} {NCCL}")),
        ("2.20/libnccl.so.2", format!("{LIBRARY} {NCCL} -DNCCL_VERSION=22005")),
        ("unknown/libnccl.so.2", format!("{LIBRARY} {NCCL} -DUNKNOWN_LAYOUT")),
        ("libframework.so", format!("{LIBRARY} {NCCL} c/collective.c -s")),
        ("hidden/libframework.so", format!("{LIBRARY} {NCCL} -DHIDDEN_NCCL")),
        ("caller-with-nccl", format!("c/caller.c c/load.c {NCCL} -DHIDDEN_NCCL -rdynamic -ldl")),
        ("libtorch_cpu.so", format!("{LIBRARY} {TORCH}")),
        ("old/libtorch_cpu.so", format!("{LIBRARY} {TORCH} -DOLD_STRINGS")),
        ("inlined/libtorch_cpu.so", format!("{LIBRARY} {TORCH} -DINLINED")),
        ("stripped/libtorch_cpu.so", format!("{LIBRARY} {TORCH} -s")),
        ("shims/next.so", format!("{SHIM} -Wl,--no-as-needed -l:libcuda.so.1")),
        ("shims/opens.so", format!("{SHIM} -DOPENS")),
        ("shims/links.so", format!("{SHIM} -DLINKS -l:libcuda.so.1")),
        ("caller", "c/caller.c c/load.c -s -ldl -pthread".to_owned()),
        ("parked", format!("c/parked.c {EVERY_FRAME} -fno-omit-frame-pointer -pthread")),
        ("stepper", format!("c/stepper.c {EVERY_FRAME} -fomit-frame-pointer {WITHOUT_RBP}")),
        ("empty_probe", "c/empty_probe.c".to_owned()),
        ("jobs", "c/jobs.c -l:libcuda.so.1 -pthread".to_owned()),
    ] {
        let output = Path::new(&out).join(output);
        std::fs::create_dir_all(output.parent().ok_or("no folder")?)?;
        let status = Command::new(std::env::var_os("CC").unwrap_or_else(|| "cc".into()))
            .args(["-O2", "-Wall", "-D_GNU_SOURCE", "-L", &out, "-o"])
            .arg(&output)
            .args(arguments.split(' '))
            .status()?;
        if !status.success() {
            return Err(format!("cannot compile {}", output.display()).into());
        }
    }
    Ok(())
}
