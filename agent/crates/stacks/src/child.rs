//! The main function of the child that reads one process: it limits itself, and then answers.

use std::io::Write as _;

use anyhow::Result;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use warpwatch_model::stack::ProcessStack;

use crate::address_space::LiveAddressSpace;
use crate::dump::ProcessDump;
use crate::process_folder::ProcessFolder;
use crate::protocol::{ChildAnswer, ChildRequest};

/// The children share the agent's memory limit. Files that are mapped for reading do not count
/// here, and the kernel can reclaim their pages.
const MAX_HEAP_BYTES: u64 = 32 << 20;
const MAX_CPU_SECONDS: u64 = 30;

pub fn serve_as_stack_child() -> Result<()> {
    limit_self()?;
    let request: ChildRequest = serde_json::from_reader(std::io::stdin().lock())?;
    let opened = ProcessFolder::open(request.id)
        .and_then(|folder| Ok((LiveAddressSpace::open(&folder)?, folder)));
    let (space, folder) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let stack = ProcessStack { caveats: vec![format!("{error:#}")], ..Default::default() };
            return send(&ChildAnswer { is_final: true, stack });
        }
    };
    let mut dump = ProcessDump::new(&folder, &space, &request);
    dump.add_python_frames();
    send(&ChildAnswer { is_final: false, stack: dump.stack() })?;
    dump.add_native_frames();
    send(&ChildAnswer { is_final: true, stack: dump.stack() })
}

fn limit_self() -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // If the unit does run out of memory, the kernel should end this process and not the agent.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // A core dump would hold parts of the tenant's memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    for (resource, most) in [(Resource::Data, MAX_HEAP_BYTES), (Resource::Cpu, MAX_CPU_SECONDS)] {
        let most = Some(process::getrlimit(resource).current.map_or(most, |now| now.min(most)));
        process::setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    Ok(())
}

fn send(answer: &ChildAnswer) -> Result<()> {
    let mut line = serde_json::to_vec(answer)?;
    line.push(b'\n');
    Ok(std::io::stdout().write_all(&line)?)
}
