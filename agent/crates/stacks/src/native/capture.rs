//! Takes a thread's registers and the top of its stack, without stopping it. /proc shows those of a
//! thread that sleeps, and one perf sample those of a thread that runs. ptrace would show more, but
//! it makes calls such as `epoll_wait` fail with `EINTR`.

use std::time::{Duration, Instant};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};

use crate::address_space::AddressSpace;
use crate::process_folder::ProcessFolder;

/// A perf record has less than 64 KiB.
const COPIED_BYTES: u32 = 63 * 1024;
const RING_BYTES: usize = 64 * 1024;
/// The frame pointer, the stack pointer and the instruction pointer, in perf's numbering and order.
const SAMPLED_REGISTERS: u64 =
    if cfg!(target_arch = "x86_64") { 0b111 << 6 } else { 1 << 29 | 0b11 << 31 };
/// The sample is taken once the thread has run for this long.
const SAMPLE_PERIOD: Duration = Duration::from_micros(200);
/// The rings are locked memory, of which a process gets little.
const MAX_SAMPLERS: usize = 32;
/// A thread may have to wait for a CPU, or for its cgroup's next period.
const SAMPLING_LIMIT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub struct ThreadRegisters {
    pub instruction: u64,
    pub stack: u64,
    /// /proc does not show it.
    pub frame: Option<u64>,
}

pub struct CapturedThread {
    pub registers: ThreadRegisters,
    /// What lay at the stack pointer and above it.
    pub top_of_stack: Vec<u8>,
    /// The rest of a running thread's stack has changed since, and must not be read.
    pub is_running: bool,
}

impl CapturedThread {
    /// A word of the stack, as it was when the registers were taken.
    pub fn word(&self, space: &dyn AddressSpace, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.registers.stack);
        match offset.and_then(|offset| self.top_of_stack.get(offset as usize..)?.first_chunk()) {
            Some(bytes) => Some(u64::from_le_bytes(*bytes)),
            None if self.is_running => None,
            None => space.word(address),
        }
    }
}

enum ThreadState {
    Asleep(CapturedThread),
    Running,
    Exited,
    /// The agent may not look.
    Hidden,
}

/// Calls `take` once for each thread that has not exited, with `None` if it could not be captured.
pub fn capture_threads(
    folder: &ProcessFolder,
    space: &dyn AddressSpace,
    tids: &[u32],
    mut take: impl FnMut(u32, Option<CapturedThread>),
) {
    let mut waiting: Vec<(u32, Option<Sampler>)> = tids.iter().map(|tid| (*tid, None)).collect();
    let mut deadline = None;
    while !waiting.is_empty() {
        let is_last_round = deadline.is_some_and(|deadline| Instant::now() > deadline);
        let mut samplers = waiting.iter().filter(|(_, sampler)| sampler.is_some()).count();
        for (tid, mut sampler) in std::mem::take(&mut waiting) {
            let sample = sampler.as_mut().and_then(next_sample);
            // This comes after the sample, since it also shows that the id is still this thread's.
            match (state_of(folder, space, tid), sample) {
                (ThreadState::Exited, _) => {}
                (ThreadState::Asleep(captured), _) | (_, Some(captured)) => {
                    drop(sampler);
                    take(tid, Some(captured));
                }
                (ThreadState::Running, None) if !is_last_round => {
                    if sampler.is_none() && samplers < MAX_SAMPLERS && deadline.is_some() {
                        sampler = start_sampling(tid);
                        samplers += 1;
                    }
                    waiting.push((tid, sampler));
                }
                (ThreadState::Running | ThreadState::Hidden, None) => take(tid, None),
            }
        }
        // The first round starts no sampler, which would go on firing while sleepers are unwound.
        deadline.get_or_insert_with(|| Instant::now() + SAMPLING_LIMIT);
        if !waiting.is_empty() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn state_of(folder: &ProcessFolder, space: &dyn AddressSpace, tid: u32) -> ThreadState {
    let Some(line) = folder.system_call(tid) else {
        let is_listed = folder.thread_name(tid).is_some();
        return if is_listed { ThreadState::Hidden } else { ThreadState::Exited };
    };
    let Some(registers) = parse_system_call(&line) else { return ThreadState::Running };
    if registers.stack == 0 {
        return ThreadState::Exited;
    }
    let top_of_stack = copy_stack(space, registers.stack);
    // A thread that woke meanwhile may have written over what was copied.
    if folder.system_call(tid) != Some(line) {
        return ThreadState::Running;
    }
    ThreadState::Asleep(CapturedThread { registers, top_of_stack, is_running: false })
}

/// The line is `running`, or ends with the stack pointer and the instruction pointer.
fn parse_system_call(line: &[u8]) -> Option<ThreadRegisters> {
    let mut words = str::from_utf8(line).ok()?.split_whitespace().rev();
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some(ThreadRegisters { instruction: next()?, stack: next()?, frame: None })
}

fn copy_stack(space: &dyn AddressSpace, start: u64) -> Vec<u8> {
    let length = space.map().find(start).map_or(0, |(_, region)| region.addresses.end - start);
    space.bytes(start, length.min(COPIED_BYTES.into()) as usize).unwrap_or_default()
}

fn start_sampling(tid: u32) -> Option<Sampler> {
    let mut event = Builder::new(Software::CPU_CLOCK);
    // A thread can spin in the kernel too, and the sample then has its registers from before that.
    event.observe_pid(tid.cast_signed()).any_cpu().include_kernel();
    event.sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER);
    event.sample_regs_user(SAMPLED_REGISTERS).sample_stack_user(COPIED_BYTES);
    event.sample_period(SAMPLE_PERIOD.as_nanos() as u64);
    let mut sampler = event.build().ok()?.sampled(RING_BYTES).ok()?;
    sampler.enable().ok().map(|()| sampler)
}

fn next_sample(sampler: &mut Sampler) -> Option<CapturedThread> {
    let record = sampler.next_record()?;
    let Record::Sample(sample) = record.parse_record().ok()? else { return None };
    let [frame, stack, instruction] = *sample.regs_user()?.regs.as_array()?;
    Some(CapturedThread {
        registers: ThreadRegisters { instruction, stack, frame: Some(frame) },
        top_of_stack: sample.stack_user()?.to_vec(),
        is_running: true,
    })
}
