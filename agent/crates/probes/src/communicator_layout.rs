//! Learns where a copy of NCCL keeps a communicator's identity, by decoding its getters.
//!
//! The struct is private and changes with each release, but since 2.18 it has had these fields side
//! by side:
//!
//! ```text
//! uint64_t commHash;   R - 8
//! int rank;            R       ncclCommUserRank loads it
//! int nRanks;          R + 4   ncclCommCount
//! int cudaDev;         R + 8   ncclCommCuDevice
//! ```
//!
//! Before 2.18 the word at R - 8 is the start of the unique id, which must never be exported. The
//! getters look the same there, so the version decides. The file may be a tenant's: it is never
//! run, and a layout that it fakes misleads only about that tenant's own processes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, OpKind, Register};

use crate::elf::{self, FunctionCode};

/// The names of all NCCL's functions start with this.
pub(crate) const SYMBOL_PREFIX: &str = "nccl";
const GET_SIZE: &str = "ncclCommCount";
const GETTERS: [&str; 3] = ["ncclCommUserRank", GET_SIZE, "ncclCommCuDevice"];
const GET_VERSION: &str = "ncclGetVersion";
const QUERY_PROPERTIES: &str = "ncclCommQueryProperties";
/// The longest of these functions has under 2 KiB in NVIDIA's builds.
const MAX_FUNCTION_BYTES: u64 = 16 << 10;
/// The identity follows the channels, which take several KiB. Other structs that a getter reads are
/// smaller than that.
const FIELD_OFFSETS: Range<u64> = 0x400..1 << 24;
/// The offset of `commHash` in the public `ncclCommProperties_t`.
const HASH_PROPERTY_OFFSET: u64 = 56;
/// A compiler may put this many instructions between a load and the store of its value.
const MAX_COPY_DISTANCE: usize = 8;

/// These are values of `NCCL_VERSION_CODE`.
const FIRST_WITH_HASH: u32 = 21800;
const FIRST_WITH_MAGIC: u32 = 22100;
const FIRST_UNCHECKED: u32 = 23300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LearnedLayout {
    /// The offset of `rank`. The hash is 8 bytes before it, and the size 4 bytes after it.
    pub rank_offset: u32,
    /// Whether a communicator has to start with NCCL's magic number to be believed.
    pub has_magic: bool,
}

/// The error says why this file's communicators have no identity.
pub fn learn(file: &File) -> Result<LearnedLayout> {
    learn_from(file)
}

/// Reads the file from any source of bytes, which lets the fuzzer call it too.
pub fn learn_from(file: impl Read + Seek + Clone) -> Result<LearnedLayout> {
    ensure!(cfg!(target_arch = "x86_64"), "NCCL's layout is learned only on x86-64");
    let wanted = GETTERS.into_iter().chain([GET_VERSION, QUERY_PROPERTIES]).collect();
    let functions = elf::search(file, SYMBOL_PREFIX, &wanted, MAX_FUNCTION_BYTES)?;
    let decode = |name| instructions(functions.get(name)?);
    let [rank, size, device] = GETTERS.map(|name| {
        let code = decode(name).with_context(|| format!("it has no readable {name}"))?;
        loaded_field(&code).with_context(|| format!("its {name} does not load exactly one field"))
    });
    judge(&Evidence {
        rank: rank?,
        size: size?,
        device: device?,
        version: decode(GET_VERSION).and_then(|code| stored_constant(&code)),
        hashes: decode(QUERY_PROPERTIES).map(|code| hash_sources(&code)).unwrap_or_default(),
    })
}

/// Whether the file has NCCL's own code, in any version. A library that wraps NCCL has the same
/// names, and probes on both would count each call twice. But a wrapper's getter loads no field.
pub(crate) fn has_nccl(file: &File) -> bool {
    let functions = elf::search(file, SYMBOL_PREFIX, &[GET_SIZE].into(), MAX_FUNCTION_BYTES);
    let getter = functions.ok().and_then(|functions| instructions(functions.get(GET_SIZE)?));
    cfg!(target_arch = "x86_64") && getter.is_some_and(|code| loaded_field(&code).is_some())
}

fn instructions(function: &FunctionCode) -> Option<Vec<Instruction>> {
    Some(Decoder::new(64, function.whole()?, DecoderOptions::NONE).into_iter().collect())
}

/// What the code says. All but the version are offsets in the communicator.
struct Evidence {
    rank: u32,
    size: u32,
    device: u32,
    version: Option<u32>,
    hashes: BTreeSet<u32>,
}

fn judge(evidence: &Evidence) -> Result<LearnedLayout> {
    let &Evidence { rank, size, device, version, ref hashes } = evidence;
    ensure!(
        rank.is_multiple_of(8) && size == rank + 4 && device == rank + 8,
        "its communicators have an unknown layout: the rank is at {rank:#x}, the size at {size:#x} \
         and the device at {device:#x}"
    );
    ensure!(
        hashes.iter().all(|hash| hash + 8 == rank),
        "its communicators have an unknown layout: the hash is not in front of the rank"
    );
    if let Some(version) = version {
        ensure!(version >= FIRST_WITH_HASH, "NCCL before 2.18 has no hash in its communicators");
        ensure!(
            version < FIRST_UNCHECKED || !hashes.is_empty(),
            "it is newer than NCCL 2.32, and its {QUERY_PROPERTIES} does not show where the hash is"
        );
    }
    // A release that has the magic has the hash too, so the magic can stand in for the version.
    let has_magic = version.is_none_or(|version| version >= FIRST_WITH_MAGIC);
    Ok(LearnedLayout { rank_offset: rank, has_magic })
}

/// The offset of the only 32-bit field that the code loads from deep inside a struct.
fn loaded_field(code: &[Instruction]) -> Option<u32> {
    only(code.iter().filter(|load| load.code() == Code::Mov_r32_rm32).filter_map(field_offset))
}

/// The only constant that the code stores through a pointer.
fn stored_constant(code: &[Instruction]) -> Option<u32> {
    let stores = code.iter().filter(|store| store.code() == Code::Mov_rm32_imm32);
    only(stores.filter(|store| displacement(store) == Some(0)).map(Instruction::immediate32))
}

/// The offsets of the 64-bit fields that the code copies into the hash property.
fn hash_sources(code: &[Instruction]) -> BTreeSet<u32> {
    let is_hash_store = |store: &Instruction| {
        store.code() == Code::Mov_rm64_r64 && displacement(store) == Some(HASH_PROPERTY_OFFSET)
    };
    let stores = code.iter().enumerate().filter(|(_, store)| is_hash_store(store));
    stores
        .filter_map(|(position, store)| {
            let mut earlier = code[..position].iter().rev().take(MAX_COPY_DISTANCE);
            let load = earlier.find(|instruction| {
                instruction.op0_register().full_register() == store.op1_register()
            })?;
            field_offset(load).filter(|_| load.code() == Code::Mov_r64_rm64)
        })
        .collect()
}

fn field_offset(instruction: &Instruction) -> Option<u32> {
    displacement(instruction).filter(|offset| FIELD_OFFSETS.contains(offset))?.try_into().ok()
}

/// The displacement of an operand that is a pointer plus a constant. Locals, globals and
/// thread-locals have none.
fn displacement(instruction: &Instruction) -> Option<u64> {
    let base = instruction.memory_base();
    let is_field = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && base.is_gpr64()
        && base != Register::RSP
        && instruction.memory_index() == Register::None
        && !instruction.has_segment_prefix();
    is_field.then(|| instruction.memory_displacement64())
}

/// The value, if there is one and all are equal.
fn only(mut values: impl Iterator<Item = u32>) -> Option<u32> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use super::*;

    /// The simulated communicator has the start magic, its channels, the id's start and the hash.
    const RANK: u32 = 8 + 0x3000 + 8 + 8;
    const WITH_MAGIC: LearnedLayout = LearnedLayout { rank_offset: RANK, has_magic: true };

    /// Learns from the simulated NCCL, after replacing bytes that occur in it.
    fn learn_patched(patches: &[(&[u8], &[u8])]) -> Result<LearnedLayout> {
        let mut bytes = std::fs::read(sim::libnccl())?;
        for (old, new) in patches {
            let starts = (0..bytes.len()).filter(|start| bytes[*start..].starts_with(old));
            let starts: Vec<_> = starts.collect();
            assert!(!starts.is_empty(), "{old:x?} is not in the file");
            for start in starts {
                bytes[start..start + new.len()].copy_from_slice(new);
            }
        }
        learn_from(std::io::Cursor::new(bytes.as_slice()))
    }

    fn assert_refused(result: Result<LearnedLayout>, reason: &str) {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }

    #[test]
    fn the_layout_is_learned_from_the_getters() -> Result<()> {
        assert_eq!(learn(&File::open(sim::libnccl())?)?, WITH_MAGIC);
        assert_eq!(learn(&File::open(sim::framework_with_hidden_nccl())?)?, WITH_MAGIC);
        let older = learn(&File::open(sim::libnccl_without_magic())?)?;
        assert_eq!(older, LearnedLayout { has_magic: false, ..WITH_MAGIC });
        Ok(())
    }

    #[test]
    fn another_layout_is_refused_with_its_reason() -> Result<()> {
        assert_refused(learn(&File::open(sim::libnccl_with_unknown_layout())?), "unknown layout");
        assert_refused(learn(&File::open(sim::libcuda())?), "no readable ncclCommUserRank");
        let moved_hash = learn_patched(&[(&(RANK - 8).to_le_bytes(), &(RANK - 16).to_le_bytes())]);
        assert_refused(moved_hash, "the hash is not in front of the rank");
        Ok(())
    }

    #[test]
    fn the_version_decides_whether_the_word_before_the_rank_is_the_hash() -> Result<()> {
        let [own, old, new] = [23203u32, 21701, 24001].map(u32::to_le_bytes);
        assert_refused(learn_patched(&[(&own, &old)]), "before 2.18");
        assert_eq!(learn_patched(&[(&own, &new)])?, WITH_MAGIC);
        let no_properties = (QUERY_PROPERTIES.as_bytes(), &b"x"[..]);
        assert_eq!(learn_patched(&[no_properties])?, WITH_MAGIC);
        assert_refused(learn_patched(&[(&own, &new), no_properties]), "newer than");
        assert_eq!(learn_patched(&[(&own, &old), (GET_VERSION.as_bytes(), b"x")])?, WITH_MAGIC);
        Ok(())
    }

    #[test]
    fn a_getter_with_two_fields_gives_neither() {
        let field = |code: &[u8]| {
            let code: Vec<_> = Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect();
            loaded_field(&code)
        };
        // These load eax from 0x2000(%rdi), 0x2004(%rdi), 0x2004(%rsp) and 0x2004(%rip).
        let (first, second) = (b"\x8b\x87\x00\x20\0\0", b"\x8b\x87\x04\x20\0\0");
        let (local, global) = (b"\x8b\x84\x24\x04\x20\0\0", b"\x8b\x05\x04\x20\0\0");
        assert_eq!(field(&[&local[..], global, first, first].concat()), Some(0x2000));
        assert_eq!(field(&[&first[..], second].concat()), None);
    }
}
