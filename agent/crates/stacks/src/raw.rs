//! The only unsafe code of the stack reader: mapping a file.
#![expect(unsafe_code, reason = "no crate maps a file safely")]

use std::fs::File;

use memmap2::Mmap;

/// A library's symbols and unwind tables can be a hundred megabytes, of which a stack needs little.
/// Mapped, they take none of the heap. Only the child may call this.
pub fn map_file(file: &File) -> Option<Mmap> {
    // SAFETY: the file's owner can change or truncate it meanwhile. The bytes are only parsed, by
    // code that checks its bounds, and a truncation ends this child alone, with SIGBUS.
    unsafe { Mmap::map(file) }.ok()
}
