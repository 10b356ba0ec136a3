//! Checks the choice of probe sites on functions in assembly. A label in capitals marks each site
//! that is expected.

use std::collections::HashMap;
use std::fs::File;
use std::process::Command;

use object::{Object as _, ObjectSymbol as _};
use proptest::prelude::*;

use crate::elf;
use crate::probe_sites::{self, FunctionSites};

const COMPARE: &str = "cmpl $0x321cba00, state(%rip)";

struct Assembled {
    sites: FunctionSites,
    /// The file offset of each label.
    labels: HashMap<String, u64>,
}

/// Builds a library with one export. Statements are separated by semicolons.
fn assemble(body: &str) -> Assembled {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("f.s"), folder.path().join("f.so"));
    let body = body.replace("COMPARE", COMPARE);
    let text = format!(
        ".text; .globl f; .type f, @function; f: {body}; .size f, . - f; other: ret
         .data; state: .long 0; slot: .quad other\n"
    );
    std::fs::write(&source, text).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-nostdlib", "-o"]).arg(&library).arg(source);
    assert!(compiler.status().unwrap().success(), "{body}");

    let mut exports = elf::exports(&File::open(&library).unwrap(), &["f"].into()).unwrap();
    let sites = exports.sites.remove("f").unwrap();
    let bytes = std::fs::read(library).unwrap();
    let file = object::File::parse(bytes.as_slice()).unwrap();
    let shift = file.symbol_by_name("f").unwrap().address() - sites.start.file_offset;
    let labels = file
        .symbols()
        .map(|symbol| (symbol.name().unwrap().to_owned(), symbol.address().wrapping_sub(shift)));
    Assembled { sites, labels: labels.collect() }
}

/// Expects a guard at `GUARD` if there is such a label, and exits at those that start with `EXIT`.
/// `frames` has the frame's size at each, the guard's first.
#[track_caller]
fn assert_wrapper(body: &str, frames: &[u64]) {
    let Assembled { sites, labels } = assemble(body);
    let wrapper = sites.wrapper.unwrap_or_else(|| panic!("no wrapper: {body}"));
    assert_eq!(wrapper.guard.map(|guard| guard.file_offset), labels.get("GUARD").copied());
    let exits = labels.iter().filter(|(name, _)| name.starts_with("EXIT"));
    let mut expected: Vec<_> = exits.map(|(_, offset)| *offset).collect();
    expected.sort_unstable();
    assert_eq!(wrapper.exits.iter().map(|exit| exit.file_offset).collect::<Vec<_>>(), expected);
    let found = wrapper.guard.iter().chain(&wrapper.exits).map(|site| site.frame_bytes);
    assert_eq!(found.collect::<Vec<_>>(), frames);
}

#[test]
fn other_registers_encodings_and_block_orders_make_a_wrapper_too() {
    assert_wrapper(
        "endbr64; push %rbx; COMPARE; GUARD: {disp32} je 2f; push 16(%rsp); push 16(%rsp)
         call other; mov %eax, %ebx; pop %rdx; pop %rcx; test %ebx, %ebx; EXIT: {disp32} jne 3f
         1: mov %ebx, %eax; pop %rbx; ret; 2: mov $4, %ebx; jmp 1b; 3: call other; jmp 1b",
        &[8, 8],
    );
    assert_wrapper(
        "COMPARE; GUARD: jne 1f; mov $4, %eax; ret; 1: sub $24, %rsp; call *slot(%rip)
         mov %eax, 12(%rsp); cmpl $0, 12(%rsp); EXIT: je 2f; call other; mov 12(%rsp), %eax
         add $24, %rsp; ret; 2: xor %eax, %eax; lea 24(%rsp), %rsp; ret",
        &[0, 24],
    );
}

#[test]
fn a_wrapper_needs_neither_a_guard_nor_a_test() {
    assert_wrapper("push %rax; call other; test %eax, %eax; EXIT: je 1f; 1: pop %rdx; ret", &[8]);
    assert_wrapper("push %rax; call other; pop %rdx; EXIT: ret", &[0]);
}

#[test]
fn the_returns_are_the_exits_if_the_result_is_not_in_eax_at_the_jump() {
    assert_wrapper(
        "push %r12; COMPARE; GUARD: je 2f; push 24(%rsp); push 24(%rsp); call *slot(%rip)
         mov %eax, %r12d; pop %rax; pop %rdx; test %r12d, %r12d; jne 1f
         mov %r12d, %eax; pop %r12; EXIT1: ret
         1: call other; mov %r12d, %eax; pop %r12; EXIT2: ret
         2: mov $4, %eax; pop %r12; ret",
        &[8, 0, 0],
    );
}

#[test]
fn a_guard_that_cannot_stand_for_its_path_leaves_that_to_an_exit() {
    let call = "push %rax; call other; pop %rdx; test %eax, %eax";
    let another_result =
        format!("COMPARE; je 2f; {call}; EXIT1: je 1f; 1: ret; 2: mov $3, %eax; EXIT2: ret");
    assert_wrapper(&another_result, &[0, 0]);
    let lost_argument = another_result.replace("$3", "$4").replace("COMPARE", "inc %r9; COMPARE");
    assert_wrapper(&lost_argument, &[0, 0]);
    let shared_return = "je 1f; EXIT1: ret; 2: mov $3, %eax; 1: EXIT2: ret";
    assert_wrapper(&format!("COMPARE; je 2f; {call}; {shared_return}"), &[0, 0]);
    assert_wrapper("COMPARE; je 2f; call other; 1: EXIT: ret; 2: mov $4, %eax; jmp 1b", &[0]);
}

#[test]
fn one_doubt_is_enough_to_leave_no_wrapper() {
    let sound = "COMPARE; GUARD: je 2f; push %rbp; mov %rsp, %rbp; sub $16, %rsp; 3: call other
         test %eax, %eax; EXIT: jne 1f; nop; leave; ret
         1: mov %eax, -4(%rbp); call *slot(%rip); mov -4(%rbp), %eax; leave; ret
         2: mov $4, %eax; ret";
    assert_wrapper(sound, &[0, 24]);
    assert_wrapper(&sound.replace("$16", "$2024"), &[0, 2032]);
    for (doubt, old, new) in [
        ("a tail jump", "3: call other", "leave; jmp *slot(%rip)"),
        ("a jump out of the symbol", "nop; leave; ret", "leave; jmp other"),
        ("more work after a success", "nop", "call other; xor %eax, %eax"),
        ("another result after a success", "nop", "mov $1, %eax"),
        ("a second call before the exit", "3: call other", "call other; call other"),
        ("a changed result", "test %eax, %eax", "inc %eax; test %eax, %eax"),
        ("a result that is partly overwritten", "test %eax, %eax", "test %eax, %eax; mov $0, %al"),
        ("a test of something else", "test %eax, %eax", "test %edx, %edx"),
        ("flags of something else", "EXIT:", "inc %edx;"),
        ("an error that is lost", "mov -4(%rbp), %eax", "nop"),
        ("an error that is overwritten", "call *slot(%rip)", "movb $0, -3(%rbp)"),
        ("an error that the log may change", "call *slot", "lea -4(%rbp), %rdi; call *slot"),
        ("an error that the log's frame covers", "-4(%rbp)", "-20(%rbp)"),
        ("a retry", "call *slot(%rip)", "jc 3b"),
        ("a replaced return address", "nop", "mov %rdx, 8(%rbp)"),
        ("a write with an index", "nop", "movb $0, -8(%rbp,%rdx)"),
        ("a return from inside the frame", "nop; leave", "nop"),
        ("a frame of unknown size", "sub $16, %rsp", "and $-32, %rsp"),
        ("a frame that is too large", "$16", "$2032"),
        ("a frame of no whole words", "$16", "$20"),
        ("a jump that the kernel refuses to probe", "EXIT:", ".byte 0x3e;"),
        ("a branch that is no guard", "COMPARE", "test %rdi, %rdi"),
        ("a call at shutdown", "2: mov", "2: call other; mov"),
        ("a system call", "nop", "syscall"),
        ("an endless loop", "nop", "jmp ."),
    ] {
        assert_eq!(assemble(&sound.replace(old, new)).sites.wrapper, None, "{doubt}");
    }
}

#[test]
fn the_entry_skips_only_endbr64_and_the_guards_compare() {
    for (body, is_stepped) in [
        ("COMPARE; ENTRY: je 1f; jmp *slot(%rip); 1: ret", false),
        ("endbr64; COMPARE; ENTRY: {disp32} je 1f; 1: ret", false),
        ("endbr64; ENTRY: push %r12; pop %r12; ret", false),
        ("ENTRY: push %rbp; COMPARE; je 1f; 1: pop %rbp; ret", false),
        ("ENTRY: COMPARE; push %rbp; pop %rbp; ret", true),
        ("ENTRY: cmpl $0x321cba01, state(%rip); je 1f; 1: ret", true),
        ("ENTRY: endbr64; 1: dec %edi; jne 1b; ret", true),
    ] {
        let Assembled { sites: FunctionSites { entry, .. }, labels } = assemble(body);
        assert_eq!((entry.file_offset, entry.is_stepped), (labels["ENTRY"], is_stepped), "{body}");
    }
}

#[test]
fn the_simulated_drivers_have_the_shapes_of_the_real_ones() {
    for (library, entry, guard) in [
        (sim::libcuda(), 10, Some((10, 0))),
        (sim::libcuda_with_push_prologue(), 0, Some((0x14, 24))),
        (sim::libcuda_with_tail_jumps(), 10, None),
    ] {
        let exports = elf::exports(&File::open(library).unwrap(), &["cuLaunchKernel"].into());
        let sites = &exports.unwrap().sites["cuLaunchKernel"];
        let start = sites.start.file_offset;
        assert_eq!(sites.entry.file_offset - start, entry);
        let found = sites.wrapper.as_ref().map(|wrapper| {
            assert!(matches!(wrapper.exits[..], [exit] if !exit.is_stepped));
            let guard = wrapper.guard.unwrap();
            (guard.file_offset - start, guard.frame_bytes)
        });
        assert_eq!(found, guard);
    }
}

/// The code of a simulated export, with what follows it.
fn simulated_code(library: std::path::PathBuf) -> Vec<u8> {
    let bytes = std::fs::read(library).unwrap();
    let exports = elf::find(bytes.as_slice(), &["cuLaunchKernel"].into()).unwrap();
    bytes[exports.sites["cuLaunchKernel"].start.file_offset as usize..][..128].to_vec()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..sim::seeded() })]

    #[test]
    fn a_damaged_wrapper_gives_no_site_outside_it(
        library in prop::sample::select(vec![sim::libcuda(), sim::libcuda_with_push_prologue()]),
        damage in prop::collection::vec((0..128usize, any::<u8>()), 1..6),
    ) {
        let mut code = simulated_code(library);
        for (index, byte) in damage {
            code[index] = byte;
        }
        let sites = probe_sites::find(&code, 1000, 128);
        prop_assert!(sites.all().all(|site| (1000..1128).contains(&site.file_offset)));
    }
}
