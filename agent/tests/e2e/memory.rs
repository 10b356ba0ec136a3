//! Allocations, frees, memsets, and what the allocations say about copies.

use anyhow::Result;
use sim::Caller;

use crate::rig::{ATTACHED, await_at_least, await_sums, isolated, uuid};

const LIVE: &str = "gpu_process_allocated_bytes";
const DEVICE: &str = "gpu_process_allocated_bytes kind=device";
const PINNED: &str = "gpu_process_allocated_bytes kind=pinned_host";
const PARTIAL: &str = "gpu_process_allocations_partial";
const GIB: u64 = 1 << 30;

/// `CUmemAllocationProp` or `CUmemPoolProps`, for pinned memory at a location.
fn properties(location_type: u64, id: u64) -> String {
    format!("[1,{}]", id << 32 | location_type)
}

#[test]
#[ignore = "needs root"]
fn every_kind_of_allocation_is_booked_and_only_if_it_succeeds() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--results", "off"])?;
        caller.use_device(0)?;
        let pool = caller.get(&format!("cuMemPoolCreate out {}", properties(1, 0)))?;
        let mut frees = vec!["cuMemHostUnregister 0x7000".to_owned()];
        caller.call(1, "cuMemHostRegister_v2 0x7000 4")?;
        for (allocate, free) in [
            ("cuMemAlloc_v2 out 1", "cuMemFree_v2"),
            ("cuMemAllocPitch_v2 out out 500 10 4", "cuMemFree_v2"),
            ("cuMemAllocAsync_ptsz out 10", "cuMemFreeAsync_ptsz"),
            (&format!("cuMemAllocFromPoolAsync out 100 {pool}"), "cuMemFreeAsync"),
            ("cuMemAllocManaged out 7", "cuMemFree_v2"),
            ("cuMemAllocHost_v2 out 20", "cuMemFreeHost"),
            ("cuMemHostAlloc out 300", "cuMemFreeHost"),
        ] {
            frees.push(format!("{free} {}", caller.get(allocate)?));
        }
        caller.call_failing(2, "cuMemAlloc_v2 [0x9000] 5000")?;
        caller.call_failing(1, &frees[1])?;
        caller.call(2, "cuMemsetD8_v2 1 0 10")?;
        caller.call(1, "cuMemsetD2D32Async_ptsz 1 8 0 2 2")?;
        await_sums(
            &agent,
            &[
                (DEVICE, 5231.0),
                ("gpu_process_allocated_bytes kind=managed", 7.0),
                (PINNED, 324.0),
                (PARTIAL, 0.0),
                ("gpu_process_allocations_total kind=device", 5.0),
                ("gpu_workload_allocation_failures_total", 1.0),
                ("gpu_process_api_errors_total api=cuMemAlloc error=CUDA_ERROR_OUT_OF_MEMORY", 1.0),
                ("gpu_process_memset_total", 3.0),
            ],
        )?;

        frees.iter().try_for_each(|free| caller.call(1, free).map(drop))?;
        await_sums(
            &agent,
            &[
                (LIVE, 0.0),
                ("gpu_process_allocated_peak_bytes kind=device", 5231.0),
                ("gpu_process_frees_total", 9.0),
            ],
        )
        .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn virtual_memory_counts_where_it_is_until_it_is_released_and_unmapped() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&[])?;
        caller.call(1, "cuDeviceGetUuid_v2 [0] 1")?;
        let range = caller.get(&format!("cuMemAddressReserve out {}", 64 * GIB))?;
        // The thread has no context yet.
        let on_device = caller.get(&format!("cuMemCreate out {} {}", 2 * GIB, properties(1, 1)))?;
        caller.get(&format!("cuMemCreate out {GIB} {}", properties(3, 0)))?;
        caller.use_device(1)?;
        caller.get(&format!("cuMemAllocAsync out {GIB} 0"))?;
        let on_second = format!("{DEVICE} uuid={}", uuid(1));
        await_sums(&agent, &[(&on_second, (3 * GIB) as f64), (LIVE, (4 * GIB) as f64)])?;

        caller.call(1, &format!("cuMemMap {range} {} 0 {on_device}", 2 * GIB))?;
        caller.call(1, &format!("cuMemRelease {on_device}"))?;
        await_sums(&agent, &[("gpu_process_frees_total", 1.0), (DEVICE, (3 * GIB) as f64)])?;
        caller.call(1, &format!("cuMemUnmap {range} {}", 64 * GIB))?;
        await_sums(&agent, &[(DEVICE, GIB as f64), (PINNED, GIB as f64)]).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn the_end_of_a_context_or_of_the_process_releases_what_was_left() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&[])?;
        caller.use_device(0)?;
        caller.use_device(0)?;
        caller.get("cuMemAlloc_v2 out 1")?;
        let own = caller.get("cuCtxCreate_v2 out 0 0")?;
        caller.get("cuMemAlloc_v2 out 10")?;
        caller.call(1, &format!("cuCtxDestroy_v2 {own}"))?;
        caller.call(1, "cuDevicePrimaryCtxRelease_v2 0")?;
        caller.get("cuMemAlloc_v2 out 100")?;
        agent.await_sum(LIVE, 101.0)?;
        caller.call(1, "cuDevicePrimaryCtxRelease_v2 0")?;
        agent.await_sum(LIVE, 0.0)?;

        caller.use_device(0)?;
        caller.get("cuMemAlloc_v2 out 1000")?;
        agent.await_sum(LIVE, 1000.0)?;
        drop(caller);
        agent.await_sum(LIVE, None)?.expect("gpu_process_allocations_total", 4.0)
    })
}

#[test]
#[ignore = "needs root"]
fn the_allocations_of_a_process_that_the_agent_joined_late_are_partial() -> Result<()> {
    isolated(|rig| {
        let mut caller = Caller::with_library(&rig.host_libcuda()?)?;
        let unseen = caller.get("cuMemAlloc_v2 out 500")?;
        let agent = rig.agent(&[])?;
        let seen = caller.get("cuMemAlloc_v2 out 20")?;
        caller.call(1, &format!("cuMemcpy {seen} {unseen} 20"))?;
        caller.call(1, &format!("cuMemFree_v2 {unseen}"))?;
        await_sums(
            &agent,
            &[
                ("gpu_process_frees_total", 1.0),
                (LIVE, 20.0),
                (PARTIAL, 1.0),
                ("gpu_process_memcpy_total direction=unknown", 1.0),
            ],
        )
        .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn copies_get_a_direction_a_size_and_a_bandwidth() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--results", "off"])?;
        caller.use_device(1)?;
        let remote = caller.get("cuMemAlloc_v2 out 4096")?;
        caller.use_device(0)?;
        let device = caller.get("cuMemAlloc_v2 out 4096")?;
        let pinned = caller.get("cuMemHostAlloc out 4096")?;
        let managed = caller.get("cuMemAllocManaged out 4096")?;
        let (inside, pageable) = (device + 4095, 0x5000);
        for (to, from, bytes) in [
            (inside, pageable, 1),
            (pinned, device, 2),
            (device, inside, 4),
            (pinned, pageable, 8),
            (remote, device, 16),
            (managed, device, 32),
        ] {
            caller.call(1, &format!("cuMemcpyAsync {to} {from} {bytes}"))?;
        }
        caller.call(1, "simDelayNextCall 20000000")?;
        caller.call(1, &format!("cuMemcpy {pageable} {device} 4000"))?;
        let page = await_sums(
            &agent,
            &[
                ("gpu_process_memcpy_bytes_total direction=host_to_device", 1.0),
                ("gpu_process_memcpy_bytes_total direction=device_to_host", 4002.0),
                ("gpu_process_memcpy_bytes_total direction=device_to_device", 4.0),
                ("gpu_process_memcpy_bytes_total direction=host_to_host", 8.0),
                ("gpu_process_memcpy_bytes_total direction=peer", 16.0),
                ("gpu_process_memcpy_bytes_total direction=unknown", 32.0),
                ("gpu_workload_memcpy_size_bytes_bucket le=1024", 6.0),
                ("gpu_workload_memcpy_size_bytes_bucket le=65536", 7.0),
                ("gpu_process_sync_memcpy_bytes_total", 4000.0),
            ],
        )?;
        assert!(page.sum("gpu_process_sync_memcpy_seconds_total") >= Some(0.02));
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_library_that_is_found_late_or_loses_its_probes_leaves_no_false_figures() -> Result<()> {
    isolated(|rig| {
        let (agent, library) = (rig.agent(&[])?, rig.libcuda("own/libcuda.so.1")?);
        let mut caller = Caller::with_library(&library)?;
        agent.await_sum(ATTACHED, 1.0)?;
        caller.get("cuMemAlloc_v2 out 20")?;
        await_sums(&agent, &[(LIVE, 20.0), (PARTIAL, 1.0)])?;

        caller.call(1, "simDelayNextCall 600000000000")?;
        caller.tell("call 1 cuCtxSynchronize")?;
        await_at_least(&agent, "gpu_process_blocked_seconds", 0.01)?;
        drop(std::fs::File::options().write(true).open(&library)?);
        agent.await_sum("gpu_process_blocked_seconds", None)?.expect(LIVE, 0.0)
    })
}
