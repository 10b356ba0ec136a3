//! Chooses the instructions to probe in a function, by decoding it.
//!
//! A return probe replaces the return address, so nothing can unwind through the call. An ordinary
//! probe near the function's end does no such harm, but it is only right if every way out is known.
//! From driver 575 on, each export is a wrapper that is small enough for that:
//!
//! ```text
//!         cmpl $0x321cba00, state(%rip)
//!         je   shutting_down              the guard
//!         (make a frame, and copy the stack arguments)
//!         call *slot(%rip)
//!         test %eax, %eax
//!         jne  failed                     the exit
//!         leave; ret
//! failed: (log the error, and return it)
//! shutting_down:
//!         mov  $4, %eax; ret
//! ```
//!
//! Registers, encodings and the order of the blocks are free. The code may be a tenant's, so the
//! work on a function is bounded.

use std::collections::{BTreeSet, HashSet};

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::symbolic_cpu::{SymbolicCpu, Value, ZeroFlag, is_shutdown_compare};

/// No more of a function is read. The drivers' longest wrapper has under 300 bytes.
pub(crate) const MAX_CODE_BYTES: u64 = 1024;
/// This much is enough to choose [`FunctionSites::entry`].
pub(crate) const PROLOGUE_BYTES: u64 = 32;
/// The instructions that are followed in one function, on all of its paths together.
const MAX_STEPS: u32 = 1000;
/// The attach cookie has one byte for the frame's size in words, and one value of it is reserved.
const FRAME_BYTES_LIMIT: u64 = 2040;
/// `CUDA_ERROR_DEINITIALIZED`.
const SHUTDOWN_RESULT: u32 = 4;

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeSite {
    pub file_offset: u64,
    /// Whether the kernel has to single-step the instruction, which costs more than emulating it.
    pub is_stepped: bool,
    /// How far the stack pointer is below where it was at the function's first instruction.
    pub frame_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSites {
    /// The function's first instruction.
    pub start: ProbeSite,
    /// The cheapest place with all argument registers intact and no frame, so that a return probe
    /// may go there too.
    pub entry: ProbeSite,
    /// Set only if every way out of the function is certain.
    pub wrapper: Option<WrapperSites>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrapperSites {
    /// The conditional jump after the compare with 0x321cba00. All argument registers are intact
    /// there. If the zero flag is set there, the function returns 4 without a call, and passes none
    /// of `exits`. Without a guard, every way out passes one of them.
    pub guard: Option<ProbeSite>,
    /// Every other path from the entry to a return passes exactly one of these, with the function's
    /// result in eax. It is the jump after the call where that will do, and else each `ret`.
    pub exits: Vec<ProbeSite>,
}

impl FunctionSites {
    /// Every site, some of them more than once.
    pub fn all(&self) -> impl Iterator<Item = &ProbeSite> {
        let of_wrapper =
            self.wrapper.iter().flat_map(|wrapper| wrapper.guard.iter().chain(&wrapper.exits));
        [&self.start, &self.entry].into_iter().chain(of_wrapper)
    }
}

/// `code` is what the file has from `file_offset` on, and the symbol claims `size` bytes of it.
pub(crate) fn find(code: &[u8], file_offset: u64, size: u64) -> FunctionSites {
    if !cfg!(target_arch = "x86_64") {
        let start = ProbeSite { file_offset, is_stepped: true, frame_bytes: 0 };
        return FunctionSites { start, entry: start, wrapper: None };
    }
    let function = FunctionCode { bytes: code, file_offset };
    // Code beyond the symbol's end may be shared, and a probe there would see other functions' calls.
    let own_bytes = code.get(..size as usize).unwrap_or(code);
    let mut walker = PathWalker {
        code: FunctionCode { bytes: own_bytes, file_offset },
        steps_left: MAX_STEPS,
        visited: HashSet::new(),
        closed: HashSet::new(),
    };
    FunctionSites {
        start: function.site(0, 0),
        entry: function.site(function.entry_offset(), 0),
        wrapper: walker.wrapper(),
    }
}

/// Every kernel emulates pushes, relative jumps and calls, and nop, if they have no prefix.
pub(crate) fn is_emulated(instruction: &[u8]) -> bool {
    matches!(
        instruction,
        [0x50..=0x57 | 0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..]
            | [0x41, 0x50..=0x57, ..]
            | [0x0f, 0x80..=0x8f, ..]
    )
}

/// A function's bytes. Offsets, and the addresses of decoded instructions, count from its start.
#[derive(Clone, Copy)]
struct FunctionCode<'a> {
    bytes: &'a [u8],
    file_offset: u64,
}

impl FunctionCode<'_> {
    fn bytes_from(&self, offset: u64) -> &[u8] {
        self.bytes.get(offset as usize..).unwrap_or_default()
    }

    /// Gives an invalid instruction outside the function.
    fn decode(&self, offset: u64) -> Instruction {
        Decoder::with_ip(64, self.bytes_from(offset), offset, DecoderOptions::NONE).decode()
    }

    fn is_emulated(&self, offset: u64) -> bool {
        is_emulated(self.bytes_from(offset))
    }

    fn site(&self, offset: u64, frame_bytes: u64) -> ProbeSite {
        let is_stepped = !self.is_emulated(offset);
        ProbeSite { file_offset: self.file_offset + offset, is_stepped, frame_bytes }
    }

    /// The kernel has to single-step `endbr64` and a compare, which costs about four times as much
    /// as emulating the push or the jump after them. They change only flags, so they can be
    /// skipped. Nothing else is, since a loop might lead back to any other instruction.
    fn entry_offset(&self) -> u64 {
        let mut first = self.decode(0);
        if first.code() == Code::Endbr64 {
            first = self.decode(first.next_ip());
        }
        let site = if is_shutdown_compare(&first) {
            Some(self.decode(first.next_ip())).filter(Instruction::is_jcc_short_or_near)
        } else {
            Some(first).filter(|first| first.code() == Code::Push_r64)
        };
        site.map(|site| site.ip()).filter(|offset| self.is_emulated(*offset)).unwrap_or(0)
    }
}

/// A place in a function, with what is known there.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Position {
    offset: u64,
    cpu: SymbolicCpu,
}

/// What ends a stretch of straight code.
#[derive(Clone, Copy)]
enum Branch {
    Call { next: u64 },
    Conditional(Instruction),
    Return,
}

/// The two choices of exits for the paths that pass the wrapped call.
struct CallEnds {
    /// The jump on the call's result, if that is in eax there. It is cheaper than the `ret`s, which
    /// the kernel has to single-step.
    jump: Option<ProbeSite>,
    returns: BTreeSet<u64>,
}

/// Follows the paths through a function. Each method gives `None` unless it is certain.
struct PathWalker<'a> {
    code: FunctionCode<'a>,
    steps_left: u32,
    visited: HashSet<u64>,
    /// The instructions up to the exit. A path that came back to one might pass a probe twice.
    closed: HashSet<u64>,
}

impl PathWalker<'_> {
    fn wrapper(&mut self) -> Option<WrapperSites> {
        let mut position = Position { offset: 0, cpu: SymbolicCpu::at_function_start() };
        let mut branch = self.run(&mut position)?;
        let mut shutdown = None;
        if let Branch::Conditional(jump) = branch {
            let (if_zero, otherwise) = successors(&position, &jump, ZeroFlag::DriverShutsDown)?;
            shutdown = Some((position, if_zero));
            position = otherwise;
            branch = self.run(&mut position)?;
        }
        let Branch::Call { next } = branch else { return None };
        position.cpu.call(Value::CallResult)?;
        position.offset = next;
        let CallEnds { jump, mut returns } = self.ends_after_call(position)?;

        let code = self.code;
        let sites_of =
            |returns: &BTreeSet<u64>| returns.iter().map(|offset| code.site(*offset, 0)).collect();
        let mut exits = jump.map_or_else(|| sites_of(&returns), |jump| vec![jump]);
        let Some((guard, mut early_return)) = shutdown else {
            return Some(WrapperSites { guard: None, exits });
        };
        // This path may share its last instructions with the others.
        self.closed.clear();
        self.run_to_return(&mut early_return)?;
        let early_exit = code.site(early_return.offset, 0);
        if early_return.cpu.eax() == Value::Constant(SHUTDOWN_RESULT)
            && guard.cpu.has_arguments_intact()
            && !exits.contains(&early_exit)
        {
            return Some(WrapperSites { guard: Some(self.jump_site(&guard)?), exits });
        }
        if returns.insert(early_return.offset) {
            exits.push(early_exit);
        } else {
            // The `ret` is shared, so other calls would pass both it and the jump.
            exits = sites_of(&returns);
        }
        Some(WrapperSites { guard: None, exits })
    }

    fn ends_after_call(&mut self, mut position: Position) -> Option<CallEnds> {
        let branch = self.run(&mut position)?;
        let has_result = position.cpu.eax() == Value::CallResult;
        let test = match branch {
            Branch::Conditional(test) => test,
            Branch::Return if has_result => {
                return Some(CallEnds { jump: None, returns: [position.offset].into() });
            }
            Branch::Return | Branch::Call { .. } => return None,
        };
        // Drivers 575 and 590 pop some calls' stack arguments into rax, with the result in r12.
        let jump = if has_result { Some(self.jump_site(&position)?) } else { None };
        self.closed = std::mem::take(&mut self.visited);
        let (mut success, failure) = successors(&position, &test, ZeroFlag::CallSucceeded)?;
        // A function that does more after a success is no wrapper: the exit would come too early.
        self.run_to_return(&mut success)?;
        if !matches!(success.cpu.eax(), Value::CallResult | Value::Constant(0)) {
            return None;
        }
        let mut returns = self.returns_of_call_result(failure)?;
        returns.insert(success.offset);
        Some(CallEnds { jump, returns })
    }

    /// Follows every path from here, through loops and calls, and returns the offsets of their
    /// `ret`s. Each has to return the wrapped call's result.
    fn returns_of_call_result(&mut self, start: Position) -> Option<BTreeSet<u64>> {
        let (mut pending, mut seen, mut returns) = (vec![start], HashSet::new(), BTreeSet::new());
        while let Some(mut position) = pending.pop() {
            if !seen.insert(position.clone()) {
                continue;
            }
            match self.run(&mut position)? {
                Branch::Call { next } => {
                    position.cpu.call(Value::Unknown)?;
                    pending.push(Position { offset: next, cpu: position.cpu });
                }
                Branch::Conditional(jump) => {
                    for offset in [jump.near_branch_target(), jump.next_ip()] {
                        pending.push(Position { offset, cpu: position.cpu.clone() });
                    }
                }
                Branch::Return if position.cpu.eax() == Value::CallResult => {
                    returns.insert(position.offset);
                }
                Branch::Return => return None,
            }
        }
        Some(returns)
    }

    fn run_to_return(&mut self, position: &mut Position) -> Option<()> {
        matches!(self.run(position)?, Branch::Return).then_some(())
    }

    /// Follows straight code and direct jumps, and leaves `position` at the branch that ends them.
    fn run(&mut self, position: &mut Position) -> Option<Branch> {
        loop {
            self.steps_left = self.steps_left.checked_sub(1)?;
            if self.closed.contains(&position.offset) {
                return None;
            }
            self.visited.insert(position.offset);
            let instruction = self.code.decode(position.offset);
            if instruction.is_jmp_short_or_near() {
                position.offset = instruction.near_branch_target();
            } else if instruction.is_jcc_short_or_near() {
                return Some(Branch::Conditional(instruction));
            } else if instruction.is_call_near() || instruction.is_call_near_indirect() {
                return Some(Branch::Call { next: instruction.next_ip() });
            } else if instruction.flow_control() == FlowControl::Return {
                // The kernel refuses to probe an instruction with some other prefixes.
                let is_plain =
                    matches!(self.code.bytes_from(position.offset), [0xc3, ..] | [0xf3, 0xc3, ..]);
                return (is_plain && position.cpu.frame_bytes()? == 0).then_some(Branch::Return);
            } else {
                position.cpu.execute(&instruction)?;
                position.offset = instruction.next_ip();
            }
        }
    }

    /// The site of a jump that the kernel emulates, in a frame whose size a cookie can hold.
    fn jump_site(&self, position: &Position) -> Option<ProbeSite> {
        let site = self.code.site(position.offset, position.cpu.frame_bytes()?);
        let fits = site.frame_bytes.is_multiple_of(8) && site.frame_bytes < FRAME_BYTES_LIMIT;
        (fits && !site.is_stepped).then_some(site)
    }
}

/// Where a `je` or a `jne` leads if the zero flag is set, and where otherwise. The flag has to have
/// that `meaning`.
fn successors(
    position: &Position,
    jump: &Instruction,
    meaning: ZeroFlag,
) -> Option<(Position, Position)> {
    if position.cpu.zero_flag != meaning {
        return None;
    }
    let at = |offset| Position { offset, cpu: position.cpu.clone() };
    let (taken, not_taken) = (at(jump.near_branch_target()), at(jump.next_ip()));
    match jump.mnemonic() {
        Mnemonic::Je => Some((taken, not_taken)),
        Mnemonic::Jne => Some((not_taken, taken)),
        _ => None,
    }
}
