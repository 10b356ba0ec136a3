//! Valid inputs for each fuzz target. The fuzzer starts from them, and a unit test mutates them.

use anyhow::Result;

const CGROUPS: &str = include_str!("../../agent/tests/data/cgroups.txt");
const NPU_REPORT: &str = include_str!("../../agent/tests/data/rbln-smi.json");
const KERNEL_LOG: &str = "4,1,2,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=7
[Sat Dec  5 10:00:00 2026] NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=a\\x0a, Ch 00000008
Dec  5 10:00:00 node kernel: nvidia-nvswitch1: SXid (PCI:0000:84:00.0): 20034, Fatal, Link 30
kern  :err   : NVRM: GPU 0000:13:00.0: RmInitAdapter failed! (0x24:0x72:1568)
[1.5] NVRM: GPU at PCI:0000:3b:00: GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0
node kernel: NVRM: The NVIDIA GPU 0000:3b:00.0\\x0aNVRM: fallen off the bus";
const RECORDS: [&str; 2] = [
    r#"{"type":"kernel","name":"void a<b>(c)","device":0,"duration_ns":1,"metrics":{"power":1}}"#,
    r#"{"type":"memory","operation":"host_to_device","bytes":4096,"duration_ns":1000}"#,
];
const KERNEL_NAMES: [&str; 2] = ["_ZN3sim4gemmILi128EEEvPKfS2_Pf", "_ZN12_GLOBAL__N_1L1kB3abiEv"];

/// The valid inputs of one parser.
pub struct Seeds {
    /// The fuzz target that runs the parser.
    pub target: &'static str,
    pub parser: &'static str,
    pub inputs: Vec<Vec<u8>>,
}

pub fn all() -> Result<Vec<Seeds>> {
    let (container, pod) = ("ab".repeat(32), "0f0f0f0f_1111_2222_3333_444444444444");
    let cgroups = CGROUPS.replace("<C>", &container).replace("<P_>", pod);
    let paths = || cgroups.split_whitespace().filter(|word| word.starts_with('/'));
    let as_in_proc = paths().map(|path| format!("0::{path}\n").into());
    // The probes walk from a cgroup up to the root.
    let as_from_probes = paths().map(|path| path.rsplit('/').collect::<Vec<_>>().join("\0").into());
    // Three calls of each API that succeeded, as an allocation or a lookup would have.
    let calls = (0..=u8::MAX).map(|api| [&[1, api, 1][..], &[0; 85]].concat().repeat(3));

    let seeds = |target, parser, inputs| Seeds { target, parser, inputs };
    Ok(vec![
        seeds("events", "events", calls.collect()),
        seeds("elf", "elf", vec![std::fs::read(crate::libcuda())?]),
        seeds("elf", "communicator layout", vec![std::fs::read(crate::libnccl())?]),
        seeds("python_stacks", "Python frames", vec![crate::MadeUpPython::default().0]),
        seeds("native_stacks", "native frames", vec![std::fs::read(crate::small_libcuda())?]),
        seeds("kernel_name", "kernel name", KERNEL_NAMES.map(Vec::from).into()),
        seeds("text_parsers", "record", RECORDS.map(Vec::from).into()),
        seeds("text_parsers", "cgroups in /proc", as_in_proc.collect()),
        seeds("text_parsers", "cgroups from the probes", as_from_probes.collect()),
        seeds("text_parsers", "kernel log", vec![KERNEL_LOG.into()]),
        seeds("text_parsers", "NPU report", vec![NPU_REPORT.into()]),
    ])
}
