//! What `why` says of each kind of hang, and of a job that has ended.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use serde_json::json;
use sim::Caller;

use super::hosts::{Host, Rank, await_verdict, why};
use crate::rig::{await_states, isolated, run, run_json};

fn stalled_sentence(host: &str) -> Result<String> {
    let script = std::fs::read_to_string(sim::training_script())?;
    let line =
        script.lines().position(|line| line.contains("time.sleep(read_seconds)")).unwrap() + 1;
    Ok(format!(
        "The others wait for rank 2 on {host}, which is in next_batch (train.py:{line}) and has \
         issued 3 collectives fewer."
    ))
}

#[test]
#[ignore = "needs root, Python, a machine that is not emulated"]
fn it_names_the_rank_and_its_line_across_hosts_and_outlasts_a_peer_that_hangs() -> Result<()> {
    isolated(|rig| {
        let [first, second] = [Host::start(rig, "node-1", &[])?, Host::start(rig, "node-2", &[])?];
        let job =
            [first.train(0, 4)?, first.train(1, 4)?, second.train(2, 4)?, second.train(3, 4)?];
        let answer =
            await_verdict(&mut second.why(&[&first.peer()]), "waited_for", &[2], &[0, 1, 3])?;
        assert_eq!(answer["summary"], stalled_sentence("node-2")?);
        let named = &answer["waited_for"][0];
        assert_eq!((&named["hostname"], &named["pid"]), (&json!("node-2"), &json!(job[2].pid())));
        assert_eq!(named["stack"]["threads"][0]["python"][0]["function"], "next_batch");
        assert!(answer["waiting"][0].get("stack").is_none(), "a stack came over the open port");
        assert!(!second.agent.text("/api/v1/ranks")?.contains("next_batch"));

        // The first host alone has only victims.
        let alone = await_verdict(&mut first.why(&[]), "cannot_tell", &[], &[0, 1])?;
        assert!(alone["jobs"][0]["evidence"][0].as_str().unwrap().contains("ranks 2-3 of the 4"));
        let saved = [run(&mut first.why(&["--json"]))?, run(&mut second.why(&["--json"]))?];
        let text = run(why(&["--from"]).arg(rig.write("answers.json", &saved.concat())?))?;
        assert!(text.contains(&stalled_sentence("node-2")?), "{text}");
        assert!(
            text.contains(
                "3 ranks here, in cuStreamSynchronize: ranks 0-1, 3 on node-1 and node-2"
            ),
            "{text}"
        );

        let never_answers = TcpListener::bind("127.0.0.1:0")?;
        let silent = format!("--peer={}", never_answers.local_addr()?);
        let mut command = why(&[&first.peer(), &silent, &second.peer(), "--peer-timeout=3s"]);
        let answer = await_verdict(&mut command, "waited_for", &[2], &[0, 1, 3])?;
        assert_eq!(answer["unanswered"][0]["peer"], never_answers.local_addr()?.to_string());

        let of_another = run_json(&mut first.why(&["--json", "--job", "5"]))?;
        assert_eq!(
            (&of_another["verdict"], &of_another["waiting"]),
            (&json!("no_job"), &json!([]))
        );
        let mut by_parent = first.why(&["--pid", "1", &second.peer()]);
        await_verdict(&mut by_parent, "waited_for", &[2], &[0, 1, 3]).map(drop)
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn each_kind_of_hang_gets_its_own_verdict() -> Result<()> {
    type Play = fn(&mut [Rank; 3]) -> Result<()>;
    let chain: Play = |[a, b, c]| {
        let (with_b, with_a) =
            (a.caller.create_communicator(2, 0, 2)?, b.caller.create_communicator(2, 1, 2)?);
        let (with_c, last) =
            (b.caller.create_communicator(3, 0, 2)?, c.caller.create_communicator(3, 1, 2)?);
        a.caller.all_reduce(1, with_b)?;
        b.caller.all_reduce(1, with_a)?;
        b.caller.all_reduce(1, with_c)?;
        c.caller.all_reduce(1, last)?;
        a.reduce_and_wait(with_b)?;
        b.reduce_and_wait(with_c)
    };
    let death: Play = |[a, b, c]| {
        c.caller.call(1, "cuStreamSynchronize 0")?;
        c.caller.process.signal(rustix::process::Signal::KILL)?;
        a.reduce_and_wait(a.world)?;
        b.reduce_and_wait(b.world)
    };
    let mismatch: Play = |[a, b, c]| {
        a.reduce_and_wait(a.world)?;
        b.caller.call(1, &format!("ncclAllGather 0 0 1024 7 {} 0", b.world.handle))?;
        b.caller.tell("call 1 cuStreamSynchronize 0")?;
        c.reduce_and_wait(c.world)
    };
    let deadlock: Play = |ranks| {
        for (rank, peer) in ranks.iter_mut().zip([1, 2, 0]) {
            rank.caller.call(1, &format!("ncclRecv 0 8 7 {peer} {} 0", rank.world.handle))?;
            rank.caller.tell("call 1 cuStreamSynchronize 0")?;
        }
        Ok(())
    };
    let split: Play = |[a, b, _]| {
        for rank in [a, b] {
            rank.caller.tell(&format!("call 1 ncclCommSplit {} 0 0 out 0", rank.world.handle))?;
        }
        Ok(())
    };
    let level: Play = |ranks| {
        for Rank { caller, .. } in ranks {
            caller.call(1, "simDelayNextCall 600000000000")?;
            caller.tell("call 1 cuStreamSynchronize 0")?;
        }
        Ok(())
    };
    isolated(|rig| {
        for (play, verdict, named, waiting) in [
            (chain, "waited_for", &[2][..], &[0, 1][..]),
            (death, "rank_died", &[2], &[0, 1]),
            (mismatch, "mismatch", &[1], &[0, 2]),
            (deadlock, "deadlock", &[], &[0, 1, 2]),
            (split, "waited_for", &[2], &[0, 1]),
            (level, "gpu_or_network", &[], &[0, 1, 2]),
            (|_| Ok(()), "idle", &[], &[]),
        ] {
            let _ = std::fs::remove_dir_all(rig.path("nccl"));
            let _ = std::fs::remove_dir_all(rig.path("node-1"));
            let host = Host::start(rig, "node-1", &[])?;
            let mut ranks = [host.rank(0, 3)?, host.rank(1, 3)?, host.rank(2, 3)?];
            play(&mut ranks)?;
            await_verdict(&mut host.why(&[]), verdict, named, waiting)?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn nccl_calls_alone_tell_a_slow_rank_from_one_that_has_stopped() -> Result<()> {
    isolated(|rig| {
        let host = Host::start(rig, "node-1", &[])?;
        let without_probes = rig.libcuda("elsewhere/libcuda.so.1")?;
        let start = |rank| {
            let mut caller = Caller::with_library(&without_probes)?;
            caller.open(&host.path("libnccl.so.2"))?;
            let world = caller.create_communicator(1, rank, 2)?;
            anyhow::Ok(Rank { caller, world })
        };
        let [mut ahead, mut behind] = [start(0)?, start(1)?];
        ahead.caller.all_reduce(2, ahead.world)?;
        sim::eventually(|| {
            ahead.caller.all_reduce(1, ahead.world)?;
            behind.caller.all_reduce(1, behind.world)?;
            let answer = run_json(&mut host.why(&["--json"]))?;
            ensure!(answer["verdict"] == "running" && answer["waiting"] == json!([]), "{answer:#}");
            Ok(())
        })?;
        await_verdict(&mut host.why(&[]), "waited_for", &[1], &[0]).map(drop)
    })
}

#[test]
#[ignore = "needs root, Python, a machine that is not emulated"]
fn stacks_are_taken_unasked_after_a_minute_and_outlive_the_job() -> Result<()> {
    isolated(|rig| {
        let victims = Host::start(rig, "node-1", &[])?;
        let culprit = Host::start(rig, "node-2", &[])?;
        let unasked = Host::start(rig, "node-3", &["--stacks", "on-request"])?;
        let job = [
            victims.train(0, 4)?,
            victims.train(1, 4)?,
            culprit.train(2, 4)?,
            unasked.train(3, 4)?,
        ];
        await_states(&victims.agent, &[(job[0].pid(), "stuck")])?;
        // Asking would take the stacks, so this can only wait.
        std::thread::sleep(std::time::Duration::from_secs(75));
        drop(job);
        sim::eventually(|| {
            let save = |host: &Host| run(&mut host.why(&["--json"]));
            let saved = [save(&victims)?, save(&culprit)?, save(&unasked)?];
            let text = run(why(&["--from"]).arg(rig.write("answers.json", &saved.concat())?))?;
            ensure!(text.contains(&stalled_sentence("node-2")?), "{text}");
            ensure!(text.contains("before it ended") && text.contains("2 ranks here"), "{text}");
            assert!(!saved[2].contains("train_step"), "{}", saved[2]);
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs root"]
fn a_job_that_has_ended_is_not_offered_in_place_of_itself() -> Result<()> {
    isolated(|rig| {
        let host = Host::start(rig, "node-1", &[])?;
        let rank = host.rank(0, 1)?;
        let pid = rank.caller.pid().to_string();
        sim::eventually(|| run(&mut host.why(&["--pid", &pid])))?;
        drop(rank);
        sim::eventually(|| {
            let message = String::from_utf8(host.why(&["--pid", &pid]).output()?.stderr)?;
            ensure!(message.contains("that job has ended; `warpwatch jobs`"), "{message}");
            Ok(())
        })
    })
}
