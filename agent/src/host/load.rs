//! How busy the host and its processes are.

use std::io;
use std::time::Duration;

use procfs::process::Process;
use procfs::{Current as _, CurrentSI as _};
use serde::{Deserialize, Serialize};

use super::ListedId;
use crate::engine::Input;
use crate::pipeline::Inbox;

const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HostLoad {
    /// Of all CPUs together, since the last look.
    pub cpu_ratio: Option<f64>,
    /// What could not be had without swapping.
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
}

/// Busy ticks, and all of them.
fn cpu_ticks() -> Option<[u64; 2]> {
    let cpu = procfs::KernelStats::current().ok()?.total;
    let stolen: u64 = [cpu.irq, cpu.softirq, cpu.steal].iter().flatten().sum();
    let busy = cpu.user + cpu.nice + cpu.system + stolen;
    Some([busy, busy + cpu.idle + cpu.iowait.unwrap_or(0)])
}

pub fn start_watching_load(inbox: Inbox) -> io::Result<()> {
    let run = move || {
        let mut before = None::<[u64; 2]>;
        for rest in std::iter::once(FIRST_INTERVAL).chain(std::iter::repeat(INTERVAL)) {
            let (now, memory) = (cpu_ticks(), procfs::Meminfo::current().ok());
            let ticks = before.zip(now).filter(|(before, now)| now[1] > before[1]);
            inbox.send(Input::Host(HostLoad {
                cpu_ratio: ticks.map(|(before, now)| {
                    (now[0].saturating_sub(before[0]) as f64 / (now[1] - before[1]) as f64).min(1.0)
                }),
                memory_used_bytes: memory
                    .as_ref()
                    .and_then(|memory| memory.mem_total.checked_sub(memory.mem_available?)),
                memory_total_bytes: memory.map(|memory| memory.mem_total),
            }));
            before = now;
            std::thread::sleep(rest);
        }
    };
    std::thread::Builder::new().name("host-load".into()).spawn(run).map(drop)
}

/// A live process's CPU time in seconds, and its resident bytes.
pub fn process_load(id: ListedId) -> Option<(f64, u64)> {
    let stat = Process::new(id.pid.cast_signed()).ok()?.stat().ok()?;
    let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    (stat.starttime == id.start_ticks && stat.state != 'Z')
        .then(|| (seconds, stat.rss * procfs::page_size()))
}
