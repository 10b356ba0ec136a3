//! The driver's ioctls.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use sim::{Agent, Caller, Outside};

use crate::gpus::four_gpus;
use crate::nvidia::hide_devices;
use crate::rig::{LAUNCHES, Rig, await_sums, in_guest, isolated, mount, run, uuid};

const IOCTLS: &str = "gpu_process_ioctls_total";
const TRACEPOINTS: &str = "warpwatch_probes_info ioctls=tracepoint";
const CONTROL_NODE: (u32, u32) = (195, 255);
/// `NV_ESC_RM_CONTROL`. A request is 0xc, three digits of size, 0x46, and the command.
const CONTROL: &str = "0xc020462a";

/// An agent sees the ioctls of the whole host, so it would count those of a test beside its own.
fn in_turn(test: impl FnOnce(&Rig) -> Result<()>) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = warpwatch_runtime::sys::lock(&TURN);
    isolated(test)
}

fn open_node(
    rig: &Rig,
    caller: &mut Caller,
    (major, minor): (u32, u32),
    flags: i32,
) -> Result<String> {
    let path = rig.path(&format!("node-{major}-{minor}"));
    if !path.exists() {
        mknodat(CWD, &path, FileType::CharacterDevice, Mode::RWXU, makedev(major, minor))?;
    }
    let descriptor = caller.ask(&format!("call 1 open \"{} {flags}", path.display()))?;
    assert_ne!(descriptor, "-1");
    Ok(descriptor)
}

#[test]
#[ignore = "needs root"]
fn the_descriptor_decides_what_is_counted_and_on_which_gpu() -> Result<()> {
    in_turn(|rig| {
        let _gpus = four_gpus(rig)?;
        let (agent, mut caller) = rig.traced_caller(&["--ioctls", "tracepoint"])?;
        agent.await_sum("gpu_up", 4.0)?;
        // Two descriptors that are not open, /dev/null, and the modeset node.
        let mut others = vec!["999".to_owned(), "-1".to_owned()];
        for node in [(1, 3), (195, 254)] {
            others.push(open_node(rig, &mut caller, node, libc::O_PATH)?);
        }
        for descriptor in others {
            caller.ask(&format!("call 100 ioctl {descriptor} {CONTROL} [0]"))?;
        }
        for (node, request, times) in [(CONTROL_NODE, CONTROL, 3), ((195, 0), "0xc00446c9", 2)] {
            let descriptor = open_node(rig, &mut caller, node, libc::O_PATH)?;
            assert_eq!(
                caller.ask(&format!("call {times} ioctl {descriptor} {request} [0]"))?,
                "-1"
            );
        }
        let page = await_sums(
            &agent,
            &[
                (IOCTLS, 5.0),
                (&format!("{IOCTLS} uuid={}", uuid(2)), 2.0),
                ("gpu_workload_ioctl_errors_total command=NV_ESC_RM_CONTROL", 3.0),
                ("gpu_workload_ioctl_errors_total command=NV_ESC_REGISTER_FD", 2.0),
            ],
        )?;
        // Its libcuda may be one that is not traced.
        page.expect(LAUNCHES, None)
    })
}

#[test]
#[ignore = "needs root, NVIDIA's files"]
fn the_ioctl_that_nvidias_libcuda_makes_without_a_gpu_is_not_counted() -> Result<()> {
    in_turn(|rig| {
        hide_devices(rig)?;
        let library = rig.install(&Outside::Libcuda595.path(), "host/usr/lib64/libcuda.so.1")?;
        let agent = rig.agent(&["--ioctls", "tracepoint"])?;
        let mut caller = Caller::with_library(&library)?;
        caller.ask("call 1 cuInit 0")?;
        agent.await_sum("gpu_process_api_errors_total api=cuInit", 1.0)?.expect(IOCTLS, None)
    })
}

#[test]
#[ignore = "needs root"]
fn without_kprobes_tracepoints_are_attached_only_while_there_is_gpu_work() -> Result<()> {
    in_turn(|rig| {
        let sources = Path::new("/sys/bus/event_source/devices");
        let uprobes = sources.join("uprobe").canonicalize()?;
        mount(&[&"-t", &"tmpfs", &"tmpfs", &sources])?;
        std::os::unix::fs::symlink(uprobes, sources.join("uprobe"))?;
        let kprobes_only = rig.agent(&["--ioctls", "kprobe"])?;
        kprobes_only.await_sum("warpwatch_source_status source=ioctls reason=no_kprobes", 1.0)?;
        drop(kprobes_only);

        let (agent, mut caller) = rig.traced_caller(&[])?;
        agent.await_sum("warpwatch_source_up source=ioctls", 1.0)?.expect(TRACEPOINTS, None)?;
        caller.call(1, "cuInit 0")?;
        agent.await_sum(TRACEPOINTS, 1.0)?;
        let control = open_node(rig, &mut caller, CONTROL_NODE, libc::O_PATH)?;
        caller.ask(&format!("call 1 ioctl {control} {CONTROL} [0]"))?;
        drop(caller);
        agent.await_sum(TRACEPOINTS, None)?.expect(IOCTLS, 1.0)
    })
}

fn load_driver() -> Result<()> {
    // In this order, both are there once the agent has found the main one.
    ["/nvidia_uvm.ko", "/nvidia.ko"]
        .iter()
        .try_for_each(|module| run(Command::new("insmod").arg(module)).map(drop))
}

/// The stand-in reports the first word of a call's struct as its status. This is round `round`.
fn check_stand_in(rig: &Rig, agent: &Agent, round: f64) -> Result<()> {
    let mut caller = Caller::with_library(&rig.path("host/usr/lib64/libcuda.so.1"))?;
    let devices = std::fs::read_to_string("/proc/devices")?;
    let major = devices.lines().find_map(|line| line.trim().strip_suffix(" nvidia-uvm")).unwrap();
    let [control, uvm, other] = [CONTROL_NODE, (major.parse()?, 0), (1, 3)]
        .map(|node| open_node(rig, &mut caller, node, libc::O_RDWR).unwrap());
    let wrapped = caller.get("posix_memalign out 64 64")?;
    caller.ask(&format!("call 1 memset {wrapped} 0x51 4"))?;
    for (descriptor, request, argument, returns) in [
        (&control, CONTROL, "[0]", "0"),
        (&control, CONTROL, "[0x56]", "0"),
        (&control, "0xc030462b", "[0,0,0,0x5100000000]", "0"),
        (&control, "0xc020462b", "[0x51]", "0"),
        (&control, "0xc01046d3", &format!("[0x300000002b,{wrapped}]"), "0"),
        (&control, "0xc0104629", "[0]", "0"),
        (&control, "0xc0084629", "[0]", "-1"),
        (&uvm, "51", "[0]", "0"),
        (&uvm, "51", "[0x1f]", "0"),
        (&uvm, "4000", "[0]", "-1"),
        (&other, CONTROL, "[0]", "-1"),
    ] {
        assert_eq!(
            caller.ask(&format!("call 1 ioctl {descriptor} {request} {argument}"))?,
            returns
        );
    }
    let page = agent.await_sum(&format!("{IOCTLS} pid={}", caller.pid()), 10.0)?;
    for (command, calls, errors) in [
        ("NV_ESC_RM_CONTROL", 2.0, 1.0),
        ("NV_ESC_RM_ALLOC", 3.0, 2.0),
        ("NV_ESC_RM_FREE", 2.0, 1.0),
        ("UVM_MIGRATE", 2.0, 1.0),
        ("other", 1.0, 1.0),
    ] {
        page.expect(&format!("gpu_workload_ioctls_total command={command}"), round * calls)?;
        page.expect(&format!("gpu_workload_ioctl_errors_total command={command}"), round * errors)?;
    }
    assert!(page.sum("gpu_process_ioctl_seconds_total") >= Some(round * 0.04));
    page.expect(IOCTLS, round * 10.0)
}

/// The simulated NVML makes an ioctl in every poll, as the real one does.
#[test]
#[ignore = "needs root, a guest with the stand-in driver"]
fn in_a_guest_kprobes_follow_the_driver_and_tracepoints_agree_with_them() -> Result<()> {
    in_guest(|rig| {
        mknodat(
            CWD,
            rig.path("nvidiactl"),
            FileType::CharacterDevice,
            Mode::RWXU,
            makedev(195, 255),
        )?;
        let gpus =
            rig.gpus(&format!("driver node={}\ngpu uuid=GPU-a", rig.path("nvidiactl").display()))?;
        gpus.start_counting_calls()?;
        let (agent, mut caller) = rig.traced_caller(&["--device-interval", "500ms"])?;
        let waiting = "warpwatch_source_status source=ioctls reason=driver_not_loaded";
        for round in [1.0, 2.0] {
            caller.launch(1)?;
            await_sums(&agent, &[(waiting, 1.0), (LAUNCHES, round), ("gpu_up", 1.0)])?;
            load_driver()?;
            agent.await_sum("warpwatch_probes_info ioctls=kprobe", 1.0)?;
            let polls = gpus.calls_to("ioctl")?;
            sim::eventually(|| {
                anyhow::ensure!(gpus.calls_to("ioctl")? > polls + 3, "NVML makes no ioctls");
                Ok(())
            })?;
            check_stand_in(rig, &agent, round)?;
            sim::eventually(|| run(Command::new("rmmod").arg("nvidia_uvm")))?;
            sim::eventually(|| run(Command::new("rmmod").arg("nvidia")))?;
        }
        // To a second agent, the first one's poller would be a tenant.
        gpus.set("gpu uuid=GPU-a")?;
        load_driver()?;
        let library = rig.libcuda("unused.so")?;
        let fallback =
            rig.agent(&["--ioctls", "tracepoint", "--libcuda", library.to_str().unwrap()])?;
        fallback.await_sum(TRACEPOINTS, 1.0)?;
        check_stand_in(rig, &fallback, 1.0)
    })
}
