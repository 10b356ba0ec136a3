//! The probes on NVIDIA's own builds of NCCL. Without a GPU it makes no communicator, so the tests
//! make one up, at the offsets that gdb reads from the library's debug information.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sim::{Caller, Outside};

use crate::rig::{Rig, await_log, isolated, run};

const HASH: u64 = 0xabcd_ef01_2345_6789;
/// NCCL keeps the start of the unique id in `magic`.
const UNIQUE_ID: u64 = 0x1122_3344_5566_7788;
const START_MAGIC: u64 = 0x0280_0280_0280_0280;
const STREAM: u64 = 0x5000;
const INTERNAL_ERROR: u32 = 3;
const FIELDS: [&str; 9] = [
    "startMagic",
    "endMagic",
    "magic",
    "commHash",
    "rank",
    "nRanks",
    "cudaDev",
    "abortFlag",
    "asyncResult",
];

/// Each call with its arguments before the communicator, and the name and peer that it counts under.
const OPERATIONS: [(&str, &str, &str, Option<u32>); 11] = [
    ("ncclAllReduce", "11 12 100 6 1", "ncclAllReduce", None),
    ("ncclReduceScatter", "11 12 100 6 1", "ncclReduceScatter", None),
    ("ncclAllGather", "11 12 100 6", "ncclAllGather", None),
    ("ncclAlltoAll", "11 12 100 6", "ncclAlltoAll", None),
    ("ncclBroadcast", "11 12 100 6 3", "ncclBroadcast", Some(3)),
    ("ncclGather", "11 12 100 6 3", "ncclGather", Some(3)),
    ("ncclScatter", "11 12 100 6 3", "ncclScatter", Some(3)),
    ("ncclReduce", "11 12 100 6 1 3", "ncclReduce", Some(3)),
    ("ncclBcast", "11 100 6 3", "ncclBroadcast", Some(3)),
    ("ncclSend", "11 100 6 3", "ncclSend", Some(3)),
    ("ncclRecv", "11 100 6 3", "ncclRecv", Some(3)),
];

/// Each of these fails or does nothing, since its arguments are null and there is no GPU.
const LIFECYCLE: [&str; 9] = [
    "ncclCommInitRank",
    "ncclCommInitRankConfig",
    "ncclCommInitRankScalable",
    "ncclCommInitAll",
    "ncclCommSplit",
    "ncclCommShrink",
    "ncclCommGrow",
    "ncclCommDestroy",
    "ncclCommAbort",
];

/// The offsets of those of [`FIELDS`] that this version has, and the struct's size as `sizeof`.
fn offsets(library: &Path) -> Result<HashMap<String, u64>> {
    let mut gdb = Command::new("gdb");
    gdb.args(["-batch", "-nx", "-iex", "set debuginfod enabled off"]);
    // Many files only declare the struct, so one that defines it is read first.
    gdb.args(["-ex", "info line ncclCommCount"]);
    for field in FIELDS {
        gdb.arg("-ex").arg(format!(r#"printf "{field}=%lu\n", &((ncclComm *) 0)->{field}"#));
    }
    let output = run(gdb.args(["-ex", r#"printf "sizeof=%lu\n", sizeof(ncclComm)"#]).arg(library))?;
    let pairs = output.lines().filter_map(|line| line.split_once('='));
    Ok(pairs.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect())
}

/// Makes up rank 5 of 8, and has NCCL's own getters confirm that.
fn plant_communicator(caller: &mut Caller, library: &Path) -> Result<u64> {
    let offsets = offsets(library)?;
    let size = offsets["sizeof"];
    // A word after the struct serves as its abort flag.
    let comm = caller.get(&format!("posix_memalign out 4096 {}", size + 8))?;
    caller.ask(&format!("call 1 memset {comm} 0 {}", size + 8))?;
    let plant = |caller: &mut Caller, field: &str, value: u64, bytes: u32| match offsets.get(field)
    {
        Some(offset) => caller.ask(&format!("call 1 memcpy {} [{value}] {bytes}", comm + offset)),
        None => Ok(String::new()),
    };
    for (field, value) in [
        ("startMagic", START_MAGIC),
        ("endMagic", START_MAGIC),
        ("magic", UNIQUE_ID),
        ("commHash", HASH),
        ("abortFlag", comm + size),
    ] {
        plant(caller, field, value, 8)?;
    }
    for (field, getter, value) in
        [("rank", "UserRank", 5), ("nRanks", "Count", 8), ("cudaDev", "CuDevice", 1)]
    {
        plant(caller, field, value, 4)?;
        assert_eq!(caller.get(&format!("ncclComm{getter} {comm} out"))?, value);
    }
    // NCCL then refuses each operation before it uses the rest of the struct.
    plant(caller, "asyncResult", INTERNAL_ERROR.into(), 4)?;
    Ok(comm)
}

fn check_version(rig: &Rig, original: &Path) -> Result<u64> {
    let library = rig.install(original, "libnccl.so.2")?;
    let header = std::fs::read_to_string(original.with_file_name("../include/nccl.h"))?;
    let is_declared = |name: &str| header.contains(&format!(" {name}("));
    let agent = rig.logging_agent(&["--libnccl", library.to_str().unwrap()])?;
    // NCCL can reach nothing from a network namespace of its own, and is shown no GPU.
    let mut command = Command::new("unshare");
    command.arg("--net").arg(sim::caller()).env("CUDA_VISIBLE_DEVICES", "");
    let mut caller = Caller::spawn(command.env("NCCL_RAS_ENABLE", "0"))?;
    caller.open(&library)?;
    let version = caller.get("ncclGetVersion out")?;
    let identity = match version {
        ..21800 => await_log(&agent, "before 2.18").map(|()| json!([null, null, null]))?,
        _ => json!([format!("{HASH:016x}"), 5, 8]),
    };

    let comm = plant_communicator(&mut caller, original)?;
    let mut expected = Vec::new();
    for name in LIFECYCLE.into_iter().filter(|name| is_declared(name)) {
        // This one reads its communicator before it checks it.
        let parent = if name == "ncclCommShrink" { comm } else { 0 };
        caller.ask(&format!("call 1 {name} {parent}"))?;
        expected.push(json!([name]));
    }
    for (name, arguments, counted_as, peer) in OPERATIONS {
        let symbols = [name.to_owned(), format!("p{name}"), format!("{name}Config")];
        for symbol in symbols.into_iter().filter(|symbol| is_declared(symbol)) {
            let result = caller.ask(&format!("call 1 {symbol} {arguments} {comm} {STREAM} 0"))?;
            assert_ne!(result, "0", "{symbol}");
            expected.push(json!([counted_as, 100, 6, peer, comm, STREAM, identity]));
        }
    }
    let is_collective =
        |call: &&Value| call[1] == 100 && call[0] != "ncclSend" && call[0] != "ncclRecv";
    let collectives = expected.iter().filter(is_collective).count() as f64;
    let series = format!("gpu_process_collectives_total communicator={HASH:016x} rank=5");
    let has_identity = version >= 21800;
    let page = agent.await_sums(&[
        (&series, has_identity.then_some(collectives)),
        ("gpu_communicator_ranks", has_identity.then_some(8.0)),
    ])?;

    let pid = caller.pid();
    caller.finish()?;
    let describe = |call: &Value| {
        let identity = json!([call["communicator"], call["rank"], call["ranks"]]);
        let fields = ["api", "count", "data_type", "peer", "handle", "stream"];
        match &call["count"] {
            Value::Null => json!([call["api"]]),
            _ => fields.map(|field| call[field].clone()).into_iter().chain([identity]).collect(),
        }
    };
    let calls = rig.calls_until_exit(pid)?;
    let of_nccl = calls.iter().filter(|call| call["api"].as_str().unwrap().starts_with("nccl"));
    assert_eq!(of_nccl.map(describe).collect::<Vec<_>>(), expected, "in version {version}");
    let exported = page.text + &std::fs::read_to_string(rig.path("events"))?;
    assert!(!exported.contains(&format!("{UNIQUE_ID:x}")));
    Ok(version)
}

#[test]
#[ignore = "needs root, NVIDIA's files, gdb"]
fn each_call_of_the_real_nccl_counts_once_with_its_arguments_and_identity() -> Result<()> {
    isolated(|rig| check_version(rig, &Outside::Nccl.path()).map(drop))
}

#[test]
#[ignore = "needs root, older versions of NCCL, gdb"]
fn so_it_does_in_older_real_nccls_and_one_before_2_18_gives_no_identity() -> Result<()> {
    isolated(|_| {
        let mut versions = Vec::new();
        for wheel in std::fs::read_dir(Outside::OlderNccl.path())? {
            let wheel = wheel?.path();
            if wheel.is_dir() {
                let library = wheel.join("nvidia/nccl/lib/libnccl.so.2");
                versions.push(check_version(&Rig::new()?, &library)?);
            }
        }
        for range in [0..21800, 21800..22100, 22100..23200] {
            assert!(versions.iter().any(|version| range.contains(version)), "{versions:?}");
        }
        Ok(())
    })
}
