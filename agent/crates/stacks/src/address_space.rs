//! A process's memory and the files that it has mapped as code. The readers see it only through
//! [`AddressSpace`], so that tests and the fuzzer can give them a made-up one.

use std::cell::OnceCell;
use std::fs::File;
use std::io::BufReader;
use std::ops::Deref;
use std::os::unix::fs::FileExt as _;

use anyhow::{Context as _, Result};
use rustix::fs::{Mode, OFlags};
use warpwatch_runtime::sys;

use crate::elf::ElfImage;
use crate::mappings::{Backing, MemoryMap, MemoryRegion};
use crate::process_folder::ProcessFolder;
use crate::raw;

/// sysfs, procfs and debugfs have regular files that stand for a device's memory.
const KERNEL_FILE_SYSTEMS: [i64; 3] = [0x6265_6572, 0x9fa0, 0x6462_6720];
const MAX_VDSO_BYTES: u64 = 64 * 1024;

pub trait AddressSpace {
    fn map(&self) -> &MemoryMap;

    /// Fills the whole buffer, or fails.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// The whole file that the region with this index has code from.
    fn file(&self, region: usize) -> Option<&[u8]>;

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn int(&self, address: u64) -> Option<i32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes).map(|()| i32::from_le_bytes(bytes))
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    fn image(&self, region: usize) -> Option<ElfImage<'_>> {
        ElfImage::parse(self.file(region)?, self.map().0.get(region)?)
    }
}

type FileBytes = Box<dyn Deref<Target = [u8]>>;

/// What is found out about a region when it is first needed.
#[derive(Default)]
struct RegionCache {
    is_plain_file: OnceCell<bool>,
    file: OnceCell<Option<FileBytes>>,
}

pub struct LiveAddressSpace {
    map: MemoryMap,
    regions: Vec<RegionCache>,
    memory: File,
    map_files: File,
}

impl LiveAddressSpace {
    pub fn open(folder: &ProcessFolder) -> Result<Self> {
        let open = |name, flags| {
            folder.open_memory_file(name, flags).context("the agent cannot read its memory")
        };
        let memory = open("mem", OFlags::RDONLY)?;
        let map = MemoryMap::parse(BufReader::new(open("maps", OFlags::RDONLY)?));
        let regions = map.0.iter().map(|_| RegionCache::default()).collect();
        Ok(Self { map, regions, memory, map_files: open("map_files", OFlags::PATH)? })
    }

    /// Returns an `O_PATH` handle on the mapped file, unless it is a device. The link leads to the
    /// file whatever has become of its name, and follows no link in the process's own root.
    fn plain_file(&self, region: &MemoryRegion) -> Option<File> {
        let name = format!("{:x}-{:x}", region.addresses.start, region.addresses.end);
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let file =
            File::from(rustix::fs::openat(&self.map_files, name, flags, Mode::empty()).ok()?);
        let file_system = rustix::fs::fstatfs(&file).ok()?.f_type;
        let is_plain =
            file.metadata().ok()?.is_file() && !KERNEL_FILE_SYSTEMS.contains(&file_system);
        is_plain.then_some(file)
    }

    /// A read of a device's mapping would call its driver, and could move pages off a GPU.
    fn is_readable(&self, index: usize, region: &MemoryRegion) -> bool {
        match region.backing {
            Backing::Anonymous | Backing::Vdso => true,
            Backing::File => {
                *self.regions[index].is_plain_file.get_or_init(|| self.plain_file(region).is_some())
            }
            Backing::Uprobes | Backing::Other => false,
        }
    }

    fn load(&self, region: &MemoryRegion) -> Option<FileBytes> {
        match region.backing {
            Backing::File => {
                let handle = self.plain_file(region)?;
                // Without this flag, a lease that the file's owner holds would make the open wait.
                let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
                let file = rustix::fs::open(sys::descriptor_path(&handle), flags, Mode::empty());
                Some(Box::new(raw::map_file(&file.ok()?.into())?))
            }
            Backing::Vdso => {
                let length = (region.addresses.end - region.addresses.start).min(MAX_VDSO_BYTES);
                Some(Box::new(self.bytes(region.addresses.start, length as usize)?))
            }
            _ => None,
        }
    }
}

impl AddressSpace for LiveAddressSpace {
    fn map(&self) -> &MemoryMap {
        &self.map
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let end = address.checked_add(buffer.len() as u64)?;
        let mut checked = address;
        while checked < end {
            let (index, region) = self.map.find(checked)?;
            if !self.is_readable(index, region) {
                return None;
            }
            checked = region.addresses.end;
        }
        self.memory.read_exact_at(buffer, address).ok()
    }

    fn file(&self, region: usize) -> Option<&[u8]> {
        let file = self.regions.get(region)?.file.get_or_init(|| self.load(&self.map.0[region]));
        file.as_ref().map(|bytes| &***bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn the_stack_reader_reads_private_files_but_no_device_and_no_shared_memory() -> Result<()> {
        const PRIVATE: u32 = 0x12;
        const SHARED: u32 = 0x11;
        let (page, first) = (rustix::param::page_size() as u64, 0x1000_0000);
        let mut child = sim::Caller::spawn(&mut Command::new(sim::caller()))?;
        let plain = sim::caller().display().to_string();
        for ((path, flags), index) in
            [(&*plain, PRIVATE), ("/dev/zero", PRIVATE), (&plain, SHARED)].iter().zip(0..)
        {
            let (file, address) =
                (child.ask(&format!("call 1 open \"{path} 0"))?, first + index * page);
            let mapped = child.ask(&format!("call 1 mmap {address} {page} 5 {flags} {file} 0"))?;
            assert_eq!(mapped, address.to_string());
        }
        let space = LiveAddressSpace::open(&ProcessFolder::of_child(child.pid())?)?;
        let file_at = |address| space.file(space.map().find(address).unwrap().0);
        assert_eq!(space.bytes(first, 4).as_deref(), Some(&b"\x7fELF"[..]));
        assert!(file_at(first).is_some());
        for address in [first + page - 4, first + page, first + 2 * page] {
            space.memory.read_exact_at(&mut [0; 8], address)?;
            assert_eq!(space.word(address), None);
            assert!(file_at(address + 4).is_none());
        }
        Ok(())
    }
}
