//! Parses a process's memory map. procfs's parser refuses the whole file for one path that is not
//! UTF-8, and keeps every path.

use std::io::BufRead;
use std::ops::Range;

use warpwatch_model::cuda::mapped_file_name;
use warpwatch_model::text;

/// Twice the kernel's default limit. Addresses in further mappings cannot be read.
const MAX_MAPPINGS: usize = 131_072;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    Anonymous,
    /// A private mapping of a file, which may yet turn out to be a device.
    File,
    /// The library that the kernel puts in each process.
    Vdso,
    /// The kernel's code for uprobes, to which a return probe makes a call return.
    Uprobes,
    /// Shared memory and the kernel's other pages, which are never read.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryRegion {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub backing: Backing,
    /// Only code has a name. It is safe to print, and is never opened.
    pub code_name: Option<Box<str>>,
}

/// The regions, in the order of their addresses.
pub struct MemoryMap(pub Vec<MemoryRegion>);

impl MemoryMap {
    pub fn parse(maps: impl BufRead) -> Self {
        let lines = maps.split(b'\n').map_while(Result::ok).take(MAX_MAPPINGS);
        Self(lines.filter_map(|line| parse_line(&line)).collect())
    }

    /// Returns the region with this address, and its index.
    pub fn find(&self, address: u64) -> Option<(usize, &MemoryRegion)> {
        let index = self.0.partition_point(|region| region.addresses.end <= address);
        let region = self.0.get(index).filter(|region| region.addresses.contains(&address))?;
        Some((index, region))
    }

    pub fn is_in_uprobes(&self, address: u64) -> bool {
        self.find(address).is_some_and(|(_, region)| region.backing == Backing::Uprobes)
    }
}

fn parse_line(line: &[u8]) -> Option<MemoryRegion> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let (addresses, permissions, offset, _device, inode) =
        (next()?, next()?, next()?, next()?, next()?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = addresses.split_once('-')?;
    let is_named_anonymous = path.starts_with(b"[anon:") || path.starts_with(b"[stack");
    let backing = match path {
        _ if !permissions.ends_with('p') => Backing::Other,
        _ if inode != "0" => Backing::File,
        b"[uprobes]" | b"[uprobes-trampoline]" => Backing::Uprobes,
        b"[vdso]" => Backing::Vdso,
        b"" | b"[heap]" => Backing::Anonymous,
        _ if is_named_anonymous => Backing::Anonymous,
        _ => Backing::Other,
    };
    let code_name = permissions.contains('x').then(|| {
        let name = mapped_file_name(path.strip_suffix(b" (deleted)").unwrap_or(path));
        text::label(if name.is_empty() { b"[anonymous]" } else { name }).into()
    });
    let addresses = hex(start)?..hex(end)?;
    Some(MemoryRegion { addresses, file_offset: hex(offset)?, backing, code_name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_gives_its_backing_and_a_printable_name() {
        let maps = b"1000-2000 r-xp 00003000 fe:00 42    /a b/lib\xff\x1b.so (deleted)\n\
            2000-3000 rw-p 00000000 00:00 0 \n\
            3000-4000 rw-s 00000000 00:05 7     /dev/nvidia0\n\
            4000-5000 r--p 00000000 00:00 0     [vvar]\n\
            5000-6000 r-xp 00000000 00:00 0     [vdso]\n\
            7000-8000 --xp 00000000 00:00 0     [uprobes]\n\
            8000-9000 r-xp 00000000 fe:00 43    /[uprobes]\n";
        let map = MemoryMap::parse(&maps[..]);
        let backings: Vec<_> = map.0.iter().map(|region| region.backing).collect();
        use Backing::{Anonymous, File, Other, Uprobes, Vdso};
        assert_eq!(backings, [File, Anonymous, Other, Other, Vdso, Uprobes, File]);
        assert_eq!(map.0[0].code_name.as_deref(), Some(r"lib\xff\x1b.so"));
        assert_eq!(map.0[0].file_offset, 0x3000);
        assert_eq!(map.find(0x2000).map(|(index, _)| index), Some(1));
        assert_eq!(map.find(0x6000), None);
        assert!(map.is_in_uprobes(0x7000) && !map.is_in_uprobes(0x8000));
    }
}
