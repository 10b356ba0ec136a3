//! `/api/v1/recent`, for callers who have and have not authenticated.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sim::{Caller, Process};

use crate::access::{TLS, certificate};
use crate::rig::{Rig, ask_socket, expect_fields, isolated, run, run_json};

const ROUTE: &str = "/api/v1/recent";

fn start_agent(rig: &Rig, web_config: &str) -> Result<(Process, SocketAddr)> {
    let (address, config) = (sim::free_address()?, rig.write("web.yml", web_config)?);
    let mut command = rig.command(&["--listen", &address.to_string()]);
    command.arg("--web-config").arg(config).stderr(std::fs::File::create(rig.path("log"))?);
    Ok((Process::spawn(&mut command)?, address))
}

fn curl(rig: &Rig, url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-sSf", "--noproxy", "*", url]).current_dir(rig.path(""));
    curl
}

fn get(rig: &Rig, url: &str, options: &str) -> Result<Value> {
    run_json(curl(rig, url).args(options.split_whitespace()))
}

fn expect_withheld(recent: &Value) -> Result<()> {
    ensure!(recent["unavailable"]["reason"] == "no_authentication", "{recent}");
    expect_fields(recent, &json!({ "version": 1, "incidents": [], "jobs": [] }))
}

#[test]
#[ignore = "needs root, curl"]
fn incidents_and_finished_jobs_are_given_only_once_the_port_asks_for_a_password() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        rig.write("host/etc/passwd", "root:x:0:0::/root:/bin/sh\n")?;
        let (_agent, address) = start_agent(rig, "")?;
        let url = format!("http://{address}{ROUTE}");
        sim::eventually(|| run(&mut curl(rig, &format!("http://{address}/readyz"))))?;
        let mut job = Caller::with_library(&library)?;
        let name = format!("caller {}", job.pid());
        job.launch(3)?;
        job.call_failing(700, "cuCtxSynchronize")?;
        job.finish()?;
        sim::eventually(|| {
            let (_, recent) =
                ask_socket(&rig.path("run/control.sock"), &format!("GET {ROUTE}"), "")?;
            let recent: Value = serde_json::from_str(&recent)?;
            expect_fields(&recent["jobs"][0], &json!({ "name": name, "ending": "fatal_error" }))?;
            expect_fields(&recent["incidents"][0], &json!({ "kind": "fatal_error" }))
        })?;
        // A password that nobody has asked for proves nothing.
        for options in ["", "-u viewer:secret"] {
            expect_withheld(&get(rig, &url, options)?)?;
        }

        let hash = bcrypt::hash("secret", 4)?;
        rig.write("web.yml", &format!("basic_auth_users:\n  viewer: {hash}"))?;
        sim::eventually(|| {
            let recent = get(rig, &url, "-u viewer:secret")?;
            ensure!(recent["unavailable"].is_null(), "{recent}");
            expect_fields(&recent["jobs"][0], &json!({ "name": name, "user": "root" }))?;
            expect_fields(&recent["incidents"][0], &json!({ "job_names": [name], "count": 1 }))
        })?;
        ensure!(get(rig, &url, "").is_err_and(|error| error.to_string().contains("401")));
        Ok(())
    })
}

#[test]
#[ignore = "needs curl, openssl"]
fn a_client_certificate_counts_only_where_it_is_required() -> Result<()> {
    for (client_auth, is_given) in
        [("VerifyClientCertIfGiven", false), ("RequireAndVerifyClientCert", true)]
    {
        let rig = Rig::new()?;
        for (name, by) in [("ca", None), ("server", Some("ca")), ("client", Some("ca"))] {
            certificate(&rig, name, by)?;
        }
        let config = format!("{TLS}  client_auth_type: {client_auth}\n  client_ca_file: ca.crt");
        let (_agent, address) = start_agent(&rig, &config)?;
        sim::eventually(|| {
            let options = "--cacert ca.crt --cert client.crt --key client.key";
            let recent = get(&rig, &format!("https://{address}{ROUTE}"), options)?;
            ensure!(!is_given || recent["unavailable"].is_null(), "{recent}");
            if is_given { Ok(()) } else { expect_withheld(&recent) }
        })?;
    }
    Ok(())
}

#[test]
fn an_agent_without_a_history_says_so() -> Result<()> {
    let (first, second) = (Rig::new()?, Rig::new()?);
    let folder = first.path("shared-state");
    let options = ["--state-dir", folder.to_str().unwrap()];
    let _agents = (first.agent(&options)?, second.agent(&options)?);
    let (_, recent) = ask_socket(&second.path("run/control.sock"), &format!("GET {ROUTE}"), "")?;
    let recent: Value = serde_json::from_str(&recent)?;
    assert_eq!(recent["unavailable"]["reason"], "history_off", "{recent}");
    Ok(())
}
