//! Turns a PyTorch trace into the driver calls that its job made, as the caller's commands spell them.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use flate2::read::GzDecoder;
use serde_json::Value;
use sim::Caller;

use super::case::Probes;

/// The driver reads through some handles before it refuses a call, so all are addresses in one
/// region of zeros, which [`map_handles`] makes.
const HANDLE_REGION: u64 = 0x1000_0000;
const HANDLE_REGION_BYTES: u64 = 16 << 20;
const HANDLE_STEP: u64 = 256;
/// Traces name no addresses, events or graphs, so one handle stands for all of them.
const ANY: u64 = HANDLE_REGION;

pub fn map_handles(caller: &mut Caller) -> Result<()> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let call = format!("mmap {HANDLE_REGION} {HANDLE_REGION_BYTES} {protection} {flags} -1 0");
    let address = caller.ask(&format!("call 1 {call}"))?;
    ensure!(address == HANDLE_REGION.to_string(), "cannot map the handles' memory");
    Ok(())
}

pub struct DriverCall {
    pub function: &'static str,
    pub arguments: String,
    /// The agent always probes the exits of waits, allocations and copies to the host.
    pub probes: Probes,
}

impl DriverCall {
    pub fn is_launch(&self) -> bool {
        self.function.starts_with("cuLaunchKernel")
    }
}

/// Gives each kernel and each stream a handle of its own.
#[derive(Default)]
struct Handles(HashMap<String, u64>);

impl Handles {
    fn of(&mut self, name: &Value) -> u64 {
        let next = ANY + HANDLE_STEP * (1 + self.0.len() as u64);
        *self.0.entry(name.to_string()).or_insert(next)
    }
}

/// The calls of all threads, in the order of their starts. Those that the agent does not trace,
/// such as queries, are left out.
pub fn read(path: &Path) -> Result<Vec<DriverCall>> {
    let text = std::io::read_to_string(GzDecoder::new(File::open(path)?))?;
    let trace: Value = serde_json::from_str(&text)?;
    let events = trace["traceEvents"].as_array().context("the trace has no events")?;
    let of = |categories: &'static [&str]| {
        events.iter().filter(|event| categories.iter().any(|category| event["cat"] == *category))
    };
    let correlation = |event: &Value| event["args"]["correlation"].as_u64();
    let on_device: HashMap<_, _> = of(&["kernel", "gpu_memcpy", "gpu_memset", "cuda_sync"])
        .filter_map(|work| Some((correlation(work)?, work)))
        .collect();
    let mut calls: Vec<_> = of(&["cuda_runtime", "cuda_driver"]).collect();
    let start = |call: &Value| call["ts"].as_f64().unwrap_or_default();
    calls.sort_by(|a, b| start(a).total_cmp(&start(b)));

    let (mut handles, mut stream) = (Handles::default(), 0);
    let translated = calls.into_iter().filter_map(|call| {
        let work = correlation(call).and_then(|id| on_device.get(&id).copied());
        let work = work.unwrap_or(&Value::Null);
        // A call whose stream the trace does not name is made on the stream that was used last.
        if work["args"]["stream"].is_u64() {
            stream = handles.of(&work["args"]["stream"]);
        }
        translate(call["name"].as_str()?, work, stream, &mut handles)
    });
    Ok(translated.collect())
}

/// The driver call that a runtime call makes. `work` is what it queued, or null.
fn translate(name: &str, work: &Value, stream: u64, handles: &mut Handles) -> Option<DriverCall> {
    let size = |key: &str| [0, 1, 2].map(|axis| work["args"][key][axis].as_u64().unwrap_or(1));
    let ([gx, gy, gz], [bx, by, bz]) = (size("grid"), size("block"));
    let bytes = work["args"]["bytes"].as_u64().unwrap_or(1);
    let entry = |function, arguments| DriverCall { function, arguments, probes: Probes::Entry };
    let with_exit =
        |function, arguments| DriverCall { function, arguments, probes: Probes::EntryAndExit };
    Some(match name {
        "cudaLaunchKernel" | "cuLaunchKernel" => {
            let kernel = handles.of(&work["name"]);
            entry("cuLaunchKernel", format!("{kernel} {gx} {gy} {gz} {bx} {by} {bz} 0 {stream}"))
        }
        "cudaLaunchKernelExC" | "cuLaunchKernelEx" => {
            // A CUlaunchConfig has seven 32-bit sizes, and then the stream.
            let words = [gx | gy << 32, gz | bx << 32, by | bz << 32, 0, stream];
            let config = words.map(|word| word.to_string()).join(",");
            entry("cuLaunchKernelEx", format!("[{config}] {}", handles.of(&work["name"])))
        }
        "cudaGraphLaunch" => entry("cuGraphLaunch", format!("{ANY} {stream}")),
        "cudaMemcpyAsync" => {
            let arguments = format!("{ANY} {ANY} {bytes} {stream}");
            match work["name"].as_str().and_then(|name| name.split(' ').nth(1)) {
                Some("HtoD") => entry("cuMemcpyHtoDAsync_v2", arguments),
                Some("DtoD") => entry("cuMemcpyDtoDAsync_v2", arguments),
                Some("DtoH") => with_exit("cuMemcpyDtoHAsync_v2", arguments),
                _ => entry("cuMemcpyAsync", arguments),
            }
        }
        "cudaMemcpy" => with_exit("cuMemcpy", format!("{ANY} {ANY} {bytes}")),
        "cudaMemsetAsync" => entry("cuMemsetD8Async", format!("{ANY} 0 {bytes} {stream}")),
        "cudaEventRecord" => entry("cuEventRecord", format!("{ANY} {stream}")),
        "cudaStreamWaitEvent" => entry("cuStreamWaitEvent", format!("{stream} {ANY}")),
        "cudaStreamSynchronize" => with_exit("cuStreamSynchronize", stream.to_string()),
        "cudaEventSynchronize" => with_exit("cuEventSynchronize", ANY.to_string()),
        "cudaDeviceSynchronize" => with_exit("cuCtxSynchronize", String::new()),
        "cudaMalloc" => with_exit("cuMemAlloc_v2", "out 1".to_owned()),
        "cudaHostAlloc" => with_exit("cuMemHostAlloc", "out 1".to_owned()),
        "cudaFree" => with_exit("cuMemFree_v2", ANY.to_string()),
        _ => return None,
    })
}
