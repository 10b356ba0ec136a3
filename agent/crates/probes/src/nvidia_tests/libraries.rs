//! Checks the symbol table and the probe sites against NVIDIA's libraries.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt as _;

use sim::Outside;
use warpwatch_model::cuda::Api;
use warpwatch_model::probes::ResultsMode;

use super::exports;
use crate::elf;
use crate::probe_sites::FunctionSites;
use crate::targets::Targets;

#[test]
#[ignore = "needs NVIDIA's files"]
fn the_table_and_the_real_exports_agree() {
    let (traced, compilers): (BTreeSet<_>, BTreeSet<_>) = Api::exports(ResultsMode::All)
        .map(|(name, _)| name)
        .filter(|name| !name.starts_with("nccl"))
        .partition(|name| name.starts_with("cu"));
    let exported = &exports(Outside::Nvrtc) | &exports(Outside::NvJitLink);
    assert!(compilers.iter().all(|name| exported.contains(name) || name.starts_with("__")));
    let mut versions = exported.iter().filter(|name| name.starts_with("__nvJitLinkComplete"));
    assert!(versions.clone().count() > 1 && versions.all(|name| compilers.contains(name)));

    let newest = exports(Outside::Libcuda595);
    assert_eq!(traced.difference(&newest).collect::<Vec<_>>(), Vec::<&String>::new());

    let older = exports(Outside::Libcuda575);
    let is_from_cuda_13 = |name: &&String| {
        ["BatchAsync_v2", "WithAttributes", "cuCtxSynchronize_v2"]
            .iter()
            .any(|part| name.contains(part))
    };
    assert!(traced.difference(&older).all(|name| is_from_cuda_13(&name)));

    for name in newest.union(&older) {
        let is_work =
            ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset", "cuMemAlloc", "cuMemFree"]
                .iter()
                .any(|family| name.starts_with(family))
                || name.contains("Synchronize");
        let has_32_bit_sizes = traced.contains(&format!("{name}_v2")) && !name.contains("Batch");
        let runs_on_the_host = name.starts_with("cuLaunchHostFunc");
        assert!(
            !is_work || traced.contains(name) || has_32_bit_sizes || runs_on_the_host,
            "{name} is not traced"
        );
    }
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn entry_probes_land_on_the_guards_jump_in_595_and_575() {
    for library in [Outside::Libcuda595, Outside::Libcuda575] {
        let file = File::open(library.path()).unwrap();
        let exported = exports(library);
        let points = Targets::new(ResultsMode::All, &[]).functions(&file, b"").unwrap();
        assert_eq!(
            points.len(),
            Api::exports(ResultsMode::All).filter(|(name, _)| exported.contains(name)).count()
        );
        for point in points {
            assert_eq!(point.entry().cookie.flags & agent_common::cookie::Cookie::STEPPED, 0);
            let mut byte = [0];
            file.read_exact_at(&mut byte, point.entry().file_offset).unwrap();
            assert!(matches!(byte[0], 0x74 | 0x0f), "{library:?}: {point:?} is on {byte:02x?}");
        }
    }
}

fn traced_sites(library: Outside) -> HashMap<String, FunctionSites> {
    let names: Vec<_> = Api::exports(ResultsMode::All).map(|(name, _)| name).collect();
    let file = File::open(library.path()).unwrap();
    elf::exports(&file, &names.iter().map(String::as_str).collect()).unwrap().sites
}

#[test]
#[ignore = "needs every driver's libcuda"]
fn every_traced_export_is_a_wrapper_from_driver_575_on() {
    const TEST_EAX: [u8; 2] = [0x85, 0xc0];
    const SHUTTING_DOWN: [u8; 4] = [0x00, 0xba, 0x1c, 0x32];
    const RET: u8 = 0xc3;
    // The counts are of the exports that end at the jump, and of those that end at their `ret`s.
    for (library, counts, entry, guard_at) in [
        (Outside::Libcuda595, (190, 0), 10, (10, 0)),
        (Outside::Libcuda590, (180, 6), 0, (0x14, 24)),
        (Outside::Libcuda575, (177, 4), 0, (0x14, 24)),
    ] {
        let bytes = std::fs::read(library.path()).unwrap();
        let (mut at_the_jump, mut at_returns) = (0, BTreeSet::new());
        for (name, sites) in traced_sites(library) {
            let about = format!("{library:?}: {name}: {sites:x?}");
            let start = sites.start.file_offset;
            assert_eq!(sites.entry.file_offset - start, entry, "{about}");
            let wrapper = sites.wrapper.expect(&about);
            let guard = wrapper.guard.expect(&about);
            assert_eq!((guard.file_offset - start, guard.frame_bytes), guard_at, "{about}");
            assert!(bytes[..guard.file_offset as usize].ends_with(&SHUTTING_DOWN), "{about}");
            if let [exit] = wrapper.exits[..] {
                assert!(bytes[..exit.file_offset as usize].ends_with(&TEST_EAX), "{about}");
                assert_eq!((exit.is_stepped, exit.frame_bytes), (false, 24), "{about}");
                at_the_jump += 1;
            } else {
                let opcodes = wrapper.exits.iter().map(|exit| bytes[exit.file_offset as usize]);
                assert_eq!(opcodes.collect::<Vec<_>>(), [RET; 2], "{about}");
                at_returns.insert(name);
            }
        }
        assert_eq!((at_the_jump, at_returns.len()), counts, "{library:?}: {at_returns:?}");
    }
}

#[test]
#[ignore = "needs every driver's libcuda"]
fn no_traced_export_is_a_wrapper_in_drivers_535_and_550() {
    for (library, traced) in [(Outside::Libcuda550, 175), (Outside::Libcuda535, 170)] {
        let sites = traced_sites(library);
        assert_eq!(sites.len(), traced, "{library:?}");
        for (name, FunctionSites { start, entry, wrapper }) in sites {
            let found = (entry.file_offset - start.file_offset, entry.is_stepped, wrapper);
            assert_eq!(found, (10, false, None), "{library:?}: {name}");
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn the_compilers_and_nccl_have_no_wrappers_but_those_that_only_add_arguments() {
    for (library, expected) in [
        (Outside::Nvrtc, &["nvrtcCreateProgram"][..]),
        (Outside::NvJitLink, &[]),
        (Outside::Nccl, &["ncclBcast", "pncclBcast"]),
    ] {
        let (file, names) = (File::open(library.path()).unwrap(), exports(library));
        let found = elf::exports(&file, &names.iter().map(String::as_str).collect()).unwrap();
        assert!(found.sites.len() > 10, "{library:?}");
        let is_wrapper =
            |name: &&String| found.sites.get(*name).is_some_and(|sites| sites.wrapper.is_some());
        assert_eq!(names.iter().filter(is_wrapper).collect::<Vec<_>>(), expected);
    }
}
