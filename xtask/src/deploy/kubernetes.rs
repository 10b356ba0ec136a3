//! The chart on a real API server and kubelet, scraped by a real Prometheus through discovery.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use sim::{Process, Prometheus};
use xshell::{Shell, cmd};

use super::chart::CHART;
use super::credentials::API_SERVER;
use super::files::Files;
use super::node::Node;

/// Names the file with Prometheus Operator's definition of a ServiceMonitor.
const DEFINITION_VARIABLE: &str = "SERVICEMONITOR_CRD";

fn start(tools: &Path, folder: &Path, line: &str) -> Result<Process> {
    let (name, options) = line.split_once(' ').context("no options")?;
    let mut command = Command::new(tools.join(name));
    Process::spawn(
        command
            .args(options.split_whitespace())
            .current_dir(folder)
            .stderr(File::create(folder.join(format!("{name}.log")))?),
    )
}

/// What Prometheus Operator would make of the ServiceMonitor.
fn scrape_config(monitor: &Value, kubeconfig: &Path) -> Result<Value> {
    let (spec, meta) = (&monitor["spec"], |name: &str| {
        format!("__meta_kubernetes_{}", name.replace(['.', '/'], "_"))
    });
    let endpoint = &spec["endpoints"][0];
    let keep = |name: &str, value: &Value| json!({ "action": "keep", "source_labels": [meta(name)], "regex": value });
    let selector = spec["selector"]["matchLabels"].as_object().context("no selector")?;
    let mut rules: Vec<_> = selector
        .iter()
        .map(|(name, value)| keep(&format!("service_label_{name}"), value))
        .collect();
    rules.push(keep("endpoint_port_name", &endpoint["port"]));
    let job = format!("service_label_{}", spec["jobLabel"].as_str().unwrap_or_default());
    for (source, target) in [
        ("namespace", "namespace"),
        ("pod_name", "pod"),
        ("pod_container_name", "container"),
        (&job, "job"),
    ] {
        rules.push(json!({ "source_labels": [meta(source)], "target_label": target }));
    }
    let own = endpoint["relabelings"].to_string().replace("Label", "_label");
    rules.extend(serde_json::from_str::<Vec<Value>>(&own)?);
    Ok(json!({ "scrape_configs": [{
        "job_name": "monitor", "scrape_interval": "3s", "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [{ "role": "endpoints", "kubeconfig_file": kubeconfig }],
        "relabel_configs": rules,
    }] }))
}

pub fn check(sh: &Shell, files: &Files, folder: &Path, node: &Node) -> Result<()> {
    let (tools, kubeconfig) = (&files.kubernetes, folder.join("kubeconfig"));
    let _environment = [sh.push_env("KUBECONFIG", &kubeconfig), sh.push_env("HOME", folder)];
    let kubectl = |words: &str| {
        cmd!(sh, "{tools}/kubectl --namespace monitoring").args(words.split(' ')).quiet()
    };
    let succeeds = |words: &str| node.wait_for(|| Ok(kubectl(words).ignore_stderr().read()?));
    let _etcd = start(tools, folder, "etcd --data-dir etcd")?;
    let api_server = format!(
        "kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address {API_SERVER} --advertise-address {API_SERVER}
         --allow-privileged --tls-cert-file admin.crt --tls-private-key-file admin.key --client-ca-file ca.crt
         --kubelet-client-certificate admin.crt --kubelet-client-key admin.key --kubelet-preferred-address-types InternalIP
         --service-account-issuer test --service-account-key-file ca.key --service-account-signing-key-file ca.key
         --service-cluster-ip-range 198.51.100.0/24 --authorization-mode RBAC"
    );
    let _api_server = start(tools, folder, &api_server)?;
    succeeds("get --raw /readyz")?;
    let controller = |name| {
        start(
            tools,
            folder,
            &format!("{name} --kubeconfig kubeconfig --leader-elect=false --secure-port 0"),
        )
    };
    let _controllers = [controller("kube-controller-manager")?, controller("kube-scheduler")?];
    ["monitoring", "team-a"]
        .iter()
        .try_for_each(|name| succeeds(&format!("create namespace {name}")).map(drop))?;
    kubectl("apply --dry-run=server -f deploy/kubernetes/warpwatch.yaml").ignore_stdout().run()?;

    let definition = std::env::var(DEFINITION_VARIABLE).ok();
    if let Some(file) = &definition {
        kubectl("create -f").arg(file).ignore_stdout().run()?;
        succeeds("apply --dry-run=server -f deploy/kubernetes/servicemonitor.yaml")?;
    } else {
        eprintln!(
            "SKIPPED checking the ServiceMonitor against its definition: {DEFINITION_VARIABLE} is not set"
        );
    }
    let values = [
        "--set=env[0].name=SIM_GPU_DIR,env[0].value=/host/test/gpus,dashboard.enabled=true,records.enabled=true",
        &format!(
            "--set=serviceMonitor.enabled={},serviceMonitor.labels.release=stack",
            definition.is_some()
        ),
        "--set-string=config=max-kernels = 32",
    ];
    cmd!(sh, "{tools}/helm install warpwatch {CHART} --namespace monitoring {values...}")
        .quiet()
        .ignore_stdout()
        .run()?;
    let with_pods =
        |error: anyhow::Error| error.context(kubectl("describe pods").read().unwrap_or_default());
    succeeds(
        "wait --for=condition=Ready pod --selector app.kubernetes.io/name=warpwatch --timeout=5s",
    )
    .map_err(with_pods)?;
    node.wait_for(|| {
        Ok(cmd!(sh, "{tools}/kubectl apply -f xtask/node/workload.yaml")
            .quiet()
            .ignore_stderr()
            .read()?)
    })?;

    let monitor = sh.read_file("deploy/kubernetes/servicemonitor.yaml")?;
    let monitor = kubectl("label --local -f - --output json checked=yes").stdin(monitor).read()?;
    let config = scrape_config(&serde_json::from_str(&monitor)?, &kubeconfig)?;
    let prometheus = Prometheus::start(&files.prometheus, folder, &config.to_string())?;
    for (query, expected) in [
        (
            "sum by (job, instance, node) (up)",
            r#"{instance="192.0.2.2:9477", job="warpwatch", node="node-1"} => 1"#,
        ),
        (
            "count by (namespace, pod, container) (gpu_workload_kernel_launches_total > 0)",
            r#"{container="main", namespace="team-a", pod="trainer"} => 1"#,
        ),
        (
            "sum by (namespace, pod, kernel) (gpu_kernel_execution_seconds_count)",
            r#"{kernel="gemm", namespace="team-a", pod="reporter"} => 1"#,
        ),
        ("avg by (hostname, pod) (gpu_temperature_celsius)", r#"{hostname="node-1"} => 61"#),
        ("avg by (hostname) (npu_temperature_celsius)", r#"{hostname="node-1"} => 31"#),
        (
            r#"count(warpwatch_source_status{source=~"probes|discovery|kernel_log|tenants|pod_resources|history", state="healthy"})"#,
            "{} => 6",
        ),
    ] {
        let answered = node.wait_for(|| {
            let answer = prometheus.query(query)?;
            ensure!(answer == expected, "{query} gives {answer:?}");
            Ok(())
        });
        answered.with_context(|| kubectl("logs daemonset/warpwatch").read().unwrap_or_default())?;
    }
    kubectl("exec daemonset/warpwatch -- warpwatch doctor").read()?;
    let jobs = kubectl("exec daemonset/warpwatch -- warpwatch jobs --pod team-a/trainer").read()?;
    ensure!(jobs.contains("team-a/trainer"), "the history lacks the tenant's pod: {jobs}");
    kubectl("exec daemonset/warpwatch -- warpwatch pause").ignore_stdout().run()?;
    kubectl("label node node-1 warpwatch/step-aside=true").ignore_stdout().run()?;
    succeeds("wait --for=delete pod --selector app.kubernetes.io/name=warpwatch --timeout=20s")?;
    eprintln!(
        "the DaemonSet runs, Prometheus finds it and names the tenant's pod, and it steps aside"
    );
    Ok(())
}
