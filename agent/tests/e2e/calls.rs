//! Every traced call, with its arguments, result and duration.

use anyhow::Result;
use serde_json::json;
use sim::Caller;

use crate::rig::{LAUNCHES, Rig, expect_fields, isolated};

/// A `CUlaunchConfig` with grid 7×5×3, block 64×2×4, 4096 shared bytes and stream 0xabc.
const CONFIG: &str = "[0x500000007,0x4000000003,0x400000002,4096,0xabc]";

fn words(length: usize, fields: &[(usize, u64)]) -> String {
    let mut words = vec![0; length];
    fields.iter().for_each(|(offset, value)| words[offset / 8] = *value);
    format!("{words:?}").replace(' ', "")
}

/// The caller leaves junk above each 32-bit argument, as the calling convention allows.
fn check_launch_arguments(rig: &Rig, library: &std::path::Path, links: &str) -> Result<()> {
    let library = rig.install(library, "host/usr/lib64/libcuda.so.1")?;
    let _agent = rig.logging_agent(&["--links", links, "--results", "all"])?;
    let mut caller = Caller::with_library(&library)?;
    let junk = 0xdead_u64 << 32;
    let geometry = [7, 5, 3, 64, 2, 4, 4096].map(|value| (junk + value).to_string()).join(" ");
    for twin in ["", "_ptsz"] {
        caller.call(1, &format!("cuLaunchKernel{twin} 0xf00 {geometry} 0xabc"))?;
        caller.call(1, &format!("cuLaunchCooperativeKernel{twin} 0xf00 {geometry} 0xabc"))?;
        caller.call(1, &format!("cuLaunchKernelEx{twin} {CONFIG} 0xf00"))?;
    }
    let pid = caller.pid();
    caller.finish()?;

    let calls = rig.calls_until_exit(pid)?;
    assert_eq!(calls.len(), 6);
    let expected = json!({
        "tid": pid, "handle": 0xf00, "grid": [7, 5, 3], "block": [64, 2, 4], "shared_bytes": 4096,
        "stream": 0xabc, "result": 0,
    });
    calls.iter().try_for_each(|call| expect_fields(call, &expected))
}

#[test]
#[ignore = "needs root"]
fn launch_arguments_are_exact() -> Result<()> {
    isolated(|rig| check_launch_arguments(rig, &sim::libcuda(), "auto"))
}

#[test]
#[ignore = "needs root"]
fn launch_arguments_are_exact_after_a_push_prologue() -> Result<()> {
    isolated(|rig| check_launch_arguments(rig, &sim::libcuda_with_push_prologue(), "auto"))
}

#[test]
#[ignore = "needs root"]
fn launch_arguments_are_exact_with_classic_links() -> Result<()> {
    isolated(|rig| check_launch_arguments(rig, &sim::small_libcuda(), "classic"))
}

#[test]
#[ignore = "needs root"]
fn launches_through_entry_points_count_once_even_if_two_names_share_an_address() -> Result<()> {
    isolated(|rig| {
        let library =
            rig.install(&sim::libcuda_with_shared_address(), "host/usr/lib64/libcuda.so.1")?;
        let mut caller = Caller::spawn(&mut std::process::Command::new(sim::caller()))?;
        let agent = rig.agent(&[])?;
        caller.open(&library)?;
        for flags in [0, 2] {
            caller.call(10, &format!("cuLaunchKernel/{flags} 0xf00 1 1 1 1 1 1"))?;
            caller.call(10, &format!("cuLaunchCooperativeKernel/{flags} 0xf00 1 1 1 1 1 1"))?;
            caller.call(10, &format!("cuLaunchKernelEx/{flags} {CONFIG} 0xf00"))?;
            caller.call(2, &format!("cuGraphLaunch/{flags} 0xe00 0"))?;
        }
        let page = agent.await_sum("gpu_process_graph_launches_total", 4.0)?;
        page.expect(LAUNCHES, 60.0)?;
        let mut values = page.samples.iter().flat_map(|sample| sample.labels.values());
        assert!(
            !values.any(|value| value.contains("0x") || value == "3840"),
            "an address is a label"
        );
        Ok(())
    })
}

/// A call with its arguments, its direction, its bytes, and whether stream 9 is among them.
fn copies() -> Vec<(String, &'static str, u64, bool)> {
    let mut copies = Vec::new();
    let flat = words(16, &[(16, 1), (72, 3), (112, 10), (120, 7)]);
    let solid = words(25, &[(32, 2), (120, 1), (176, 10), (184, 7), (192, 3)]);
    for (name, version, arguments, direction, bytes) in [
        ("cuMemcpy", "", "1 2 70", "unknown", 70),
        ("cuMemcpyHtoD", "_v2", "1 2 0x100000001", "host_to_device", 0x1_0000_0001),
        ("cuMemcpyDtoH", "_v2", "1 2 71", "device_to_host", 71),
        ("cuMemcpyDtoD", "_v2", "1 2 72", "device_to_device", 72),
        ("cuMemcpyHtoA", "_v2", "1 2 3 73", "host_to_device", 73),
        ("cuMemcpyAtoH", "_v2", "1 2 3 74", "device_to_host", 74),
        ("cuMemcpyPeer", "", "1 2 3 4 75", "peer", 75),
        ("cuMemcpy2D", "_v2", &flat, "host_to_device", 70),
        ("cuMemcpy3D", "_v2", &solid, "device_to_host", 210),
        ("cuMemcpy3DPeer", "", &solid, "peer", 210),
    ] {
        copies.push((format!("{name}{version} {arguments}"), direction, bytes, false));
        copies.push((format!("{name}Async{version} {arguments} 9"), direction, bytes, true));
    }
    let on_host = words(16, &[(16, 1), (72, 1), (112, 5), (120, 5)]);
    let sizes = format!("{:?}", (1..=100).collect::<Vec<_>>()).replace(' ', "");
    let operation = [(0, 1), (40, 1), (80, 2), (88, 3), (96, 4)];
    let second = operation.map(|(offset, value)| (offset + 112, value));
    let operations = words(28, &[operation, second].concat());
    copies.extend([
        ("cuMemcpyDtoA_v2 1 2 3 76".to_owned(), "device_to_device", 76, false),
        ("cuMemcpyAtoD_v2 1 2 3 77".to_owned(), "device_to_device", 77, false),
        ("cuMemcpyAtoA_v2 1 2 3 4 78".to_owned(), "device_to_device", 78, false),
        (format!("cuMemcpy2DUnaligned_v2 {on_host}"), "host_to_host", 25, false),
        ("cuMemcpyWithAttributesAsync 1 2 79 0 9".to_owned(), "unknown", 79, true),
        (format!("cuMemcpyBatchAsync 0 0 {sizes} 100 0 0 0 0 9"), "unknown", 5050, true),
        (format!("cuMemcpyBatchAsync_v2 0 0 {sizes} 16 0 0 0 9"), "unknown", 136, true),
        (format!("cuMemcpy3DBatchAsync 2 {operations} 0 0 9"), "unknown", 48, true),
        (format!("cuMemcpy3DBatchAsync_v2 2 {operations} 0 9"), "unknown", 48, true),
        (format!("cuMemcpy3DWithAttributesAsync {operations} 0 9"), "unknown", 24, true),
    ]);
    copies
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn every_copy_has_its_bytes_and_direction() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.logging_agent(&[])?;
        let mut caller = Caller::with_library(&library)?;
        let mut expected = Vec::new();
        for (call, direction, bytes, has_stream) in copies() {
            let (api, arguments) = call.split_once(' ').unwrap();
            let twin = if has_stream { ("_ptsz", 9) } else { ("_ptds", 2) };
            for (suffix, stream) in [("", if has_stream { 9 } else { 0 }), twin] {
                caller.call(1, &format!("{api}{suffix} {arguments}"))?;
                expected.push(
                    json!({ "api": api, "direction": direction, "bytes": bytes, "stream": stream }),
                );
            }
        }
        let pid = caller.pid();
        caller.finish()?;
        let calls = rig.calls_until_exit(pid)?;
        assert_eq!(calls.len(), expected.len());
        calls
            .iter()
            .zip(&expected)
            .try_for_each(|(call, expected)| expect_fields(call, expected))?;

        let page = agent.await_sum("gpu_process_memcpy_total", expected.len() as f64)?;
        page.expect("gpu_process_memcpy_total direction=peer", 8.0)?;
        page.expect("gpu_workload_memcpy_bytes_total direction=peer", 4.0 * (75.0 + 210.0))
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_call_with_unreadable_arguments_is_counted_and_so_is_the_gap() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        let mut caller = Caller::with_library(&library)?;
        caller.call(1, "cuLaunchKernelEx 0 0xf00")?;
        caller.call(1, "cuMemcpy2D_v2 0xffffffffffffffff")?;
        caller.call(1, "cuMemcpyBatchAsync_v2 0 0 [1,2] 0xffffffffffffffff")?;
        let page = agent.await_sum("gpu_process_memcpy_total", 2.0)?;
        page.expect(LAUNCHES, 1.0)?;
        page.expect("warpwatch_events_incomplete_total reason=arguments_unreadable", 3.0)?;
        page.expect("gpu_process_memcpy_bytes_total", 0.0)
    })
}

#[test]
#[ignore = "needs root"]
fn results_and_durations_are_seen_only_with_return_probes() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let (all, off) = (rig.agent(&["--results", "all"])?, rig.agent(&["--results", "off"])?);
        let mut caller = Caller::with_library(&library)?;
        caller.call_failing(2, "cuMemcpyHtoDAsync_v2_ptsz 1 2 1000 0")?;
        caller.call(1, "cuMemcpyHtoDAsync_v2 1 2 1 0")?;
        caller.call(1, "simDelayNextCall 30000000")?;
        caller.launch(1)?;

        let page = all.await_sum(LAUNCHES, 1.0)?;
        page.expect(
            "gpu_process_api_errors_total api=cuMemcpyHtoDAsync error=CUDA_ERROR_OUT_OF_MEMORY",
            1.0,
        )?;
        page.expect("gpu_process_memcpy_total", 2.0)?;
        page.expect("gpu_process_memcpy_bytes_total", 1.0)?;
        assert!(page.sum("gpu_workload_call_duration_seconds_sum operation=launch") >= Some(0.03));

        let page = off.await_sum(LAUNCHES, 1.0)?;
        page.expect("gpu_process_api_errors_total", None)?;
        page.expect("gpu_process_memcpy_bytes_total", 1001.0)?;
        page.expect("gpu_workload_call_duration_seconds_count", None)
    })
}
