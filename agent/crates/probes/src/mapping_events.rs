//! Learns of every executable mapping on the host as it is made, through one dummy perf event on
//! each CPU, so that /proc need not be read again and again.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;

use anyhow::{Context as _, Result};
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Sampler};
use warpwatch_host::OnlineCpus;

use crate::raw;

/// A CPU's buffer has room for the mappings of some fifty program starts, or on a host with
/// hundreds of CPUs for a dozen.
const MAX_BYTES_PER_CPU: usize = 32 * 1024;
const MIN_BYTES_PER_CPU: usize = 8 * 1024;
const TOTAL_BYTES: usize = 2 << 20;
/// One read takes this many records from each CPU at most, so that a flood of new processes cannot
/// keep the reader busy for ever.
const RECORDS_PER_READ: usize = 4096;

pub struct MappingEvents {
    online_cpus: OnlineCpus,
    cpus: Vec<usize>,
    bytes_per_cpu: usize,
    samplers: Vec<Sampler>,
}

#[derive(Default)]
pub struct NewMappings {
    /// These processes have mapped a wanted file.
    pub pids: BTreeSet<i32>,
    /// These have mapped any file as code.
    pub pids_of_any_file: BTreeSet<i32>,
    /// Whether events may have been dropped, which only a scan of every process makes up for.
    pub some_were_lost: bool,
}

impl MappingEvents {
    pub fn open() -> Result<Self> {
        let online_cpus = OnlineCpus::open()?;
        let cpus = online_cpus.read()?;
        let bytes_per_cpu = (TOTAL_BYTES / cpus.len().next_power_of_two())
            .clamp(MIN_BYTES_PER_CPU, MAX_BYTES_PER_CPU);
        let open = |cpu: &usize| {
            let mut event = Builder::new(Software::DUMMY);
            event.any_pid().one_cpu(*cpu).mmap(true).mmap2(true).wakeup_watermark(1).enabled(true);
            event.build()?.sampled(bytes_per_cpu)
        };
        let samplers = cpus
            .iter()
            .map(open)
            .collect::<Result<_, _>>()
            .context("cannot follow new mappings")?;
        Ok(Self { online_cpus, cpus, bytes_per_cpu, samplers })
    }

    pub fn covers_every_cpu(&self) -> bool {
        self.online_cpus.read().is_ok_and(|online| online == self.cpus)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.samplers.iter().map(raw::borrow_sampler)
    }

    pub fn read(&mut self, is_wanted: impl Fn(u64, &[u8]) -> bool) -> NewMappings {
        let mut new_mappings = NewMappings::default();
        for sampler in &mut self.samplers {
            let mut bytes = 0;
            for _ in 0..RECORDS_PER_READ {
                let Some(record) = sampler.next_record() else { break };
                bytes += record.len();
                match record.parse_record() {
                    // The pid is 0 for a process outside the agent's pid namespace.
                    Ok(Record::Mmap2(mapping)) if mapping.pid != 0 => {
                        let (pid, inode) = (mapping.pid.cast_signed(), mapping.ino().unwrap_or(0));
                        if is_wanted(inode, &mapping.filename) {
                            new_mappings.pids.insert(pid);
                        }
                        if inode != 0 {
                            new_mappings.pids_of_any_file.insert(pid);
                        }
                    }
                    Ok(Record::Lost(_)) | Err(_) => new_mappings.some_were_lost = true,
                    Ok(_) => {}
                }
            }
            // The kernel reports a loss only ahead of the next record, which may be long in coming.
            new_mappings.some_were_lost |= bytes > self.bytes_per_cpu * 3 / 4;
        }
        new_mappings
    }
}
