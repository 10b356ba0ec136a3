//! How `why` gets its answers from peers and from files, and who may have stacks.

use std::io::Write as _;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sim::Process;

use super::hosts::{Host, await_verdict, why};
use crate::access::{TLS, certificate};
use crate::rig::{Rig, isolated, mount, refusal, run_json};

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
