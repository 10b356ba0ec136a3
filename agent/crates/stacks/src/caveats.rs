//! Says what is missing from a process's stacks, in one sentence for all threads that lack the same.

use std::collections::BTreeMap;

const MAX_NAMED_THREADS: usize = 8;

/// What one thread's stack lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StackGap {
    PythonUnreadable,
    PythonTooDeep,
    NoRegisters,
    NoUnwindTable,
    NoFramePointer,
    ReturnProbe,
    StackUnreadable,
    NativeTooDeep,
    InsideCall,
    OutOfRoom,
}

impl StackGap {
    /// The words before the threads' ids, and those after them.
    fn words(self) -> (&'static str, &'static str) {
        const PYTHON: &str = "the outer Python frames of";
        const NATIVE: &str = "the outer native frames of";
        match self {
            Self::PythonUnreadable => {
                (PYTHON, "the interpreter's data is damaged, or changed while it was read")
            }
            Self::PythonTooDeep => (PYTHON, "the stack is deeper than the limit"),
            Self::NoRegisters => {
                ("the native frames of", "no sample of the registers could be taken")
            }
            Self::NoUnwindTable => {
                (NATIVE, "the last one shown has no unwind table that can be used")
            }
            Self::NoFramePointer => {
                (NATIVE, "the kernel does not show the frame pointer of a thread that sleeps")
            }
            Self::ReturnProbe => {
                (NATIVE, "a return probe or a uprobe's single step hides the caller")
            }
            Self::StackUnreadable => (NATIVE, "the stack could not be followed any further"),
            Self::NativeTooDeep => (NATIVE, "the stack is deeper than the limit"),
            Self::InsideCall => {
                ("some native frames of", "those inside the call in flight could not all be read")
            }
            Self::OutOfRoom => ("some frames of", "the process's stacks are larger than the limit"),
        }
    }
}

#[derive(Default)]
pub struct StackCaveats {
    of_process: Vec<String>,
    of_threads: BTreeMap<StackGap, Vec<u32>>,
}

impl StackCaveats {
    pub fn add(&mut self, sentence: impl Into<String>) {
        self.of_process.push(sentence.into());
    }

    pub fn add_gap(&mut self, tid: u32, gap: StackGap) {
        let tids = self.of_threads.entry(gap).or_default();
        if !tids.contains(&tid) {
            tids.push(tid);
        }
    }

    pub fn sentences(&self) -> Vec<String> {
        let of_threads = self.of_threads.iter().map(|(gap, tids)| {
            let (what, why) = gap.words();
            format!("{what} {} are missing: {why}", list(tids))
        });
        self.of_process.iter().cloned().chain(of_threads).collect()
    }
}

fn list(tids: &[u32]) -> String {
    let named: Vec<_> = tids.iter().take(MAX_NAMED_THREADS).map(u32::to_string).collect();
    let noun = if tids.len() == 1 { "thread" } else { "threads" };
    match tids.len() - named.len() {
        0 => format!("{noun} {}", named.join(", ")),
        more => format!("{noun} {} and {more} more", named.join(", ")),
    }
}
