//! How busy the host and its processes are.

use std::time::Duration;

use procfs::process::Process;
use procfs::{Current as _, CurrentSI as _};
use warpwatch_model::host::HostLoad;
use warpwatch_model::messages::Input;
use warpwatch_model::process::ProcfsId;
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_secs(5);

/// Busy ticks, and all of them.
fn cpu_ticks() -> Option<[u64; 2]> {
    let cpu = procfs::KernelStats::current().ok()?.total;
    let stolen: u64 = [cpu.irq, cpu.softirq, cpu.steal].iter().flatten().sum();
    let busy = cpu.user + cpu.nice + cpu.system + stolen;
    Some([busy, busy + cpu.idle + cpu.iowait.unwrap_or(0)])
}

/// Reports the host's CPU and memory use. It has no source, since a host always has /proc/stat.
pub struct LoadCollector;

impl Collector for LoadCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("host-load", [])
    }

    fn run(&mut self, context: &CollectorContext) {
        let (mut before, mut interval) = (None::<[u64; 2]>, FIRST_INTERVAL);
        while context.should_run() {
            let (now, memory) = (cpu_ticks(), procfs::Meminfo::current().ok());
            let cpu_ratio = before.zip(now).and_then(|([busy_before, all_before], [busy, all])| {
                let busy = busy.saturating_sub(busy_before) as f64;
                (all > all_before).then(|| (busy / (all - all_before) as f64).min(1.0))
            });
            context.send(Input::Host(HostLoad {
                cpu_ratio,
                memory_used_bytes: memory
                    .as_ref()
                    .and_then(|memory| memory.mem_total.checked_sub(memory.mem_available?)),
                memory_total_bytes: memory.map(|memory| memory.mem_total),
            }));
            before = now;
            context.sleep(std::mem::replace(&mut interval, INTERVAL));
        }
    }
}

/// A live process's CPU time in seconds, and its resident bytes.
pub fn process_load(id: ProcfsId) -> Option<(f64, u64)> {
    let stat = Process::new(id.pid.cast_signed()).ok()?.stat().ok()?;
    let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    (stat.starttime == id.start_ticks && stat.state != 'Z')
        .then(|| (seconds, stat.rss * procfs::page_size()))
}
