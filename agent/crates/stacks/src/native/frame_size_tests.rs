//! Holds the frame sizes that are worked out from code to the compiler's own unwind tables.

use std::path::Path;

use anyhow::{Context as _, Result};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection as _,
    X86_64,
};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{Object as _, ObjectSection as _};
use sim::Outside;

use super::frame_size::shape_at;

#[derive(Debug, Default)]
struct Tally {
    /// At these calls the table has the frame's size, which the code has to give too.
    right: usize,
    wrong: usize,
    /// At these calls the table needs rbp.
    found: usize,
    misaligned: usize,
    unknown: usize,
}

/// Tries the last call of each function.
fn tally(library: &Path) -> Result<Tally> {
    let bytes = std::fs::read(library)?;
    let file = object::File::parse(&*bytes)?;
    let [text, section] = [".text", ".eh_frame"].map(|name| file.section_by_name(name));
    let (text, section) = text.zip(section).context("no code")?;
    let frames = EhFrame::new(section.data()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut context, mut tally) =
        (frames.entries(&bases), UnwindContext::new(), Tally::default());
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let function = partial.parse(EhFrame::cie_from_offset)?;
        let start = function.initial_address();
        let Some(code) = text.data_range(start, function.len())?.filter(|code| code.len() < 2048)
        else {
            continue;
        };
        let calls = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        let Some(call) = calls.filter(|one| one.mnemonic() == Mnemonic::Call).last() else {
            continue;
        };
        let mut rule_at = |address| {
            function
                .unwind_info_for_address(&frames, &bases, &mut context, address)
                .map(|row| row.cfa().clone())
        };
        let is_whole_function =
            rule_at(start)? == CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 };
        let CfaRule::RegisterAndOffset { register, offset } = rule_at(start + call.ip())? else {
            continue;
        };
        let shape = shape_at(code, call.ip());
        match (register, shape, shape.and_then(|shape| shape.frame_pointer(0))) {
            (X86_64::RSP, Some(shape), _) if is_whole_function && shape.depth + 8 == offset => {
                tally.right += 1
            }
            (X86_64::RSP, Some(_), _) if is_whole_function => tally.wrong += 1,
            // The ABI has both the stack pointer at a call and a frame pointer at multiples of 16.
            (X86_64::RBP, _, Some(above)) if above % 16 == 0 => tally.found += 1,
            (X86_64::RBP, _, Some(_)) => tally.misaligned += 1,
            (X86_64::RBP, _, None) => tally.unknown += 1,
            _ => {}
        }
    }
    Ok(tally)
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn the_stack_frames_of_the_real_libcuda_have_the_sizes_that_its_code_gives() -> Result<()> {
    let tally = tally(&Outside::Libcuda595.path())?;
    assert!(tally.right > 1000 && tally.wrong == 0, "{tally:?}");
    // A compiler does not align the stack for a function of its own that needs no alignment.
    assert!(
        tally.misaligned * 1000 < tally.found && tally.unknown * 100 < tally.found,
        "{tally:?}"
    );
    Ok(())
}
