//! Writes stacks for a person. The lines are not yet safe for a terminal.

use warpwatch_model::stack::{NativeFrame, ProcessStack, PythonFrame, StackDocument, ThreadStack};

/// The heading of a group of threads names this many of them.
const MAX_NAMED_THREADS: usize = 4;

pub fn stack_document_lines(document: &StackDocument) -> Vec<String> {
    let mut blocks: Vec<_> = document.processes.iter().map(process_lines).collect();
    blocks.extend(document.caveats.iter().map(|caveat| vec![format!("Note: {caveat}")]));
    blocks.join(&String::new())
}

fn process_lines(process: &ProcessStack) -> Vec<String> {
    let mut heading = vec![format!("Process {} ({})", process.pid, process.comm)];
    heading.extend(process.workload.title());
    heading.extend(process.python_version.as_ref().map(|version| format!("Python {version}")));
    [vec![heading.join(", ")], thread_lines(process)].concat()
}

pub fn thread_lines(process: &ProcessStack) -> Vec<String> {
    let mut lines: Vec<_> = process.caveats.iter().map(|note| format!("  Note: {note}")).collect();
    for group in groups(process) {
        lines.extend([String::new(), format!("  {}", group_heading(&group, process.pid))]);
        add_frames(&mut lines, "Python", group[0].python.iter().map(python_frame));
        add_frames(&mut lines, "Native", group[0].native.iter().map(native_frame));
    }
    lines
}

/// Groups the threads with the same stack. The main thread stays alone and first. Then come those
/// in the driver, those with Python frames, and last the pools that merely wait for work.
fn groups(process: &ProcessStack) -> Vec<Vec<&ThreadStack>> {
    let is_alike = |one: &ThreadStack, other: &ThreadStack| {
        one.tid != process.pid
            && (one.in_driver, &one.in_call) == (other.in_driver, &other.in_call)
            && (&one.python, &one.native) == (&other.python, &other.native)
    };
    let mut groups: Vec<Vec<&ThreadStack>> = Vec::new();
    for thread in &process.threads {
        match groups.iter_mut().find(|group| is_alike(group[0], thread)) {
            Some(group) => group.push(thread),
            None => groups.push(vec![thread]),
        }
    }
    groups.sort_by_key(|group| {
        (group[0].tid != process.pid, !group[0].in_driver, group[0].python.is_empty())
    });
    groups
}

fn group_heading(group: &[&ThreadStack], pid: u32) -> String {
    let named = group.iter().take(MAX_NAMED_THREADS);
    let named: Vec<_> = named.map(|thread| format!("{} ({})", thread.tid, thread.name)).collect();
    let named = named.join(", ");
    let threads = match group.len() {
        1 if group[0].tid == pid => format!("Main thread {named}"),
        1 => format!("Thread {named}"),
        count @ ..=MAX_NAMED_THREADS => format!("{count} threads: {named}"),
        count => format!("{count} threads: {named} and {} more", count - MAX_NAMED_THREADS),
    };
    match &group[0].in_call {
        Some(call) => format!("{threads}, in {call}"),
        None if group[0].in_driver => format!("{threads}, in a driver call"),
        None => threads,
    }
}

/// A run of equal frames, as of a recursion or a library without names, takes one line.
fn add_frames(lines: &mut Vec<String>, kind: &str, frames: impl Iterator<Item = String>) {
    let frames: Vec<_> = frames.collect();
    for (index, run) in frames.chunk_by(PartialEq::eq).enumerate() {
        let margin = if index == 0 { kind } else { "" };
        let repeats = if run.len() > 1 { format!(", {} frames", run.len()) } else { String::new() };
        lines.push(format!("    {margin:<8}{}{repeats}", run[0]));
    }
}

fn python_frame(PythonFrame { function, file, line }: &PythonFrame) -> String {
    match line {
        Some(line) => format!("{function} ({file}:{line})"),
        None => format!("{function} ({file})"),
    }
}

fn native_frame(frame: &NativeFrame) -> String {
    format!("{} ({})", frame.function.as_deref().unwrap_or("?"), frame.module)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn like_threads_and_repeated_frames_are_shown_once() {
        let unnamed = json!({ "function": null, "module": "libcuda.so.1" });
        let idle = |tid| json!({ "tid": tid, "name": "pool", "native": [{ "function": "poll", "module": "libc.so.6" }] });
        let waiting = json!({
            "tid": 20, "name": "worker", "in_call": "cuCtxSynchronize", "in_driver": true,
            "python": [
                { "function": "step", "file": "train.py", "line": 7 },
                { "function": "<module>", "file": "train.py", "line": null },
            ],
            "native": [unnamed, unnamed, { "function": "main", "module": "python3" }],
        });
        let mut threads: Vec<_> = (10..17).map(idle).collect();
        threads.push(waiting);
        let document = json!({
            "version": 1, "hostname": "node", "caveats": ["only some were read"],
            "processes": [
                { "pid": 10, "comm": "python3", "labels": { "slurm_job": "7" }, "python_version": "3.12", "threads": threads },
                { "pid": 30, "comm": "gone", "caveats": ["it has exited"] },
            ],
        });
        let expected = "\
Process 10 (python3), job 7, Python 3.12

  Main thread 10 (pool)
    Native  poll (libc.so.6)

  Thread 20 (worker), in cuCtxSynchronize
    Python  step (train.py:7)
            <module> (train.py)
    Native  ? (libcuda.so.1), 2 frames
            main (python3)

  6 threads: 11 (pool), 12 (pool), 13 (pool), 14 (pool) and 2 more
    Native  poll (libc.so.6)

Process 30 (gone)
  Note: it has exited

Note: only some were read";
        assert_eq!(
            stack_document_lines(&serde_json::from_value(document).unwrap()).join("\n"),
            expected
        );
    }
}
