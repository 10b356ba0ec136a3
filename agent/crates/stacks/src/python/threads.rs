//! Lists the thread states of every interpreter in a process, by the thread that each belongs to.

use std::collections::{HashMap, HashSet};

use super::interpreter::Interpreter;
use super::layout::PythonLayout;
use crate::address_space::AddressSpace;
use crate::caveats::StackCaveats;

/// No more interpreters and thread states than this are visited, all together.
const MAX_LINKS: usize = 8192;
/// Where glibc keeps the kernel's id of a thread, counted from its `pthread_t`.
const PTHREAD_TID: u64 = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };

#[derive(Default)]
pub struct ThreadStates {
    /// A thread has a state in each interpreter that it has entered. The newest comes first.
    pub by_tid: HashMap<u32, Vec<u64>>,
    /// How many states have frames and belong to none of the given threads.
    unmatched: usize,
    is_complete: bool,
}

impl ThreadStates {
    pub fn add_caveats(&self, caveats: &mut StackCaveats) {
        if !self.is_complete {
            caveats.add(
                "some threads may lack their Python frames: the interpreter's list of threads is \
                 damaged, or changed while it was read",
            );
        }
        if self.unmatched > 0 {
            caveats.add(format!(
                "{} of the interpreter's threads are left out, since they match no thread that was \
                 read",
                self.unmatched
            ));
        }
    }
}

/// `tids` are the ids that the process's threads have in its own pid namespace.
pub fn thread_states(
    space: &dyn AddressSpace,
    interpreter: &Interpreter,
    tids: &HashSet<u32>,
) -> ThreadStates {
    let layout = &interpreter.layout;
    let mut found = ThreadStates::default();
    let walked =
        for_each_state(space, interpreter, |state| match tid(space, layout, state, tids) {
            Some(tid) => found.by_tid.entry(tid).or_default().push(state),
            None => {
                found.unmatched += usize::from(innermost_frame(space, layout, state) != Some(0))
            }
        });
    found.is_complete = walked.is_some();
    found
}

/// Returns 0 for a thread that is running no Python.
pub fn innermost_frame(space: &dyn AddressSpace, layout: &PythonLayout, state: u64) -> Option<u64> {
    let pointer = space.word(state.wrapping_add(layout.thread_frame))?;
    match layout.cframe_frame {
        Some(offset) if pointer != 0 => space.word(pointer.wrapping_add(offset)),
        _ => Some(pointer),
    }
}

fn for_each_state(
    space: &dyn AddressSpace,
    interpreter: &Interpreter,
    mut visit: impl FnMut(u64),
) -> Option<()> {
    let layout = &interpreter.layout;
    let mut seen = HashSet::new();
    let mut follow = |owner: u64, offset| {
        let next = space.word(owner.wrapping_add(offset))?;
        (next == 0 || (seen.len() < MAX_LINKS && seen.insert(next))).then_some(next)
    };
    let mut current = follow(interpreter.runtime, layout.runtime_interpreters)?;
    while current != 0 {
        let mut state = follow(current, layout.interpreter_threads)?;
        while state != 0 {
            visit(state);
            state = follow(state, layout.thread_next)?;
        }
        current = follow(current, layout.interpreter_next)?;
    }
    Some(())
}

/// A state has the kernel's id only from 3.11, whose first releases leave it stale after a fork.
fn tid(
    space: &dyn AddressSpace,
    layout: &PythonLayout,
    state: u64,
    tids: &HashSet<u32>,
) -> Option<u32> {
    let known_at =
        |address| Some(space.int(address)?.cast_unsigned()).filter(|id| tids.contains(id));
    layout.thread_native_id.and_then(|offset| known_at(state.wrapping_add(offset))).or_else(|| {
        let pthread = space.word(state.wrapping_add(layout.thread_pthread))?;
        known_at(pthread.wrapping_add(PTHREAD_TID))
    })
}
