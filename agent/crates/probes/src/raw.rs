//! The only unsafe code of the probes' loader: system calls and machine code that no crate offers.
#![expect(unsafe_code, reason = "no crate offers these safely")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd};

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
