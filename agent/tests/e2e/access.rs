//! `--web-config`, with curl as the client and OpenSSL's certificates.

use std::process::Command;

use anyhow::{Result, ensure};
use sim::Process;

use crate::rig::{Rig, run};

pub const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";

/// Makes NAME.crt and NAME.key.
pub fn certificate(rig: &Rig, name: &str, authority: Option<&str>) -> Result<()> {
    let mut words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt"
    );
    if let Some(by) = authority {
        words += &format!(
            " -CA {by}.crt -CAkey {by}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
        );
    }
    run(Command::new("openssl").args(words.split(' ')).current_dir(rig.path(""))).map(drop)
}

struct Server<'a> {
    rig: &'a Rig,
    address: std::net::SocketAddr,
    _agent: Process,
}

impl<'a> Server<'a> {
    fn start(rig: &'a Rig, config: &str) -> Result<Self> {
        let (address, config) = (sim::free_address()?, rig.write("web.yml", config)?);
        let mut command = rig.command(&["--listen", &address.to_string()]);
        command.arg("--web-config").arg(config).stderr(std::fs::File::create(rig.path("log"))?);
        Ok(Self { rig, address, _agent: Process::spawn(&mut command)? })
    }

    /// `000` is a connection that failed.
    fn status(&self, scheme: &str, options: &str) -> Result<String> {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "-o", "page", "-w", "%{http_code}"])
            .args(options.split_whitespace());
        let output = curl
            .arg(format!("{scheme}://{}/metrics", self.address))
            .current_dir(self.rig.path(""))
            .output()?;
        Ok(String::from_utf8(output.stdout)?)
    }

    fn await_success(&self, scheme: &str, options: &str, words: &str) -> Result<()> {
        sim::eventually(|| {
            let has_words = || {
                std::fs::read_to_string(self.rig.path("page"))
                    .is_ok_and(|page| page.contains(words))
            };
            ensure!(
                self.status(scheme, options)? == "200" && has_words(),
                "{}",
                std::fs::read_to_string(self.rig.path("log"))?
            );
            Ok(())
        })
    }
}

#[test]
#[ignore = "needs curl, openssl"]
fn certificates_rotate_without_a_restart_and_a_broken_one_leaves_the_last_good() -> Result<()> {
    let rig = Rig::new()?;
    [("old", None), ("new", None), ("server", Some("old"))]
        .iter()
        .try_for_each(|(name, by)| certificate(&rig, name, *by))?;
    let server = Server::start(&rig, TLS)?;
    server.await_success("https", "--cacert old.crt", "warpwatch_build_info")?;
    assert_eq!(
        [server.status("http", "")?, server.status("https", "--cacert new.crt")?],
        ["000"; 2]
    );
    certificate(&rig, "server", Some("new"))?;
    server.await_success("https", "--cacert new.crt", "warpwatch_build_info")?;
    rig.write("server.key", "half written")?;
    server.await_success("https", "--cacert new.crt", "reload_failed")
}

#[test]
#[ignore = "needs curl, openssl"]
fn only_a_client_with_a_certificate_from_the_named_authority_is_served() -> Result<()> {
    let rig = Rig::new()?;
    [
        ("ca", None),
        ("other", None),
        ("server", Some("ca")),
        ("client", Some("ca")),
        ("stranger", Some("other")),
    ]
    .iter()
    .try_for_each(|(name, by)| certificate(&rig, name, *by))?;
    let config = format!(
        "{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n  min_version: TLS13"
    );
    let server = Server::start(&rig, &config)?;
    let with = |name| format!("--cacert ca.crt --cert {name}.crt --key {name}.key");
    server.await_success("https", &with("client"), "warpwatch_build_info")?;
    for options in [&with("stranger"), "--cacert ca.crt", &(with("client") + " --tls-max 1.2")] {
        assert_eq!(server.status("https", options)?, "000", "{options}");
    }
    Ok(())
}

#[test]
#[ignore = "needs curl"]
fn passwords_are_checked_and_can_change_but_not_vanish() -> Result<()> {
    let rig = Rig::new()?;
    let users = |password| {
        anyhow::Ok(format!(
            "\u{feff}basic_auth_users:\r\n  prometheus: {}",
            bcrypt::hash(password, 4)?
        ))
    };
    let server = Server::start(&rig, &users("first")?)?;
    server.await_success("http", "-u prometheus:first", "warpwatch_build_info")?;
    for options in ["", "-u prometheus:wrong", "-u nobody:first"] {
        assert_eq!(server.status("http", options)?, "401", "{options}");
    }
    rig.write("web.yml", &users("second")?)?;
    server.await_success("http", "-u prometheus:second", "warpwatch_build_info")?;
    rig.write("web.yml", "")?;
    server.await_success("http", "-u prometheus:second", "reload_failed")?;
    assert_eq!(server.status("http", "-u prometheus:first")?, "401");
    Ok(())
}

#[test]
fn what_is_wrong_or_not_implemented_stops_the_agent_with_one_line() -> Result<()> {
    let rig = Rig::new()?;
    for (config, cause) in [
        (&*format!("{TLS}  cipher_suites: [a]"), "cipher_suites"),
        (&format!("{TLS}  client_auth_type: RequireAnyClientCert"), "RequireAnyClientCert"),
        (&format!("{TLS}  client_ca_file: ca.crt"), "needs a client_auth_type"),
        (TLS, "cannot read cert_file server.crt"),
        ("rate_limit: {burst: 1}", "rate_limit"),
        ("basic_auth_users: {me: hunter2}", "not a bcrypt hash"),
    ] {
        let output =
            rig.command(&[]).arg("--web-config").arg(rig.write("web.yml", config)?).output()?;
        let message = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && message.lines().count() == 1, "{message}");
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    Ok(())
}
