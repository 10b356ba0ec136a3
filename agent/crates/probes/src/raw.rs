//! The only unsafe code of the probes' loader: system calls and machine code that no crate offers.
#![expect(unsafe_code, reason = "no crate offers these safely")]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd};

use aya::maps::{HashMap, IterableMap as _, MapData};
use libbpf_rs::libbpf_sys;

pub fn borrow_sampler(sampler: &perf_event::Sampler) -> BorrowedFd<'_> {
    // SAFETY: the sampler owns the descriptor, and outlives the borrow.
    unsafe { BorrowedFd::borrow_raw(sampler.as_raw_fd()) }
}

/// A file's first page, mapped and present in memory. Its bytes are never read, so its owner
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
    /// The libc crate lacks this constant.
    const F_SETSIG: libc::c_int = 10;
    // The holder is signalled when a writer comes, and SIGURG is ignored by default.
    integer_fcntl(file, F_SETSIG, libc::SIGURG)?;
    integer_fcntl(file, libc::F_SETLEASE, libc::F_RDLCK).map(drop)
}

pub fn give_up_lease(file: &File) {
    let _ = integer_fcntl(file, libc::F_SETLEASE, libc::F_UNLCK);
}

/// Whether the lease still stands, which it does until someone opens the file for writing.
pub fn is_lease_intact(file: &File) -> bool {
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

/// Returns `ANSWER`. Like the driver's probed instructions, its first is one that kernels emulate.
// SAFETY: it follows the C convention, and changes only the register of its result.
#[unsafe(naked)]
pub extern "C" fn starts_with_a_jump<const ANSWER: i32>() -> i32 {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp 2f", "2: mov eax, {}", "ret", const ANSWER);
    #[cfg(not(target_arch = "x86_64"))]
    std::arch::naked_asm!("b 2f", "2: mov w0, {}", "ret", const ANSWER);
}

/// Returns `ANSWER`. Its first instruction is one that a kernel has to single-step.
// SAFETY: it follows the C convention, and changes only the register of its result.
#[unsafe(naked)]
pub extern "C" fn starts_with_a_move<const ANSWER: i32>() -> i32 {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov eax, {}", "ret", const ANSWER);
    #[cfg(not(target_arch = "x86_64"))]
    std::arch::naked_asm!("mov w0, {}", "ret", const ANSWER);
}

/// Reads a whole hash map. An entry that exists throughout the call is returned exactly once.
///
/// A walk from key to key starts over whenever its current key is removed, but
/// `BPF_MAP_LOOKUP_BATCH` (Linux 5.6) goes from bucket to bucket. aya lacks it. The iterator of
/// libbpf-rs hides errors, and stops at a batch that is short only because a bucket did not fit.
pub fn read_hash_map<K: aya::Pod, V: aya::Pod>(
    map: &HashMap<MapData, K, V>,
) -> io::Result<Vec<(K, V)>> {
    const BATCH_ENTRIES: usize = 256;
    let mut keys = Vec::<K>::with_capacity(BATCH_ENTRIES);
    let mut values = Vec::<V>::with_capacity(BATCH_ENTRIES);
    let mut entries = Vec::new();
    let mut next_bucket = 0_u32;
    loop {
        let mut first_bucket = next_bucket;
        let mut count = BATCH_ENTRIES as u32;
        // SAFETY: aya has checked that the map's keys and values have the sizes of `K` and `V`, and
        // both vectors have room for `count` of them. A position in a hash map is a `u32`.
        let result = unsafe {
            libbpf_sys::bpf_map_lookup_batch(
                map.map().fd().as_fd().as_raw_fd(),
                (&raw mut first_bucket).cast(),
                (&raw mut next_bucket).cast(),
                keys.as_mut_ptr().cast(),
                values.as_mut_ptr().cast(),
                &raw mut count,
                std::ptr::null(),
            )
        };
        let is_last_batch = result == -libc::ENOENT;
        if result < 0 && !is_last_batch {
            return Err(io::Error::from_raw_os_error(-result));
        }
        // SAFETY: the kernel has written `count` keys and values, and any bytes are a valid `Pod`.
        unsafe {
            keys.set_len(count as usize);
            values.set_len(count as usize);
        }
        entries.extend(keys.drain(..).zip(values.drain(..)));
        if is_last_batch {
            return Ok(entries);
        }
    }
}

/// Lets aya read a plain value from a map.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct MapValue<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: any bytes are a valid value.
unsafe impl<T: bytemuck::Pod> aya::Pod for MapValue<T> {}
