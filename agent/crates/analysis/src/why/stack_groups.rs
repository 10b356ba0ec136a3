//! Groups the ranks that are at the same place, and says where a rank is in a few words.

use std::collections::BTreeMap;

use warpwatch_model::cuda::DRIVER;
use warpwatch_model::explanation::StackGroup;
use warpwatch_model::stack::{NativeFrame, PythonFrame};

use super::job::Member;
use super::wording;

/// A file with one of these in its path is Python's or a package's, and not the job's own code.
const LIBRARY_PATHS: [&str; 4] = ["/site-packages/", "/dist-packages/", "/lib/python3", "<frozen "];

/// Gives `next_batch (train.py:211)` for the innermost frame of the job's own code.
pub fn location(member: &Member) -> Option<String> {
    let frames = &member.main_thread()?.python;
    let is_own = |frame: &&PythonFrame| !LIBRARY_PATHS.iter().any(|part| frame.file.contains(part));
    let frame = frames.iter().find(is_own).or(frames.first())?;
    let file = frame.file.rsplit('/').next()?;
    let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
    Some(format!("{} ({file}{line})", frame.function))
}

/// A thread that spins inside libcuda is in other frames there at each look.
fn from_the_driver_outwards(frames: &[NativeFrame]) -> &[NativeFrame] {
    let outermost = frames.iter().rposition(|frame| DRIVER.has_path(frame.module.as_bytes()));
    &frames[outermost.unwrap_or(0)..]
}

pub fn group(job: &[Member]) -> Vec<StackGroup> {
    let mut places = BTreeMap::<_, Vec<&Member>>::new();
    for member in job {
        let Some(main) = member.main_thread() else { continue };
        let threads = member.process.stack.iter().flat_map(|stack| &stack.threads);
        let in_call = threads.filter_map(|thread| thread.in_call.as_ref()).next();
        let native =
            if main.python.is_empty() { from_the_driver_outwards(&main.native) } else { &[] };
        places.entry((&main.python, native, in_call)).or_default().push(member);
    }
    let groups = places.into_iter().map(|((python, native, in_call), members)| StackGroup {
        processes: members.len(),
        ranks: members.iter().filter_map(|member| member.rank).collect(),
        who: wording::who(members),
        in_call: in_call.cloned(),
        python: python.clone(),
        native: native.to_vec(),
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|group| group.processes);
    groups
}
