//! `warpwatch pause` and `warpwatch resume`.

use std::time::Duration;

use anyhow::Result;
use warpwatch_model::control::{PauseAnswer, PauseRequest};

use crate::client::AgentFlags;
use crate::flag_values;

#[derive(clap::Args)]
pub struct PauseFlags {
    /// Resume after this long, such as 10m [default: wait for `warpwatch resume`]
    #[arg(long, alias = "for", value_name = "TIME", value_parser = flag_values::interval)]
    duration: Option<Duration>,

    #[command(flatten)]
    agent: AgentFlags,
}

pub fn pause(options: &PauseFlags) -> Result<()> {
    let seconds = options.duration.map(|length| length.as_secs_f64());
    let answer = options.agent.control()?.post("/v1/pause", &PauseRequest { seconds })?;
    let answer: PauseAnswer = serde_json::from_slice(&answer)?;
    let end = options.duration.map_or("until `warpwatch resume`".to_owned(), |length| {
        format!("for {}", humantime::format_duration(length))
    });
    if answer.left_behind.is_empty() {
        println!("paused {end}: NVML and every probe are released");
    } else {
        println!("paused {end}: NVML is released, but {}", answer.left_behind.join(", and "));
    }
    Ok(())
}

pub fn resume(agent: &AgentFlags) -> Result<()> {
    agent.control()?.post("/v1/resume", &())?;
    println!("resumed");
    Ok(())
}
