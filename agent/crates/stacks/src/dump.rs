//! Puts one process's stacks together, from its threads, its interpreter and its native frames.

use std::collections::HashMap;

use warpwatch_model::stack::{ProcessStack, ThreadStack};

use crate::address_space::AddressSpace;
use crate::caveats::{StackCaveats, StackGap};
use crate::driver::{self, ThreadFacts};
use crate::native::{self, FrameNames, StackUnwinder, UnwoundStack};
use crate::process_folder::ProcessFolder;
use crate::protocol::{ChildRequest, MAX_THREADS};
use crate::python::{self, FrameReader};
use crate::target::PendingCall;
use crate::text_budget::TextBudget;

/// A sample can catch a thread where it cannot be unwound, as in the middle of a uprobe.
const SAMPLES_PER_THREAD: usize = 4;

pub struct ProcessDump<'a> {
    folder: &'a ProcessFolder,
    space: &'a dyn AddressSpace,
    calls: HashMap<u32, &'a PendingCall>,
    /// The Python frames and the native ones each have this much room.
    frame_bytes: usize,
    python_version: Option<String>,
    /// The threads that matter most come first, since the limits cut from the end.
    threads: Vec<ThreadStack>,
    caveats: StackCaveats,
}

impl<'a> ProcessDump<'a> {
    pub fn new(
        folder: &'a ProcessFolder,
        space: &'a dyn AddressSpace,
        request: &'a ChildRequest,
    ) -> Self {
        let calls: HashMap<_, _> = request.calls.iter().map(|call| (call.tid, call)).collect();
        let mut caveats = StackCaveats::default();
        let mut tids = folder.tids.clone();
        tids.sort_by_key(|tid| (*tid != folder.pid, !calls.contains_key(tid)));
        if tids.len() > MAX_THREADS {
            caveats.add(format!("only {MAX_THREADS} of its {} threads were read", tids.len()));
        }
        let threads = tids.into_iter().take(MAX_THREADS).filter_map(|tid| {
            let in_call = calls.get(&tid).and_then(|call| call.driver_call.clone());
            let (name, in_driver) = (folder.thread_name(tid)?, in_call.is_some());
            Some(ThreadStack { tid, name, in_call, in_driver, ..ThreadStack::default() })
        });
        let (threads, frame_bytes) = (threads.collect(), request.frame_bytes / 2);
        Self { folder, space, calls, frame_bytes, python_version: None, threads, caveats }
    }

    pub fn add_python_frames(&mut self) {
        let interpreter = match python::find(self.space, self.folder.program_address) {
            Ok(Some(interpreter)) => interpreter,
            Ok(None) => return,
            Err(why) => return self.caveats.add(format!("it has no Python frames here: {why}")),
        };
        self.python_version = Some(interpreter.version.to_string());
        let inner_tids = self.threads.iter().map(|thread| self.folder.inner_tid(thread.tid));
        let inner_tids: Vec<_> = inner_tids.collect();
        let known = inner_tids.iter().flatten().copied().collect();
        let states = python::thread_states(self.space, &interpreter, &known);
        states.add_caveats(&mut self.caveats);
        let budget = TextBudget::new(self.frame_bytes);
        let mut reader = FrameReader::new(self.space, &interpreter.layout, budget);
        for (thread, inner_tid) in self.threads.iter_mut().zip(inner_tids) {
            let Some(states) = inner_tid.and_then(|tid| states.by_tid.get(&tid)) else { continue };
            if let Err(gap) = reader.read(states, &mut thread.python) {
                self.caveats.add_gap(thread.tid, gap);
            }
        }
    }

    pub fn add_native_frames(&mut self) {
        let stacks = self.unwind_threads();
        let names = FrameNames::find(self.space, stacks.values().flat_map(|stack| &stack.frames));
        let mut budget = TextBudget::new(self.frame_bytes);
        for thread in &mut self.threads {
            let Some(stack) = stacks.get(&thread.tid) else {
                // The thread has exited since it was listed.
                (thread.in_call, thread.in_driver) = (None, false);
                continue;
            };
            stack.gaps.iter().for_each(|gap| self.caveats.add_gap(thread.tid, *gap));
            let frames: Vec<_> = stack.frames.iter().map(|address| names.frame(*address)).collect();
            if !(thread.in_driver && stack.is_in_call) {
                let facts = ThreadFacts {
                    is_stack_complete: stack.gaps.is_empty(),
                    is_jobs_own: thread.tid == self.folder.pid || !thread.python.is_empty(),
                };
                thread.in_driver = driver::is_in_driver(&frames, facts);
                thread.in_call = driver::call_name(&frames).filter(|_| thread.in_driver);
            }
            for frame in frames.into_iter().map(|classified| classified.frame) {
                let text_bytes =
                    frame.module.len() + frame.function.as_ref().map_or(0, String::len);
                if !budget.try_take_frame(text_bytes) {
                    self.caveats.add_gap(thread.tid, StackGap::OutOfRoom);
                    break;
                }
                thread.native.push(frame);
            }
        }
    }

    /// A thread that has exited is left out.
    fn unwind_threads(&self) -> HashMap<u32, UnwoundStack> {
        let mut tids: Vec<_> = self.threads.iter().map(|thread| thread.tid).collect();
        let (mut unwinder, mut stacks) = (StackUnwinder::new(self.space), HashMap::new());
        for attempt in 0..SAMPLES_PER_THREAD {
            let mut to_sample_again = Vec::new();
            native::capture_threads(self.folder, self.space, &tids, |tid, captured| {
                if attempt > 0 && captured.is_none() {
                    return;
                }
                let is_running = captured.as_ref().is_some_and(|thread| thread.is_running);
                let stack =
                    unwinder.unwind(captured, self.calls.get(&tid).map(|call| call.registers));
                if is_running && !stack.gaps.is_empty() {
                    to_sample_again.push(tid);
                }
                stacks.insert(tid, stack);
            });
            tids = to_sample_again;
        }
        stacks
    }

    pub fn stack(&self) -> ProcessStack {
        let mut threads = self.threads.clone();
        threads.sort_by_key(|thread| (thread.tid != self.folder.pid, thread.tid));
        ProcessStack {
            python_version: self.python_version.clone(),
            threads,
            caveats: self.caveats.sentences(),
            ..ProcessStack::default()
        }
    }
}
