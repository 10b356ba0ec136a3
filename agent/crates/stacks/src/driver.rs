//! Tells from a thread's native frames whether the job has called libcuda on it.
//!
//! Being inside libcuda is not enough. The driver starts threads of its own, which sleep in it for
//! as long as the process lives, and which have only libc's thread start above them.

use warpwatch_model::stack::NativeFrame;

/// Before glibc 2.34, threads start in libpthread, and files are named after the version.
const LIBC_NAMES: [&str; 4] = ["libc.so", "libc-2.", "libpthread.so", "libpthread-2."];

/// A native frame, and whether its code is libcuda's.
pub struct ClassifiedFrame {
    pub frame: NativeFrame,
    pub is_libcuda: bool,
}

/// What else is known of a thread whose frames are judged.
#[derive(Clone, Copy)]
pub struct ThreadFacts {
    pub is_stack_complete: bool,
    /// The main thread and those with Python frames are the job's, whatever their stacks show.
    pub is_jobs_own: bool,
}

pub fn is_in_driver(frames: &[ClassifiedFrame], thread: ThreadFacts) -> bool {
    let Some(innermost) = frames.iter().position(|frame| frame.is_libcuda) else { return false };
    let is_libc = |module: &str| LIBC_NAMES.iter().any(|name| module.starts_with(name));
    let has_outside_caller =
        frames[innermost..].iter().any(|one| !one.is_libcuda && !is_libc(&one.frame.module));
    has_outside_caller || (!thread.is_stack_complete && thread.is_jobs_own)
}

/// The outermost export of libcuda on the stack, by the name that the metrics give it.
pub fn call_name(frames: &[ClassifiedFrame]) -> Option<String> {
    frames.iter().rev().filter(|one| one.is_libcuda).find_map(|one| {
        let symbol = one.frame.function.as_deref()?;
        let is_export = symbol.strip_prefix("cu")?.starts_with(|c: char| c.is_ascii_uppercase());
        // The rest is a version such as `_v2`, or `_ptsz` for the per-thread default stream.
        symbol.split('_').next().filter(|_| is_export).map(str::to_owned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is `MODULE` or `MODULE:FUNCTION`, with the innermost first.
    fn frames(stack: &str) -> Vec<ClassifiedFrame> {
        let parse = |word: &str| {
            let mut parts = word.split(':').map(str::to_owned);
            let frame = NativeFrame { module: parts.next().unwrap(), function: parts.next() };
            ClassifiedFrame { is_libcuda: frame.module == "cuda", frame }
        };
        stack.split(' ').map(parse).collect()
    }

    #[test]
    fn only_a_thread_on_which_the_job_called_libcuda_is_in_the_driver() {
        let whole = ThreadFacts { is_stack_complete: true, is_jobs_own: false };
        let cut = ThreadFacts { is_stack_complete: false, ..whole };
        let own = |facts| ThreadFacts { is_jobs_own: true, ..facts };
        for (stack, facts, expected) in [
            ("libc.so.6 cuda cuda libtorch.so libc.so.6", whole, true),
            ("libc.so.6 cuda libtorch.so", cut, true),
            ("libc.so.6 cuda cuda libc.so.6 libc.so.6", whole, false),
            ("libc-2.31.so cuda libpthread-2.31.so libc-2.31.so", whole, false),
            ("libc.so.6 cuda", cut, false),
            ("libc.so.6 cuda", own(cut), true),
            // A host function runs on the driver's thread, even if it is written in Python.
            ("libc.so.6 python cuda libc.so.6", own(whole), false),
            ("libc.so.6 python libc.so.6", own(cut), false),
        ] {
            assert_eq!(is_in_driver(&frames(stack), facts), expected, "{stack}");
        }
    }

    #[test]
    fn the_call_is_the_outermost_export_without_its_suffixes() {
        let name = |stack| call_name(&frames(stack));
        let nested = "cuda:cuCtxSynchronize cuda cuda:cuMemcpyDtoH_v2_ptds app:cuMine";
        assert_eq!(name(nested).as_deref(), Some("cuMemcpyDtoH"));
        assert_eq!(name("cuda:current_context cuda:cudbgMain app:cuMine"), None);
    }
}
