//! Against what NVIDIA wrote: its libraries, its headers and its Python clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sim::{Gpus, Outside};

use crate::rig::{FAST, LAUNCHES, ONE_GPU, Rig, await_sums, expect_fields, isolated, mount, run};

pub fn python(script: &str, library: &Path) -> Command {
    let mut command = Command::new(Outside::Python.path());
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python").join(script));
    command.env("LD_LIBRARY_PATH", library.parent().unwrap());
    command
}

/// As root the real libraries make device nodes, and on a GPU host they would find the GPUs.
pub fn hide_devices(rig: &Rig) -> Result<()> {
    let private = rig.path("dev");
    std::fs::create_dir(&private)?;
    mount(&[&"-t", &"tmpfs", &"tmpfs", &private])?;
    run(Command::new("cp").args(["-a", "/dev/null", "/dev/zero", "/dev/urandom"]).arg(&private))?;
    // A data loader's workers keep their semaphores and batches there.
    std::fs::create_dir(private.join("shm"))?;
    mount(&[&"--move", &private, &"/dev"])
}

/// Makes calls through cuda-bindings. `result` is what a launch must return.
fn check_bindings(rig: &Rig, source: &Path, result: i32, has_cuda_13: bool) -> Result<()> {
    hide_devices(rig)?;
    let library = rig.install(source, "host/usr/lib64/libcuda.so.1")?;
    let agent = rig.logging_agent(&[])?;
    let geometry = json!({ "handle": 0xf00, "grid": [7, 5, 3], "block": [64, 2, 4], "shared_bytes": 4096, "stream": 0xabc });
    let copy = |direction, bytes: u32| json!({ "direction": direction, "bytes": bytes });
    let mut expected = vec![
        ("cuLaunchKernel", geometry.clone()),
        ("cuLaunchCooperativeKernel", geometry.clone()),
        ("cuLaunchKernelEx", geometry),
        ("cuGraphLaunch", json!({ "handle": 0xe00, "stream": 1 })),
        ("cuMemcpyHtoD_v2", copy("host_to_device", 101)),
        ("cuMemcpyDtoHAsync_v2", copy("device_to_host", 102)),
        ("cuMemcpyAsync", copy("unknown", 103)),
        ("cuMemcpyPeerAsync", copy("peer", 104)),
        ("cuMemcpy2DAsync_v2", copy("host_to_device", 11 * 13)),
        ("cuMemcpy3D_v2", copy("device_to_host", 11 * 13 * 17)),
        ("cuMemcpy3DPeer", copy("peer", 11 * 13 * 17)),
    ];
    if has_cuda_13 {
        expected.push(("cuMemcpyBatchAsync_v2", json!({ "bytes": 60, "stream": 1 })));
        expected.push(("cuMemcpy3DBatchAsync_v2", json!({ "bytes": 48, "stream": 1 })));
    }

    for per_thread in ["0", "1"] {
        let mut command = python("call_driver.py", &library);
        command.env("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", per_thread);
        let report: Value =
            serde_json::from_str(&run(command.args(has_cuda_13.then_some("--batches")))?)?;
        assert_eq!(report["results"][0], result);
        let calls = rig.calls_until_exit(report["pid"].as_u64().unwrap() as u32)?;
        assert_eq!(calls.len(), expected.len());
        for (index, (call, (api, fields))) in calls.iter().zip(&expected).enumerate() {
            expect_fields(call, &json!({ "api": api, "result": report["results"][index] }))?;
            expect_fields(call, fields)?;
        }
        // Only the twin reports the per-thread stream for a call that names none.
        expect_fields(&calls[4], &json!({ "stream": if per_thread == "1" { 2 } else { 0 } }))?;
    }
    let page = agent.await_sum("gpu_process_memcpy_total", 2.0 * (expected.len() - 4) as f64)?;
    page.expect(LAUNCHES, 6.0)?;
    let errors = "gpu_workload_api_errors_total api=cuMemcpyHtoD error=CUDA_ERROR_NOT_INITIALIZED";
    page.expect(errors, (result != 0).then_some(2.0))
}

#[test]
#[ignore = "needs root, NVIDIA's files"]
fn cuda_bindings_on_the_real_libcuda_595() -> Result<()> {
    isolated(|rig| check_bindings(rig, &Outside::Libcuda595.path(), 3, true))
}

#[test]
#[ignore = "needs root, NVIDIA's files"]
fn cuda_bindings_on_the_real_libcuda_575() -> Result<()> {
    isolated(|rig| check_bindings(rig, &Outside::Libcuda575.path(), 3, false))
}

#[test]
#[ignore = "needs root, NVIDIA's files"]
fn cuda_bindings_on_the_simulated_libcuda() -> Result<()> {
    isolated(|rig| check_bindings(rig, &sim::libcuda(), 0, true))
}

#[test]
#[ignore = "needs root, NVIDIA's files"]
fn the_real_nvml_reports_that_the_driver_is_not_loaded() -> Result<()> {
    isolated(|rig| {
        hide_devices(rig)?;
        let agent =
            rig.agent(&["--probes", "off", "--nvml", Outside::Nvml.path().to_str().unwrap()])?;
        agent
            .await_sum("warpwatch_source_status source=nvml reason=driver_not_loaded", 1.0)?
            .expect("gpu_up", None)
    })
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn nvidia_ml_py_reads_the_simulated_nvml() -> Result<()> {
    let rig = Rig::new()?;
    let state = format!(
        "{ONE_GPU}\nprocess gpu=0 pid=11 memory=5000000000 utilization=60\nprocess gpu=0 pid=12"
    );
    let gpus = Gpus::new(rig.path("gpus"), &state)?;
    let report = run(python("read_nvml.py", &sim::nvml()).env(Gpus::VARIABLE, gpus.folder()))?;
    let expected = json!({
        "driver": "595.45.04", "count": 1, "uuid": "GPU-a", "name": "Simulated GPU", "minor": 3,
        "bus": "00000000:3B:00.0", "temperature": 61, "utilization": 80, "milliwatts": 250_500,
        "memory": [3000, 9000], "processes": [[11, 5_000_000_000_u64], [12, null]], "samples": [[11, 60]],
    });
    assert_eq!(serde_json::from_str::<Value>(&report)?, expected);
    Ok(())
}

/// The second library has NVIDIA's own struct layouts, so neither side can share a mistake.
#[test]
#[ignore = "needs NVIDIA's files"]
fn every_device_figure_agrees_with_nvidia_ml_py_and_with_the_layouts_in_nvml_h() -> Result<()> {
    let rig = Rig::new()?;
    let state = format!(
        "gpu uuid=GPU-a licensed=1 {}\nprocess gpu=0 pid=4194304 memory=5",
        Gpus::EVERY_FIGURE
    );
    let gpus = Gpus::new(rig.path("gpus"), &state)?;
    gpus.allow_xids()?;
    let report = run(python("read_figures.py", &sim::nvml()).env(Gpus::VARIABLE, gpus.folder()))?;
    let theirs: BTreeMap<String, f64> = serde_json::from_str(&report)?;
    let mut expected: Vec<_> = theirs.iter().map(|(series, value)| (&**series, *value)).collect();
    expected.push(("gpu_memory_unresolved_bytes", 5.0));

    let rebuilt = rig.path("rebuilt.so");
    let sources = ["", "_figures", "_processes", "_state"].map(|part| format!("nvml{part}.c"));
    let mut compiler = Command::new("cc");
    compiler.current_dir(sim::c_source()).args(sources).args(["-shared", "-fPIC", "-w"]);
    run(compiler
        .args(["-DREAL_HEADERS", "-I"])
        .arg(Outside::Headers.path())
        .arg("-o")
        .arg(&rebuilt))?;
    for library in [sim::nvml(), rebuilt] {
        let agent = rig.start(rig.command(FAST).arg("--nvml").arg(library))?;
        await_sums(&agent, &expected)?;
        gpus.raise_xid(0, 74)?;
        agent.await_sum("gpu_xid_errors_total uuid=GPU-a xid=74", 1.0)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn the_simulator_has_the_signatures_in_the_real_headers() -> Result<()> {
    let mut sources =
        std::fs::read_dir(sim::c_source())?.flatten().map(|entry| entry.path()).collect::<Vec<_>>();
    // That file is no part of the simulated driver, and needs Python's headers.
    sources.retain(|path| {
        path.extension() == Some("c".as_ref()) && !path.ends_with("python_offsets.c")
    });
    let flags = [
        "-fsyntax-only",
        "-Werror",
        "-Wno-deprecated-declarations",
        "-D_GNU_SOURCE",
        "-DREAL_HEADERS",
        "-I",
    ];
    run(Command::new("cc").args(flags).arg(Outside::Headers.path()).args(sources)).map(drop)
}
