//! Where NVML has no figure for a single process, a stack tells a hang from a rest.

use anyhow::Result;
use serde_json::json;
use sim::{Agent, Caller};

use crate::rig::{Rig, await_states, having, isolated, uuid};

/// Starts two MPS clients on a busy GPU, and then the agent. The first has been in a wait since before.
fn hung_and_resting(rig: &Rig, options: &[&str]) -> Result<(Agent, [Caller; 2])> {
    let library = rig.host_libcuda()?;
    let mut clients = [Caller::with_library(&library)?, Caller::with_library(&library)?];
    clients[0].call(1, "simDelayNextCall 600000000000")?;
    clients[0].tell("call 1 cuCtxSynchronize")?;
    let listed = |client: &Caller| format!("\nprocess gpu=0 pid={} memory=1 list=2", client.pid());
    let processes: String = clients.iter().map(listed).collect();
    rig.gpus(&format!("gpu uuid={} utilization=100{processes}", uuid(0)))?;
    let options = [&["--stuck-after", "2s", "--device-interval", "200ms"], options].concat();
    Ok((rig.agent(&options)?, clients))
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn of_two_silent_mps_clients_the_one_inside_libcuda_is_stuck() -> Result<()> {
    isolated(|rig| {
        let (agent, [hung, resting]) = hung_and_resting(rig, &[])?;
        let overview =
            await_states(&agent, &[(hung.pid(), "stuck"), (resting.pid(), "not_traced")])?;
        let findings = having(&overview["findings"], json!({ "kind": "job_stuck" }));
        assert!(findings.len() == 1 && findings[0]["pids"] == json!([hung.pid()]), "{overview:#}");
        assert!(
            findings[0]["evidence"][0].as_str().unwrap().contains("stays inside cuCtxSynchronize")
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn without_automatic_stacks_neither_is_named() -> Result<()> {
    isolated(|rig| {
        let (agent, [hung, _resting]) = hung_and_resting(rig, &["--stacks", "on-request"])?;
        std::thread::sleep(std::time::Duration::from_secs(12));
        let overview = await_states(&agent, &[(hung.pid(), "not_traced")])?;
        let findings = having(&overview["findings"], json!({ "kind": "job_stuck", "pids": [] }));
        assert_eq!(findings.len(), 1, "{overview:#}");
        Ok(())
    })
}
