//! Finds the instructions to probe in a `libtorch_cpu.so`.
//!
//! ```text
//! record_function_enter_new(name, args)        exported; from 2.0, Python's ranges begin here
//! record_function_enter_legacy(name, args)     before 2.0 they begin here
//!     record_function_enter(name, args, rec)   both call this
//! record_function_exit_new, _exit_legacy       each ends in a jump to rec.end()
//! ```
//!
//! The address of `rec` is the range's id. Only the first function is left in a stripped build.
//! `RecordFunction::end` itself is exported too, but many operators call it.

use std::fs::File;

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::range::{self, flag};
use anyhow::{Result, bail};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use warpwatch_model::cuda::mapped_file_name;

use crate::elf::{self, FunctionCode};
use crate::links::{AttachPoint, Program};
use crate::probe_sites::{self, MAX_CODE_BYTES, ProbeSite};

const NAMESPACE: &str = "_ZN5torch8autograd8profiler";
/// libstdc++ has two layouts of `std::string`. PyPI's builds up to 2.5 have the first.
const STRINGS: [&str; 2] = ["Ss", "NSt7__cxx1112basic_string"];
/// An `L` marks a function that is static, as these are from 2.1 on.
const LINKAGES: [&str; 2] = ["L", ""];
/// On x86-64 the address of the result takes the first register.
const NAME_IN_OUTER_ENTER: u8 = cfg!(target_arch = "x86_64") as u8;

/// Whether a path in /proc/PID/maps names a copy of the library, perhaps with the hash that a wheel adds.
pub fn is_libtorch(path: &[u8]) -> bool {
    let rest = mapped_file_name(path).strip_prefix(b"libtorch_cpu");
    rest.is_some_and(|rest| rest.first().is_none_or(|next| b".- ".contains(next)))
}

/// The probes of one file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RangeSites {
    /// The ends come first, so that no range is seen to begin that cannot be seen to end.
    pub points: Vec<AttachPoint>,
    /// What the probes cannot show in this file, and why.
    pub limitation: Option<String>,
}

impl RangeSites {
    pub fn of(file: &File) -> Self {
        let points = find(file);
        let limitation = match &points {
            Err(why) => Some(format!("shows no steps: {why:#}")),
            Ok(points) if points.iter().any(|at| at.cookie.flags & flag::ENDS_UNSEEN != 0) => Some(
                "shows steps but no data wait, because it lacks the symbol record_function_exit"
                    .to_owned(),
            ),
            Ok(_) => None,
        };
        Self { points: points.unwrap_or_default(), limitation }
    }
}

fn find(file: &File) -> Result<Vec<AttachPoint>> {
    let linked = |name: &str| LINKAGES.map(|linkage| format!("{NAMESPACE}{linkage}{name}"));
    let outer = STRINGS.map(|string| format!("{NAMESPACE}25record_function_enter_newERK{string}*"));
    let inner = STRINGS.map(|string| {
        linked(&format!("21record_function_enterERK{string}*RN2at14RecordFunctionE"))
    });
    let (new, legacy) =
        (linked("24record_function_exit_newE*"), linked("27record_function_exit_legacyE*"));
    let patterns = [&outer, inner.as_flattened(), &new, &legacy].concat();
    let wanted = patterns.iter().map(String::as_str).collect();
    let found = elf::search(file, NAMESPACE, &wanted, MAX_CODE_BYTES)?;
    let first = |patterns: &[String]| patterns.iter().find_map(|name| found.get(name.as_str()));

    let Some(outer) = first(&outer) else {
        bail!("it has no record_function_enter_new that takes one of libstdc++'s strings");
    };
    let outer_enter = |flags| point(outer.sites().entry, flags, NAME_IN_OUTER_ENTER, ABSENT);
    let Some(new) = first(&new) else { return Ok(vec![outer_enter(flag::ENDS_UNSEEN)]) };
    let by_id = || {
        let inner = first(inner.as_flattened()).filter(|inner| calls(outer, inner))?;
        let exits = [new].into_iter().chain(first(&legacy));
        let exits = exits.map(|exit| Some(point(tail_jump(exit)?, flag::END, ABSENT, 0)));
        exits.chain([Some(point(cheapest_entry(inner), 0, 0, 2))]).collect::<Option<Vec<_>>>()
    };
    let by_order = || vec![point(new.sites().entry, flag::END, ABSENT, ABSENT), outer_enter(0)];
    let mut points = by_id().unwrap_or_else(by_order);
    points.dedup_by_key(|point| point.file_offset);
    Ok(points)
}

/// `name` and `id` are the positions of those arguments.
fn point(site: ProbeSite, flags: u8, name: u8, id: u8) -> AttachPoint {
    let cookie = Cookie {
        api: range::API,
        shape: shape::VALUES,
        flags: flags | if site.is_stepped { flag::STEPPED } else { 0 },
        operands: [name, id, ABSENT],
        ..Cookie::PLAIN
    };
    AttachPoint { file_offset: site.file_offset, cookie, program: Program::Range }
}

/// An instruction's address is its offset in the file. There are none on another architecture.
fn instructions(function: &FunctionCode) -> impl Iterator<Item = (Instruction, ProbeSite)> {
    let code = if cfg!(target_arch = "x86_64") { function.start() } else { &[] };
    let decoder = Decoder::with_ip(64, code, function.file_offset, DecoderOptions::NONE);
    decoder.into_iter().take_while(|one| !one.is_invalid()).map(move |one| {
        let bytes = &code[(one.ip() - function.file_offset) as usize..];
        let is_stepped = !probe_sites::is_emulated(bytes);
        (one, ProbeSite { file_offset: one.ip(), is_stepped, frame_bytes: 0 })
    })
}

/// A compiler may have put a copy of the callee in the caller, and a probe would then miss those calls.
fn calls(caller: &FunctionCode, callee: &FunctionCode) -> bool {
    instructions(caller)
        .any(|(one, _)| one.is_call_near() && one.near_branch_target() == callee.file_offset)
}

/// The jump that a function without branches ends in. The callee's arguments are in place there.
fn tail_jump(function: &FunctionCode) -> Option<ProbeSite> {
    let goes_on =
        |one: &Instruction| matches!(one.flow_control(), FlowControl::Next | FlowControl::Call);
    let (last, site) = instructions(function).find(|(one, _)| !goes_on(one))?;
    let leaves = last.is_jmp_near_indirect() || last.is_jmp_short_or_near();
    (leaves && function.whole()?.len() as u64 == last.next_ip() - function.file_offset)
        .then_some(site)
}

/// The first instruction that the kernel emulates, if the name and the id are still in rdi and rdx there.
fn cheapest_entry(function: &FunctionCode) -> ProbeSite {
    let keeps_arguments = |one: &Instruction| match one.mnemonic() {
        Mnemonic::Endbr64 | Mnemonic::Test | Mnemonic::Cmp => true,
        Mnemonic::Mov => {
            one.op0_kind() == OpKind::Register
                && ![Register::RDI, Register::RDX].contains(&one.op0_register().full_register())
        }
        _ => false,
    };
    let first_other = instructions(function).find(|(one, _)| !keeps_arguments(one));
    first_other
        .map(|(_, site)| site)
        .filter(|site| !site.is_stepped)
        .unwrap_or(function.sites().start)
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use sim::Libtorch;

    use super::*;

    /// Each probe's flags, and whether it reads an id.
    fn probes(library: Libtorch) -> Vec<(u8, bool)> {
        let points = find(&File::open(library.path()).unwrap()).unwrap();
        points.iter().map(|at| (at.cookie.flags, at.cookie.operands[1] != ABSENT)).collect()
    }

    #[test]
    fn ranges_have_ids_and_emulated_probes_where_the_code_allows() {
        assert_eq!(probes(Libtorch::Current), [(flag::END, true), (0, true)]);
        assert_eq!(probes(Libtorch::OldStrings), [(flag::END, true), (0, true)]);
        let ids: Vec<_> = probes(Libtorch::Inlined).into_iter().map(|(_, has_id)| has_id).collect();
        assert_eq!(ids, [false, false]);
    }

    #[test]
    fn a_file_without_some_symbols_says_what_that_costs() {
        let sites = |path| RangeSites::of(&File::open(path).unwrap());
        assert_eq!(sites(Libtorch::Current.path()).limitation, None);
        let stripped = sites(Libtorch::Stripped.path());
        assert!(
            stripped.points.len() == 1 && stripped.limitation.unwrap().contains("no data wait")
        );
        let other = sites(sim::nvml());
        assert!(other.points.is_empty() && other.limitation.unwrap().contains("shows no steps"));
    }

    #[test]
    fn the_library_is_told_from_its_siblings_by_name() {
        for name in ["/a/libtorch_cpu.so", "/libtorch_cpu-1a2b.so", "/libtorch_cpu.so (deleted)"] {
            assert!(is_libtorch(name.as_bytes()), "{name}");
        }
        for name in
            ["/libtorch.so", "/libtorch_cuda.so", "/libtorch_cpu_x.so", "/libtorch_cpu.so/a"]
        {
            assert!(!is_libtorch(name.as_bytes()), "{name}");
        }
    }
}
