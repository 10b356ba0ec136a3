//! The agent's only unsafe code, and the system calls that std lacks.
#![expect(unsafe_code, reason = "no crate offers these safely")]

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll};

/// The clock that the probes stamp events with.
pub fn monotonic_now() -> Duration {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::try_from(now).unwrap_or_default()
}

/// The clock that processes' start times are on.
pub fn since_boot() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime))
        .unwrap_or_default()
}

/// A path that names exactly this open file, even after it is deleted or replaced.
pub fn descriptor_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Sleeps until one of the descriptors is readable, a signal arrives or the time is up.
pub fn wait_readable<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>, limit: Duration) {
    let mut watched: Vec<_> =
        descriptors.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    // Callers look at their sources afterwards whatever woke them.
    let _ = rustix::event::poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
}

/// Waits for wake-ups, not for data. A ring is readable whenever it holds one event, so
/// [`wait_readable`] on it would spin for as long as any job runs.
pub struct WakeUps(OwnedFd);

impl WakeUps {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    pub fn watch(&self, source: &impl AsFd) -> io::Result<()> {
        let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.0, source, epoll::EventData::new_u64(0), edges)?)
    }

    pub fn wait(&self, limit: Duration) {
        let mut events = [MaybeUninit::uninit(); 4];
        let _ = epoll::wait(&self.0, &mut events, Timespec::try_from(limit).ok().as_ref());
    }
}

/// Wakes a thread that watches it.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn ring(&self) {
        // Fails only when it has been rung 2^64 times unheard.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Whether it was rung since the last call.
    pub fn was_rung(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn borrow_sampler(sampler: &perf_event::Sampler) -> BorrowedFd<'_> {
    // SAFETY: the sampler owns the descriptor, and outlives the borrow.
    unsafe { BorrowedFd::borrow_raw(sampler.as_raw_fd()) }
}

/// A file's first page, mapped and resident. Its bytes are never read, so whoever owns the file
/// cannot fault the agent by truncating it.
pub struct MappedPage(memmap2::MmapRaw);

impl MappedPage {
    pub fn of(file: &File) -> io::Result<Self> {
        memmap2::MmapOptions::new().len(1).populate().map_raw_read_only(file).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

/// Takes a read lease: until it is given up or the file is closed, whoever opens the file for
/// writing waits, for 45 s at most. Fails with `WouldBlock` if someone has done so already.
pub fn take_lease(file: &File) -> io::Result<()> {
    /// The libc crate lacks it.
    const F_SETSIG: libc::c_int = 10;
    // The holder is signalled when a writer comes, and SIGURG is ignored by default.
    integer_fcntl(file, F_SETSIG, libc::SIGURG)?;
    integer_fcntl(file, libc::F_SETLEASE, libc::F_RDLCK).map(drop)
}

pub fn give_up_lease(file: &File) {
    let _ = integer_fcntl(file, libc::F_SETLEASE, libc::F_UNLCK);
}

pub fn is_lease_unchallenged(file: &File) -> bool {
    integer_fcntl(file, libc::F_GETLEASE, 0).is_ok_and(|lease| lease == libc::F_RDLCK)
}

fn integer_fcntl(
    file: &File,
    command: libc::c_int,
    argument: libc::c_int,
) -> io::Result<libc::c_int> {
    // SAFETY: the commands above take an integer and touch no memory, and the file is open.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Gives freed heap back to the kernel. Loading the probes parses megabytes of BTF once.
pub fn release_free_memory() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

/// Keeps large, short-lived buffers out of the heap, and all threads in few arenas. Without this,
/// glibc raises its thresholds after the first large free and then holds on to the memory.
pub fn keep_heap_small() {
    // SAFETY: the calls have no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 * 1024);
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// Makes the program die with the thread that starts it, and if `root` is given, run in there.
pub fn confine(
    command: &mut std::process::Command,
    root: Option<OwnedFd>,
) -> &mut std::process::Command {
    use rustix::process::{Signal, chroot, fchdir, set_parent_process_death_signal};
    let prepare = move || {
        root.as_ref().map(|root| fchdir(root).and_then(|()| chroot(c"."))).transpose()?;
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: between fork and exec it makes only system calls, and allocates nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) }
}

/// Ends the process with one system call, for a process whose seccomp filter allows no other.
pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Returns `ANSWER`. It begins as the driver's probed places do, with what a kernel can emulate.
// SAFETY: it follows the C convention, and changes only the register of its result.
#[unsafe(naked)]
pub extern "C" fn starts_with_a_jump<const ANSWER: i32>() -> i32 {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp 2f", "2: mov eax, {}", "ret", const ANSWER);
    #[cfg(not(target_arch = "x86_64"))]
    std::arch::naked_asm!("b 2f", "2: mov w0, {}", "ret", const ANSWER);
}

/// Returns `ANSWER`. It begins with what a kernel has to single-step.
// SAFETY: as above.
#[unsafe(naked)]
pub extern "C" fn starts_with_a_move<const ANSWER: i32>() -> i32 {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov eax, {}", "ret", const ANSWER);
    #[cfg(not(target_arch = "x86_64"))]
    std::arch::naked_asm!("mov w0, {}", "ret", const ANSWER);
}

/// Lets aya read a plain value from a map.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct MapValue<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: any bytes are a valid value.
unsafe impl<T: bytemuck::Pod> aya::Pod for MapValue<T> {}
