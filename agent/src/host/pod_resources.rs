//! Asks the kubelet which devices it has given to which containers, used or not.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use prost::Message as _;

use super::{Root, Workload};
use crate::config::Options;
use crate::engine::Input;
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};
use crate::{client, sys, text};

/// The usual place, then k0s's and MicroK8s's.
const KUBELET_FOLDERS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// The kubelet limits the rate of all of its clients together.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
const MAX_ASSIGNMENTS: usize = 4096;

/// One GPU, or one share of a GPU, that a container holds.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub workload: Arc<Workload>,
    pub resource: String,
    pub device_id: String,
}

/// The fields of the kubelet's `v1` API that are needed here.
mod api {
    #[derive(prost::Message)]
    pub struct List {
        #[prost(message, repeated, tag = "1")]
        pub pods: Vec<Pod>,
    }

    #[derive(prost::Message)]
    pub struct Pod {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "2")]
        pub namespace: String,
        #[prost(message, repeated, tag = "3")]
        pub containers: Vec<Container>,
    }

    #[derive(prost::Message)]
    pub struct Container {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(message, repeated, tag = "2")]
        pub devices: Vec<Devices>,
        #[prost(message, repeated, tag = "5")]
        pub claims: Vec<Claim>,
    }

    #[derive(prost::Message)]
    pub struct Devices {
        #[prost(string, tag = "1")]
        pub resource: String,
        #[prost(string, repeated, tag = "2")]
        pub ids: Vec<String>,
    }

    #[derive(prost::Message)]
    pub struct Claim {
        #[prost(message, repeated, tag = "4")]
        pub devices: Vec<Claimed>,
    }

    #[derive(prost::Message)]
    pub struct Claimed {
        #[prost(string, tag = "2")]
        pub driver: String,
        #[prost(string, tag = "4")]
        pub name: String,
    }
}

pub fn start(options: &Options, inbox: Inbox) -> io::Result<()> {
    let (named, host_root) = (options.kubelet_socket.clone(), options.host_root.clone());
    let interval = options.device_interval.max(SHORTEST_INTERVAL);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let poll = async move {
        let mut reporter = Reporter::new(Source::PodResources, &inbox);
        loop {
            let (assignments, status) = match poll(named.as_ref(), &host_root).await {
                Ok(found) => (found, Status::healthy("reading the kubelet's pod resources")),
                Err(status) => (Vec::new(), status),
            };
            inbox.send(Input::Assignments(assignments));
            reporter.report(status);
            tokio::time::sleep(interval).await;
        }
    };
    std::thread::Builder::new()
        .name("pod-resources".into())
        .spawn(move || -> () { runtime.block_on(poll) })
        .map(drop)
}

async fn poll(named: Option<&PathBuf>, host_root: &Path) -> Result<Vec<Assignment>, Status> {
    let socket = match named {
        Some(path) => Root::open(Path::new("/"))
            .and_then(|own| own.resolve(&std::path::absolute(path).ok()?))
            .ok_or_else(|| {
                Status::failed("socket_not_found", format!("waiting for {}", path.display()))
            }),
        None => find_socket(host_root)
            .ok_or_else(|| Status::unsupported("no_kubelet", "no pod-resources socket was found")),
    }?;
    let answer = tokio::time::timeout(TIME_LIMIT, list(&socket)).await;
    let answer = answer.unwrap_or_else(|_| Err(anyhow!("it did not answer within 3 s")));
    answer.map(assignments).map_err(|error| {
        Status::failed(
            "unreachable",
            format!("cannot ask the kubelet for pod resources: {error:#}"),
        )
    })
}

fn find_socket(host_root: &Path) -> Option<OwnedFd> {
    let host = Root::open(host_root)?;
    let socket = |folder| host.resolve(&Path::new(folder).join("pod-resources/kubelet.sock"));
    KUBELET_FOLDERS.into_iter().find_map(socket)
}

async fn list(socket: &OwnedFd) -> Result<api::List> {
    // This path is short enough for a socket's address, wherever the socket is.
    let stream = tokio::net::UnixStream::connect(sys::descriptor_path(socket)).await?;
    let request = client::grpc_request(hyper::Uri::from_static(
        "http://localhost/v1.PodResourcesLister/List",
    ));
    let reply = client::exchange(
        stream,
        request.body(client::grpc_frame(&[], false).into())?,
        client::MAX_REPLY_BYTES,
    )
    .await?;
    Ok(api::List::decode(reply.grpc_message()?)?)
}

fn assignments(list: api::List) -> Vec<Assignment> {
    let label = |name: &String| text::label(name.as_bytes());
    let mut found = Vec::new();
    for (pod, container) in
        list.pods.iter().flat_map(|pod| pod.containers.iter().map(move |one| (pod, one)))
    {
        let workload = Arc::new(Workload {
            namespace: Some(label(&pod.namespace)),
            pod: Some(label(&pod.name)),
            container: Some(label(&container.name)),
            ..Workload::default()
        });
        let plain =
            container.devices.iter().flat_map(|all| all.ids.iter().map(|id| (&all.resource, id)));
        let claimed = container.claims.iter().flat_map(|claim| &claim.devices);
        let all = plain.chain(claimed.map(|device| (&device.driver, &device.name)));
        let gpus =
            all.filter(|(resource, id)| is_gpu(resource, id)).map(|(resource, id)| Assignment {
                workload: workload.clone(),
                resource: label(resource),
                device_id: label(id),
            });
        found.extend(gpus.take(MAX_ASSIGNMENTS - found.len()));
    }
    found
}

/// Resources can be renamed, and NVIDIA's domain has network devices too.
fn is_gpu(resource: &str, id: &str) -> bool {
    ["GPU-", "MIG-"].iter().any(|prefix| id.starts_with(prefix))
        || ["nvidia.com/gpu", "nvidia.com/mig-", "gpu.nvidia.com"]
            .iter()
            .any(|prefix| resource.starts_with(prefix))
}
