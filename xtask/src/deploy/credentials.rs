//! The API server's address, and the certificates and kubeconfig that reach it.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::files::Files;

/// This address is reserved for documentation, and exists only in the test's network namespace.
pub const API_SERVER: &str = "192.0.2.1";

/// One certificate serves the API server and all of its clients.
pub fn write(sh: &Shell, files: &Files, folder: &Path) -> Result<()> {
    let (_inside, tools) = (sh.push_dir(folder), &files.kubernetes);
    let new =
        || cmd!(sh, "openssl req -x509 -newkey rsa:2048 -nodes -days 2").quiet().ignore_stderr();
    new().args("-subj /CN=test -keyout ca.key -out ca.crt".split(' ')).run()?;
    let signed = "-subj /O=system:masters/CN=admin -CA ca.crt -CAkey ca.key -keyout admin.key -out admin.crt";
    new()
        .args(signed.split(' '))
        .args(["-addext", &format!("subjectAltName=IP:{API_SERVER}")])
        .run()?;
    for step in [
        &format!(
            "set-cluster test --server https://{API_SERVER}:6443 --certificate-authority ca.crt --embed-certs"
        ),
        "set-credentials admin --client-certificate admin.crt --client-key admin.key --embed-certs",
        "set-context test --cluster test --user admin",
        "use-context test",
    ] {
        cmd!(sh, "{tools}/kubectl --kubeconfig kubeconfig config")
            .args(step.split(' '))
            .quiet()
            .ignore_stdout()
            .run()?;
    }
    Ok(())
}
