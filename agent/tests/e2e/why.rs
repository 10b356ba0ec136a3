//! `warpwatch why` on jobs that really hang in the simulated NCCL. Each host is an agent with copies
//! of the libraries of its own, so that it sees only its own ranks.

use std::io::Write as _;
use std::net::TcpListener;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sim::{Agent, Caller, Gpus, NCCL_FOLDER_VARIABLE, Process, SimulatedCommunicator};

use crate::access::{TLS, certificate};
use crate::rig::{Rig, WARPWATCH, await_states, isolated, mount, refusal, run, run_json, uuid};

struct Host<'a> {
    rig: &'a Rig,
    name: &'a str,
    agent: Agent,
}

impl<'a> Host<'a> {
    fn start(rig: &'a Rig, name: &'a str, options: &[&str]) -> Result<Self> {
        let gpu = |index| format!("gpu uuid={} bus={index} live=1 utilization=0\n", uuid(index));
        let gpus =
            Gpus::new(rig.path(&format!("{name}/gpus")), &(0..4).map(gpu).collect::<String>())?;
        let mut command = rig.command(&["--stuck-after", "2s", "--device-interval", "200ms"]);
        command.args(["--hostname", name]).env(Gpus::VARIABLE, gpus.folder());
        command.arg("--runtime-dir").arg(rig.path(&format!("{name}/run")));
        command.arg("--state-dir").arg(rig.path(&format!("{name}/state")));
        command.arg("--libcuda").arg(rig.libcuda(&format!("{name}/libcuda.so.1"))?);
        command
            .arg("--libnccl")
            .arg(rig.install(&sim::libnccl(), &format!("{name}/libnccl.so.2"))?);
        let agent = rig.start(command.arg("--nvml").arg(sim::nvml()).args(options))?;
        Ok(Self { rig, name, agent })
    }

    fn path(&self, file: &str) -> std::path::PathBuf {
        self.rig.path(&format!("{}/{file}", self.name))
    }

    fn peer(&self) -> String {
        format!("--peer={}", self.agent.address)
    }

    fn why(&self, words: &[&str]) -> Command {
        let mut command = why(words);
        command.arg("--runtime-dir").arg(self.path("run"));
        command
    }

    fn in_job(&self, command: &mut Command, rank: u32, size: u32) -> Result<()> {
        std::fs::create_dir_all(self.rig.path("nccl"))?;
        command
            .env(Gpus::VARIABLE, self.path("gpus"))
            .env(NCCL_FOLDER_VARIABLE, self.rig.path("nccl"));
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
        Ok(())
    }

    /// One rank of the Python job, in which rank 2 stalls in its third step.
    fn train(&self, rank: u32, size: u32) -> Result<Process> {
        let mut command = Command::new("python3");
        command.arg(sim::training_script()).arg(self.path("libnccl.so.2"));
        command.args(["--start-seconds=0", "--stall-rank=2", "--stall-step=2"]);
        self.in_job(&mut command, rank, size)?;
        Process::spawn(&mut command)
    }

    /// A rank that makes the calls that it is told to.
    fn rank(&self, rank: u32, size: u32) -> Result<Rank> {
        let mut command = Command::new(sim::caller());
        self.in_job(&mut command, rank, size)?;
        let mut caller = Caller::spawn(&mut command)?;
        caller.open(&self.path("libcuda.so.1"))?;
        caller.open(&self.path("libnccl.so.2"))?;
        caller.call(1, "simBlockLikeTheDriver")?;
        caller.use_device(rank)?;
        let world = caller.create_communicator(1, rank, size)?;
        caller.all_reduce(5, world)?;
        Ok(Rank { caller, world })
    }
}

struct Rank {
    caller: Caller,
    world: SimulatedCommunicator,
}

impl Rank {
    fn reduce_and_wait(&mut self, communicator: SimulatedCommunicator) -> Result<()> {
        self.caller.all_reduce(1, communicator)?;
        self.caller.tell("call 1 cuStreamSynchronize 0")
    }
}

/// The command on a host that has no agent.
fn why(words: &[&str]) -> Command {
    let mut command = Command::new(WARPWATCH);
    command.arg("why").args(words).env("WARPWATCH_RUNTIME_DIR", "/nonexistent");
    command
}

fn ranks(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|named| named["rank"].as_u64().unwrap()).collect()
}

/// Waits for this verdict with these ranks waiting, and fails at once if any other rank is ever named.
fn await_verdict(
    command: &mut Command,
    verdict: &str,
    named: &[u64],
    waiting: &[u64],
) -> Result<Value> {
    command.arg("--json");
    sim::eventually(|| {
        let answer = run_json(command)?;
        assert!(ranks(&answer["waited_for"]).iter().all(|rank| named.contains(rank)), "{answer:#}");
        ensure!(
            answer["verdict"] == verdict && ranks(&answer["waited_for"]) == named,
            "{answer:#}"
        );
        ensure!(ranks(&answer["waiting"]) == waiting, "{answer:#}");
        Ok(answer)
    })
}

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

#[test]
#[ignore = "needs root, Python, a machine that is not emulated"]
fn the_port_serves_stacks_only_if_asked_to_and_only_behind_a_password() -> Result<()> {
    isolated(|rig| {
        let message = refusal(&mut rig.command(&["--serve-stacks"]))?;
        assert!(message.contains("--serve-stacks needs a --web-config"), "{message}");
        let users = format!("basic_auth_users:\n  oncall: {}", bcrypt::hash("secret", 4)?);
        let (config, password) =
            (rig.write("web.yml", &users)?, rig.write("password", "secret\n")?);

        // The rig's agent knows no password, so two more agents watch its libraries.
        let host = Host::start(rig, "node-1", &["--stacks", "off"])?;
        let mut guarded = Vec::new();
        for serves_stacks in ["on", "off"] {
            let address = sim::free_address()?.to_string();
            let mut command = rig.command(&["--listen", &address, "--serve-stacks", serves_stacks]);
            command
                .args(["--stuck-after", "2s", "--hostname", "node-1"])
                .arg("--web-config")
                .arg(&config);
            command.arg("--libcuda").arg(host.path("libcuda.so.1"));
            command.arg("--libnccl").arg(host.path("libnccl.so.2"));
            let log = rig.path(&format!("{serves_stacks}.log"));
            let agent = Process::spawn(command.stderr(std::fs::File::create(&log)?))?;
            sim::eventually(|| {
                ensure!(std::fs::read_to_string(&log)?.contains("probes healthy"), "no probes yet");
                Ok(())
            })?;
            guarded.push((agent, address, serves_stacks == "on"));
        }
        let _job = [host.train(0, 3)?, host.train(1, 3)?, host.train(2, 3)?];
        for (_, address, serves_stacks) in &guarded {
            assert!(refusal(&mut why(&["--peer", address]))?.contains("--peer-user"));
            let mut command =
                why(&["--peer", address, "--peer-user", "oncall", "--peer-password-file"]);
            let answer = await_verdict(command.arg(&password), "waited_for", &[2], &[0, 1])?;
            assert_eq!(answer.to_string().contains("next_batch"), *serves_stacks, "{answer:#}");
        }
        let without_stacks = await_verdict(&mut host.why(&[]), "waited_for", &[2], &[0, 1])?;
        assert!(!without_stacks.to_string().contains("next_batch"));
        Ok(())
    })
}

#[test]
#[ignore = "needs openssl"]
fn a_peer_is_asked_over_tls_with_a_client_certificate() -> Result<()> {
    let rig = Rig::new()?;
    for (name, authority) in [("ca", None), ("server", Some("ca")), ("client", Some("ca"))] {
        certificate(&rig, name, authority)?;
    }
    let config =
        format!("{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt");
    let address = sim::free_address()?.to_string();
    let mut command = rig.command(&["--listen", &address, "--serve-stacks", "--hostname", "far"]);
    command.arg("--web-config").arg(rig.write("web.yml", &config)?);
    let _agent = Process::spawn(command.stderr(std::fs::File::create(rig.path("log"))?))?;
    let ask = |words: &str| {
        let mut command = why(&words.replace("ADDRESS", &address).split(' ').collect::<Vec<_>>());
        command.current_dir(rig.path(""));
        command
    };
    let words = "--json --peer https://ADDRESS --peer-ca ca.crt --peer-certificate client.crt --peer-key client.key";
    let answer = sim::eventually(|| run_json(&mut ask(words)))?;
    assert_eq!(answer["hosts"][0]["hostname"], "far");
    for (words, cause) in [
        ("--peer https://ADDRESS --peer-ca ca.crt", "no agent answered"),
        ("--peer https://ADDRESS --peer-ca missing.crt", "--peer-ca: cannot read missing.crt"),
        ("--peer ADDRESS", "put https:// in front"),
    ] {
        let message = refusal(&mut ask(words))?;
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_name_with_many_addresses_means_all_of_them() -> Result<()> {
    isolated(|rig| {
        let start = |address: &str, name| {
            rig.agent(&["--probes", "off", "--listen", address, "--hostname", name])
        };
        let first = start("127.0.0.1:0", "a")?;
        let port = first.address.port();
        let _second = start(&format!("127.0.0.2:{port}"), "b")?;
        let hosts = rig.write("hosts", "127.0.0.1 agents\n127.0.0.2 agents\n127.0.0.3 agents\n")?;
        mount(&[&"--bind", &hosts, &"/etc/hosts"])?;
        let mut command = why(&["--json", "--peer", &format!("agents:{port}")]);
        let answer = run_json(command.env("RESOLV_MULTI", "on"))?;
        let hostnames = [&answer["hosts"][0]["hostname"], &answer["hosts"][1]["hostname"]];
        assert_eq!(hostnames, ["a", "b"], "{answer:#}");
        assert_eq!(answer["unanswered"][0]["peer"], format!("agents:{port} (127.0.0.3)"));
        Ok(())
    })
}

#[test]
fn saved_answers_are_read_in_any_layout_and_a_wrong_file_is_named() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&["--hostname", "here"])?;
    let answer = run_json(&mut rig.client(&["why", "--json"]))?;
    assert_eq!((&answer["version"], &answer["verdict"]), (&json!(1), &json!("no_job")));
    let report = agent.text("/api/v1/ranks")?.replace("\"here\"", "\"there\"");
    let both = format!("\u{feff}{answer:#}\r\n{report}").replace('\n', "\r\n");

    let mut command = why(&["--json", "--from", "-"]);
    let mut child =
        command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn()?;
    child.stdin.take().unwrap().write_all(both.as_bytes())?;
    let merged: Value = serde_json::from_slice(&child.wait_with_output()?.stdout)?;
    assert_eq!(
        [&merged["hosts"][0]["hostname"], &merged["hosts"][1]["hostname"]],
        ["here", "there"]
    );

    for (contents, cause) in [
        ("", "it is empty"),
        (&report[..report.len() / 2], "EOF while parsing"),
        ("0: {}", "line 1"),
        (&agent.text("/api/v1/overview")?, "missing field"),
        (r#"{"version": 2, "hosts": 7}"#, "reads version 1, and not 2"),
    ] {
        let message = refusal(why(&["--from"]).arg(rig.write("wrong.json", contents)?))?;
        assert!(message.contains("wrong.json") && message.contains(cause), "{message}");
    }
    assert!(refusal(&mut why(&[]))?.contains("is the agent running"));
    Ok(())
}
