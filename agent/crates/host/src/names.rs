//! Finds the names that go with a pod's UID and a container's id. They come from files that the
//! kubelet and the runtimes keep anyway, which needs no credentials and no daemon to answer.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use warpwatch_model::text;

use crate::cgroup::Cgroup;
use crate::root::RootDir;

const MAX_FILE_BYTES: u64 = 16 << 20;
const DOCKER_FOLDERS: [&str; 2] = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];
const PODMAN_FOLDER: &str = "/var/lib/containers/storage";

#[derive(Debug, Default)]
pub struct ContainerNames {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
}

pub fn find(host: &RootDir, cgroup: &Cgroup) -> ContainerNames {
    let id = cgroup.container_id.as_deref();
    let by_container = id.and_then(|id| from_container_logs(host, id));
    let by_pod = || from_pod_logs(host, cgroup);
    by_container.or_else(by_pod).unwrap_or_else(|| {
        let name = id.and_then(|id| from_docker(host, id).or_else(|| from_podman(host, id)));
        ContainerNames { container: name.as_deref().and_then(label), ..ContainerNames::default() }
    })
}

fn label(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| text::label(name.as_bytes()))
}

/// Each log is named `POD_NAMESPACE_CONTAINER-ID.log`. No name in Kubernetes has an underscore.
fn from_container_logs(host: &RootDir, id: &str) -> Option<ContainerNames> {
    let ending = format!("-{id}.log");
    host.names_in(Path::new("/var/log/containers")).find_map(|file| {
        let mut names = file.strip_suffix(&ending)?.splitn(3, '_').map(label);
        Some(ContainerNames {
            pod: names.next()?,
            namespace: names.next()?,
            container: names.next()?,
        })
    })
}

/// Each pod has a folder `NAMESPACE_POD_UID`, with a folder for each container. That gives the
/// container's name only if the pod has no other.
fn from_pod_logs(host: &RootDir, cgroup: &Cgroup) -> Option<ContainerNames> {
    let pods = Path::new("/var/log/pods");
    let ending = format!("_{}", cgroup.pod_uid.as_ref()?);
    let is_in_container = cgroup.container_id.is_some();
    let folder = host.names_in(pods).find(|folder| folder.ends_with(&ending))?;
    let (namespace, pod) = folder.strip_suffix(&ending)?.split_once('_')?;
    let mut containers = host.names_in(&pods.join(&folder));
    let only_container =
        containers.next().filter(|_| is_in_container && containers.next().is_none());
    Some(ContainerNames {
        namespace: label(namespace),
        pod: label(pod),
        container: only_container.as_deref().and_then(label),
    })
}

fn read_json<T: DeserializeOwned>(host: &RootDir, path: &Path) -> Option<T> {
    serde_json::from_str(&host.read(path, MAX_FILE_BYTES)?).ok()
}

fn from_docker(host: &RootDir, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Daemon {
        data_root: PathBuf,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Container {
        name: String,
    }
    let daemon = read_json::<Daemon>(host, Path::new("/etc/docker/daemon.json"));
    let mut folders =
        daemon.map(|daemon| daemon.data_root).into_iter().chain(DOCKER_FOLDERS.map(PathBuf::from));
    let file = format!("containers/{id}/config.v2.json");
    let container: Container = folders.find_map(|folder| read_json(host, &folder.join(&file)))?;
    Some(container.name.trim_start_matches('/').to_owned())
}

fn from_podman(host: &RootDir, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Settings {
        storage: Storage,
    }
    #[derive(Deserialize)]
    struct Storage {
        graphroot: PathBuf,
    }
    #[derive(Deserialize)]
    struct Container {
        id: String,
        names: Option<Vec<String>>,
    }
    let settings = host.read(Path::new("/etc/containers/storage.conf"), MAX_FILE_BYTES);
    let settings = settings.and_then(|text| toml::from_str::<Settings>(&text).ok());
    let folder = settings.map_or(PODMAN_FOLDER.into(), |settings| settings.storage.graphroot);
    // Each storage driver has a folder of its own.
    let drivers = host.names_in(&folder).filter(|name| name.ends_with("-containers"));
    let lists = drivers.flat_map(|driver| {
        ["containers.json", "volatile-containers.json"].map(|list| folder.join(&driver).join(list))
    });
    let mut containers =
        lists.filter_map(|list| read_json::<Vec<Container>>(host, &list)).flatten();
    containers.find(|container| container.id == id)?.names?.into_iter().next()
}
