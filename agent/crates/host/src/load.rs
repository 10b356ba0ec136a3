//! Measures the CPU and memory use of the host and of single processes.

use std::time::Duration;

use procfs::process::Process;
use procfs::{Current as _, CurrentSI as _};
use warpwatch_model::host::HostLoad;
use warpwatch_model::messages::Input;
use warpwatch_model::process::ProcfsId;
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

/// CPU use is the difference of two readings, so the second one follows soon.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_secs(5);

/// The time of all CPUs together since boot, in clock ticks.
#[derive(Clone, Copy)]
struct CpuTicks {
    busy: u64,
    total: u64,
}

impl CpuTicks {
    fn read() -> Option<Self> {
        let cpu = procfs::KernelStats::current().ok()?.total;
        let interrupts_and_steal: u64 = [cpu.irq, cpu.softirq, cpu.steal].iter().flatten().sum();
        let busy = cpu.user + cpu.nice + cpu.system + interrupts_and_steal;
        Some(Self { busy, total: busy + cpu.idle + cpu.iowait.unwrap_or(0) })
    }

    fn busy_ratio_since(self, before: Self) -> Option<f64> {
        let busy = self.busy.saturating_sub(before.busy) as f64;
        (self.total > before.total).then(|| (busy / (self.total - before.total) as f64).min(1.0))
    }
}

/// Reports the host's CPU and memory use. It has no source, since a host always has /proc/stat.
pub struct LoadCollector;

impl Collector for LoadCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("host-load", [])
    }

    fn run(&mut self, context: &CollectorContext) {
        let mut before = None;
        let mut interval = FIRST_INTERVAL;
        while context.should_run() {
            let now = CpuTicks::read();
            let memory = procfs::Meminfo::current().ok();
            let cpu_ratio = before.zip(now).and_then(|(before, now)| now.busy_ratio_since(before));
            context.send(Input::Host(HostLoad {
                cpu_ratio,
                memory_used_bytes: memory
                    .as_ref()
                    .and_then(|memory| memory.mem_total.checked_sub(memory.mem_available?)),
                memory_total_bytes: memory.map(|memory| memory.mem_total),
            }));
            before = now;
            context.sleep(interval);
            interval = INTERVAL;
        }
    }
}

/// Returns a live process's CPU time in seconds, and its resident set size in bytes.
pub fn process_load(id: ProcfsId) -> Option<(f64, u64)> {
    let stat = Process::new(id.pid.cast_signed()).ok()?.stat().ok()?;
    let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    (stat.starttime == id.start_ticks && stat.state != 'Z')
        .then(|| (seconds, stat.rss * procfs::page_size()))
}
