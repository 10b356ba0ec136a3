//! Finds the driver's fault reports in lines of the kernel's log. A process chooses its name, and
//! the log repeats it, so a report counts only at the very start of a message.

use std::collections::HashMap;
use std::time::Duration;

use warpwatch_model::device::{Xid, XidSource};

/// The Xid of a GPU that has fallen off the bus. Some messages say this without the number.
const FALLEN_OFF_THE_BUS: u32 = 79;
const MAX_GPUS: usize = 256;
/// How many of the driver's lines may lie between a GPU's address and "fallen off the bus".
const MAX_CONTINUATION_LINES: u32 = 3;

#[derive(Default)]
pub struct KernelLogParser {
    /// Each GPU's UUID by its PCI address. The driver logs it once, before the GPU's first Xid.
    uuids: HashMap<String, String>,
    unfinished: Option<UnfinishedMessage>,
}

/// A message of several lines that has named a GPU, but has not yet said what happened to it.
struct UnfinishedMessage {
    address: String,
    lines_left: u32,
}

/// What the text of a message says about a fault.
struct FaultReport {
    address: String,
    code: u32,
    source: XidSource,
}

impl KernelLogParser {
    /// Takes a record of /dev/kmsg, or a line as dmesg or syslog writes it. The result's time is
    /// since boot, or zero if the line has none.
    pub fn read(&mut self, line: &str) -> Option<Xid> {
        let (at, message) = split_header(line.trim_end());
        // /dev/kmsg escapes the line ends within one message.
        let mut lines = message.split("\\x0a").map(str::trim_start);
        let first = self.read_line(lines.next()?.strip_prefix("NVRM: ")?);
        let FaultReport { address, code, source } = first.or_else(|| {
            self.unfinished.as_ref()?;
            lines.find_map(|line| self.read_continuation(line))
        })?;
        let uuid = self.uuids.get(&address).cloned();
        Some(Xid { code, uuid, pci_address: Some(address), at, source })
    }

    fn read_line(&mut self, text: &str) -> Option<FaultReport> {
        if let Some(rest) = text.strip_prefix("Xid (") {
            let (location, rest) = rest.split_once("): ")?;
            let code = rest.split([',', ' ']).next()?.parse().ok()?;
            return Some(FaultReport {
                address: pci_address(location)?,
                code,
                source: XidSource::Log,
            });
        } else if let Some(rest) = text.strip_prefix("The NVIDIA GPU ") {
            self.unfinished = Some(UnfinishedMessage {
                address: pci_address(rest)?,
                lines_left: MAX_CONTINUATION_LINES,
            });
        } else if let Some(rest) = text.strip_prefix("GPU ") {
            let (location, remainder) = rest.strip_prefix("at ").unwrap_or(rest).split_once(' ')?;
            let address = pci_address(location)?;
            if remainder.trim_start_matches("GPU ").starts_with("has fallen off the bus") {
                return Some(FaultReport {
                    address,
                    code: FALLEN_OFF_THE_BUS,
                    source: XidSource::LogWithoutCode,
                });
            }
            let is_uuid =
                |id: &str| id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            if remainder.strip_prefix("GPU-").is_some_and(is_uuid) && self.uuids.len() < MAX_GPUS {
                self.uuids.insert(address, remainder.to_owned());
            }
            return None;
        }
        self.read_continuation(text)
    }

    fn read_continuation(&mut self, text: &str) -> Option<FaultReport> {
        let UnfinishedMessage { address, lines_left } = self.unfinished.take()?;
        if text.contains("fallen off the bus") {
            return Some(FaultReport { address, code: FALLEN_OFF_THE_BUS, source: XidSource::Log });
        }
        self.unfinished =
            lines_left.checked_sub(1).map(|lines_left| UnfinishedMessage { address, lines_left });
        None
    }
}

/// Splits a line into its time since boot, which is zero if it has none, and its message.
fn split_header(line: &str) -> (Duration, &str) {
    // A record of /dev/kmsg is "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE".
    let kmsg_record = || {
        let (header, message) = line.split_once(';')?;
        let mut numbers = header.split(',').map(str::parse::<u64>);
        numbers.next()?.and(numbers.next()?).ok()?;
        Some((Duration::from_micros(numbers.next()?.ok()?), message))
    };
    kmsg_record().unwrap_or_else(|| {
        // syslog's date and host have no ": " in them.
        let from_kernel = line.split_once(": ").filter(|(tag, _)| tag.ends_with(" kernel"));
        let line = from_kernel.map_or(line, |(_, message)| message);
        let Some((time, message)) = line.strip_prefix('[').and_then(|line| line.split_once("] "))
        else {
            return (Duration::ZERO, line);
        };
        let time = time.trim().parse().ok().and_then(|time| Duration::try_from_secs_f64(time).ok());
        (time.unwrap_or_default(), message)
    })
}

/// Reads the address at the start of text such as `PCI:0000:3b:00 GPU-I:05` or `0000:3B:00.0:`, and
/// returns it in the form that a device's identity has.
fn pci_address(text: &str) -> Option<String> {
    let mut parts = text.strip_prefix("PCI:").unwrap_or(text).split([':', '.', ' ']);
    let mut next = || u32::from_str_radix(parts.next()?, 16).ok();
    Some(format!("{:04x}:{:02x}:{:02x}.0", next()?, next()?, next()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(log: &str) -> Vec<(u32, XidSource)> {
        let mut parser = KernelLogParser::default();
        let xids: Vec<_> = log.lines().filter_map(|line| parser.read(line.trim())).collect();
        for xid in &xids {
            assert_eq!(xid.pci_address.as_deref(), Some("0000:3b:00.0"));
        }
        xids.iter().map(|xid| (xid.code, xid.source)).collect()
    }

    #[test]
    fn every_form_of_a_report_is_found() {
        for line in [
            "4,9,5000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
            "[  12.5] NVRM: Xid (0000:3B:00): 79, Channel 00000001",
            "Dec 25 10:00:00 node kernel: [12.5] NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 79, pid=7",
            r"4,9,5000,-,caller=T1;NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.",
            "NVRM: The NVIDIA GPU 0000:3b:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\nNVRM: fallen off the bus and is not responding to commands.",
        ] {
            assert_eq!(read(line), [(79, XidSource::Log)], "{line}");
        }
        for line in [
            "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
            "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.",
        ] {
            assert_eq!(read(line), [(79, XidSource::LogWithoutCode)], "{line}");
        }
        assert_eq!(
            read("NVRM: The NVIDIA GPU 0000:3b:00.0 (PCI ID: 10de:1180)\nNVRM: is not supported"),
            []
        );
    }

    #[test]
    fn the_log_can_name_a_gpu() {
        let mut parser = KernelLogParser::default();
        let uuid = "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0";
        parser.read(&format!("NVRM: GPU at PCI:000f:01:00: {uuid}"));
        let xid = parser.read("6,1,2500000,-;NVRM: Xid (PCI:000f:01:00): 31, pid=7").unwrap();
        assert_eq!((xid.uuid.as_deref(), xid.at), (Some(uuid), Duration::from_millis(2500)));
    }

    /// A pattern for process names that imitate parts of a fault report.
    const MISLEADING_NAME: &str = "(NVRM: Xid \\(PCI:0:0:0\\): 79,|kernel: |\\\\x0a|; ?|1,2,3,-|\\[1\\] |fallen off the bus|.){0,6}";

    proptest! {
        #![proptest_config(sim::seeded())]

        #[test]
        fn a_processes_name_changes_nothing(code: u32, bus: u8, name in MISLEADING_NAME, micros: u64) {
            let mut parser = KernelLogParser::default();
            let xid = parser.read(&format!("4,1,{micros},-;NVRM: Xid (PCI:0000:{bus:02X}:00): {code}, name={name}"));
            let expected = (code, Some(format!("0000:{bus:02x}:00.0")));
            prop_assert_eq!(xid.map(|xid| (xid.code, xid.pci_address)), Some(expected));
            for header in ["6,2,3,-;", "[3.0] ", "Dec 25 10:00:00 node kernel: "] {
                prop_assert_eq!(parser.read(&format!("{header}traps: {name}[7]")), None);
            }
        }

        #[test]
        fn any_line_gives_at_most_a_well_formed_address(line in "(NVRM: |Xid \\(|GPU |at |PCI:|[0-9a-f]{1,9}[:.]?|\\): |.){0,14}") {
            let address = KernelLogParser::default().read(&line).and_then(|xid| xid.pci_address);
            prop_assert!(address.is_none_or(|address| address.len() <= 28 && address.ends_with(".0")));
        }
    }
}
