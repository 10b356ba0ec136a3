//! Says what a rank has issued, what it has not, and what it is doing.

use warpwatch_model::cuda::NCCL_TYPE_NAMES;
use warpwatch_model::host_report::Activity;
use warpwatch_model::ranks::CommunicatorCall;
use warpwatch_model::units;

use super::job::Member;
use super::steps;
use super::waits::Shortfall;
use super::wording::{counted, who};

pub fn call(call: &CommunicatorCall) -> String {
    let root = call.peer.map(|root| format!(", root {root}")).unwrap_or_default();
    let data_type = match NCCL_TYPE_NAMES.get(call.data_type as usize) {
        Some(name) => (*name).to_owned(),
        None => format!("type {}", call.data_type),
    };
    format!("{} ({} of {data_type}{root})", call.function, call.count)
}

/// Gives what follows "has issued", such as `3 collectives fewer`.
pub fn shortfall_in_brief(shortfall: &Shortfall) -> String {
    let amount = match *shortfall {
        Shortfall::Collectives { issued, lead, .. } => counted(lead - issued, "collective"),
        Shortfall::Sends { missing, .. } => counted(missing, "send"),
        Shortfall::Receives { missing, .. } => counted(missing, "receive"),
    };
    format!("{amount} fewer")
}

/// Says of one member what it has not issued.
pub fn shortfall(job: &[Member], member: usize, shortfall: &Shortfall) -> String {
    let (name, brief) = (who([&job[member]]), shortfall_in_brief(shortfall));
    match *shortfall {
        Shortfall::Collectives { communicator, issued, lead, next } => {
            let next = next.map(|next| format!("; the next is {}", call(next))).unwrap_or_default();
            format!(
                "{name} has issued {} in communicator {communicator}, and others have issued \
                 {lead}{next}",
                counted(issued, "collective")
            )
        }
        Shortfall::Sends { communicator, to: other, .. }
        | Shortfall::Receives { communicator, from: other, .. } => format!(
            "{name} has issued {brief} than {} expects in communicator {communicator}",
            who([&job[other]])
        ),
    }
}

/// Says what one member has been doing.
pub fn activity(member: &Member) -> String {
    let process = member.process;
    let silence = process.silent_seconds.map(|seconds| format!(" for {}", units::age(seconds)));
    let silence = silence.unwrap_or_default();
    let mut text = match (member.activity, &process.in_call) {
        (Activity::Working, _) => "still submits work, as in an evaluation or a slow step".into(),
        (Activity::WaitingForGpu, Some(call)) => format!("has been in {call}{silence}"),
        (Activity::WaitingForGpu, None) => format!("has waited for its GPU{silence}"),
        (Activity::InNccl, _) => format!("has submitted no work{silence}, and is inside NCCL"),
        (Activity::OffGpu, _) => format!("has submitted no work{silence}, and its GPU has none"),
        (Activity::Silent, Some(call)) => {
            format!("has submitted no work{silence}, and is in {call}")
        }
        (Activity::Silent, None) => format!("has submitted no work{silence}"),
        (Activity::Failing, _) => "can no longer use its GPU".into(),
        (Activity::Exited, _) => match process.exited_seconds_ago {
            Some(seconds) => format!("exited {} ago", units::age(seconds)),
            None => "has exited".into(),
        },
        (Activity::Unknown, _) => "makes no call that the probes can see".into(),
    };
    if let Some(seconds) = steps::long_fetch(member) {
        text += &format!("; it has been in a data loader's fetch for {}", units::age(seconds));
    }
    if process.is_stopped {
        text += "; a signal or a debugger has stopped it";
    }
    if let Some(bytes) = process.checkpoint_bytes {
        let size = units::bytes(bytes as f64);
        text += &format!("; it has just copied {size} to the host, as for a checkpoint");
    }
    let name = who([member]);
    match member.rank {
        Some(_) => format!("{name} (process {}, {}) {text}", process.pid, process.comm),
        None => format!("{name} ({}) {text}", process.comm),
    }
}
