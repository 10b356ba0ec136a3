//! Tells which GPU each of Slurm's numbers means.
//!
//! The number is a place in slurmd's list of the node's GPUs, and not a minor number. Without
//! `AutoDetect` that list has the files in the order in which gres.conf names them. With it they are
//! sorted: by PCI address if NVML has found them, and else by name. The orders differ on many hosts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::hostlist;
use crate::root::RootDir;

/// A node without a configuration of its own keeps the controller's in the last of these.
const CONFIGURATION_FOLDERS: [&str; 4] =
    ["/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf"];
const DRIVER_FOLDER: &str = "/proc/driver/nvidia";
const MAX_FILE_BYTES: u64 = 1 << 20;
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
enum Numbering {
    /// The minor number at each place.
    Listed(Vec<u32>),
    /// Nothing on the host says otherwise.
    ByMinor,
    /// Slurm's order cannot be read from outside it, as when it counts MIG instances too.
    Unknown,
}

pub struct SlurmGpus {
    host_root: PathBuf,
    numbering: Option<(Numbering, Instant)>,
}

impl SlurmGpus {
    pub fn new(host_root: PathBuf) -> Self {
        Self { host_root, numbering: None }
    }

    pub fn minor(&mut self, index: u32) -> Option<u32> {
        self.numbering.take_if(|(_, read_at)| read_at.elapsed() >= LIFETIME);
        let (numbering, _) = self.numbering.get_or_insert_with(|| {
            let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
            (read_numbering(&self.host_root, Path::new(DRIVER_FOLDER), &node), Instant::now())
        });
        match numbering {
            Numbering::Listed(minors) => minors.get(index as usize).copied(),
            Numbering::ByMinor => Some(index),
            Numbering::Unknown => None,
        }
    }
}

fn read_numbering(host_root: &Path, driver_folder: &Path, node: &str) -> Numbering {
    let driver = RootDir::open(driver_folder);
    let configuration = RootDir::open(host_root).and_then(|host| {
        let read = |folder| host.read(&Path::new(folder).join("gres.conf"), MAX_FILE_BYTES);
        CONFIGURATION_FOLDERS.iter().find_map(read)
    });
    let configured = configuration.map(|text| NodeGpus::parse(&text, node));
    if driver.as_ref().is_some_and(has_mig_instances)
        || configured.as_ref().is_some_and(|gpus| gpus.has_other_files)
    {
        return Numbering::Unknown;
    }
    let in_pci_order = driver.as_ref().map(minors_in_pci_order).unwrap_or_default();
    let NodeGpus { mut minors, detection, .. } = match configured {
        // slurmd then follows the order of the types in slurm.conf.
        Some(gpus) if gpus.detection == Detection::Off && gpus.types.len() > 1 => {
            return Numbering::Unknown;
        }
        Some(gpus) => gpus,
        // Without the file, only a host on which both orders agree is certain.
        None if in_pci_order.is_sorted() => NodeGpus::default(),
        None => return Numbering::Unknown,
    };
    if minors.is_empty() || detection != Detection::Off {
        if minors.is_empty() {
            minors.clone_from(&in_pci_order);
        }
        minors.sort_unstable();
    }
    if detection == Detection::Nvml {
        minors.sort_by_key(|minor| in_pci_order.iter().position(|other| other == minor));
    }
    if minors.is_empty() { Numbering::ByMinor } else { Numbering::Listed(minors) }
}

/// The driver names each GPU's folder after its PCI address.
fn minors_in_pci_order(driver: &RootDir) -> Vec<u32> {
    let mut addresses: Vec<_> = driver.names_in(Path::new("/gpus")).collect();
    addresses.sort();
    let minor = |address| {
        let text = driver.read(Path::new(&format!("/gpus/{address}/information")), 4096)?;
        text.lines().find_map(|line| line.strip_prefix("Device Minor:")?.trim().parse().ok())
    };
    addresses.into_iter().filter_map(minor).collect()
}

fn has_mig_instances(driver: &RootDir) -> bool {
    driver.names_in(Path::new("/capabilities")).any(|gpu| {
        let mut names = driver.names_in(Path::new(&format!("/capabilities/{gpu}/mig")));
        names.any(|name| name.starts_with("gi"))
    })
}

/// The value of `AutoDetect`.
#[derive(Clone, Copy, Default, PartialEq)]
enum Detection {
    #[default]
    Off,
    Nvml,
    Other,
}

impl Detection {
    fn parse(value: &str) -> Self {
        match &*value.to_ascii_lowercase() {
            "off" => Self::Off,
            "nvml" => Self::Nvml,
            _ => Self::Other,
        }
    }
}

/// What gres.conf says about one node's GPUs.
#[derive(Default)]
struct NodeGpus {
    minors: Vec<u32>,
    detection: Detection,
    types: BTreeSet<String>,
    /// Whether some are no whole NVIDIA GPUs.
    has_other_files: bool,
}

impl NodeGpus {
    fn parse(configuration: &str, node: &str) -> Self {
        let is_this_node = |name: &String| name == node || node.split('.').next() == Some(name);
        let mut gpus = Self::default();
        let (mut detects_on_all, mut detects_here) = (Detection::Off, None);
        for line in configuration.lines().filter_map(|line| line.split('#').next()) {
            let value = |key: &str| {
                let mut pairs = line.split_whitespace().filter_map(|pair| pair.split_once('='));
                Some(pairs.find(|(own, _)| own.eq_ignore_ascii_case(key))?.1.trim_matches('"'))
            };
            let nodes = value("NodeName").map(|list| hostlist::expand(list).unwrap_or_default());
            if nodes.as_ref().is_some_and(|nodes| !nodes.iter().any(is_this_node)) {
                continue;
            }
            match (value("AutoDetect").map(Detection::parse), nodes) {
                (Some(detects), Some(_)) => detects_here = Some(detects),
                (Some(detects), None) => detects_on_all = detects,
                (None, _) => {}
            }
            if value("Name") != Some("gpu") {
                continue;
            }
            gpus.types.extend(value("Type").map(str::to_owned));
            gpus.has_other_files |= value("MultipleFiles").is_some();
            for file in value("File").and_then(hostlist::expand).unwrap_or_default() {
                let name = file.rsplit('/').next().and_then(|name| name.strip_prefix("nvidia"));
                match name.and_then(|minor| minor.parse().ok()) {
                    Some(minor) => gpus.minors.push(minor),
                    None => gpus.has_other_files = true,
                }
            }
        }
        gpus.detection = detects_here.unwrap_or(detects_on_all);
        gpus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbering(configuration: Option<&str>, minors: &[u32], extra: Option<&str>) -> Numbering {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        configuration.into_iter().for_each(|text| write("etc/slurm/gres.conf", text));
        for (bus, minor) in minors.iter().enumerate() {
            let text = format!("Model: \t\t H100\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n");
            write(&format!("driver/gpus/0000:0{bus}:00.0/information"), &text);
            write(&format!("driver/capabilities/gpu{minor}/mig/.keep"), "");
        }
        extra.into_iter().for_each(|name| write(name, ""));
        read_numbering(root.path(), &root.path().join("driver"), "gpu07.example.org")
    }

    #[test]
    fn the_order_is_that_of_the_file_unless_slurm_detects_the_gpus() {
        for (configuration, expected) in [
            ("Name=gpu File=/dev/nvidia[1-3]\nname=gpu file=/dev/nvidia0", &[1, 2, 3, 0][..]),
            ("AutoDetect=nvidia", &[0, 1, 2, 3]),
            ("AutoDetect=nvml", &[2, 3, 0, 1]),
            ("# AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,3]", &[1, 3]),
            ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,3]", &[3, 1]),
            (
                "AutoDetect=nvml\nNodeName=gpu07 AutoDetect=off Name=gpu File=/dev/nvidia[1,3]",
                &[1, 3],
            ),
            (
                "NodeName=gpu[01-06] Name=gpu File=/dev/nvidia0\n\
                 NodeName=gpu[07-09] Name=gpu File=/dev/nvidia2\nName=nic File=/dev/mlx0",
                &[2],
            ),
        ] {
            let found = numbering(Some(configuration), &[2, 3, 0, 1], None);
            assert_eq!(found, Numbering::Listed(expected.into()), "{configuration}");
        }
    }

    #[test]
    fn a_number_that_may_mean_several_gpus_means_none() {
        assert_eq!(numbering(None, &[], None), Numbering::ByMinor);
        assert_eq!(numbering(None, &[0, 2], None), Numbering::Listed(vec![0, 2]));
        assert_eq!(numbering(None, &[1, 0], None), Numbering::Unknown);
        let instance = Some("driver/capabilities/gpu0/mig/gi1/access");
        assert_eq!(numbering(Some("AutoDetect=nvml"), &[0, 1], instance), Numbering::Unknown);
        let mixed = "Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1";
        assert_eq!(numbering(Some(mixed), &[0, 1], None), Numbering::Unknown);
        let amd = Some("Name=gpu File=/dev/dri/renderD128");
        assert_eq!(numbering(amd, &[], None), Numbering::Unknown);
    }
}
