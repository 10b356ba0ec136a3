//! What each Xid means, and whose fault it is. The classes follow the immediate actions in NVIDIA's
//! Xid catalogue, which goes up to 172. docs/reference/xids.md has the same table.

use super::kernel_log::StatedSeverity;

/// Whose fault an Xid is, and how grave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidClass {
    /// The GPU cannot be trusted with work until someone acts.
    Fatal,
    /// The fault is the host's, and the GPU may go on working.
    Suspect,
    /// The code covers fatal and harmless faults, and only its message tells which this is.
    Undecided,
    /// One process has lost its context, and the GPU goes on working.
    Job,
    Harmless,
}

#[derive(Clone, Copy, Debug)]
pub struct XidMeaning {
    pub class: XidClass,
    /// What has happened, as a phrase.
    pub cause: &'static str,
    pub advice: &'static str,
}

const RESET: &str = "Drain the GPU and reset it, or reboot. If the fault comes back, run \
                     nvidia-bug-report.sh and call the vendor.";
const REBOOT: &str = "Drain the host and reboot it. If the fault comes back, check the GPU's power, cooling and slot.";
const REPORT: &str = "Run nvidia-bug-report.sh, and look the code up in NVIDIA's Xid catalogue.";
const DEBUG_JOB: &str = "Restart the job, and look for the bug with compute-sanitizer. Suspect the \
                         GPU only if other jobs fail on it in the same way.";
const RESTART_JOB: &str =
    "Restart the job. Suspect the GPU if other jobs fail on it in the same way.";
const NOTHING: &str = "Nothing needs doing.";

impl XidMeaning {
    /// `stated` is what the Xid's own message says, which decides over its code.
    pub fn of(code: u32, stated: Option<StatedSeverity>) -> Self {
        let usual = Self::of_code(code);
        match stated {
            Some(StatedSeverity::Fatal) if usual.class != XidClass::Fatal => {
                Self { class: XidClass::Fatal, advice: RESET, ..usual }
            }
            Some(StatedSeverity::Nonfatal) if usual.class != XidClass::Job => {
                Self { class: XidClass::Harmless, advice: NOTHING, ..usual }
            }
            _ => usual,
        }
    }

    fn of_code(code: u32) -> Self {
        use XidClass::{Fatal, Harmless, Job, Suspect, Undecided};
        let (class, cause, advice) = match code {
            46 | 158 => (Fatal, "the GPU stopped responding", RESET),
            48 => (Fatal, "a memory error that ECC could not correct", RESET),
            62 | 169 => (Fatal, "one of the GPU's microcontrollers halted", RESET),
            64 => (Fatal, "faulty memory could not be taken out of use", RESET),
            74 => (Fatal, "an NVLink failed", RESET),
            79 => (Fatal, "the GPU fell off the bus", REBOOT),
            95 => (Fatal, "a memory error that may have reached every process", RESET),
            109 => (Fatal, "a switch between contexts timed out", RESET),
            110 => (Fatal, "the GPU's security hardware found a fault", RESET),
            119 => (Fatal, "the GPU's firmware (GSP) did not answer in time", RESET),
            120 => (Fatal, "the GPU's firmware (GSP) failed", RESET),
            136 => (Fatal, "an NVLink could not be trained", RESET),
            140 => (Fatal, "a memory error that the driver could not handle", RESET),
            143 => (Fatal, "the GPU failed to start", RESET),
            151 => (
                Fatal,
                "the keys for confidential computing could not be rotated",
                "Restart the virtual machine.",
            ),
            155 => (Fatal, "software took an NVLink down", RESET),
            156 => (Fatal, "a faulty part of the GPU was marked for retirement", RESET),
            159 => (Fatal, "an error on the coherent link to the CPU", RESET),
            167 => (Fatal, "the PCIe link timed out", RESET),
            171 | 172 => (Fatal, "an uncorrectable error in the GPU's DRAM or SRAM", RESET),

            54 => (
                Suspect,
                "the board lacks auxiliary power",
                "Check the GPU's power cables and the power supply.",
            ),
            78 => (
                Suspect,
                "a virtual GPU failed to start",
                "Make the guest's driver match the host's vGPU software.",
            ),
            142 => (Suspect, "a video encoder failed", REPORT),
            166 | 170 => (Suspect, "an error on an encrypted NVLink", REPORT),
            168 => (Suspect, "errors in protected memory have reduced the GPU's capacity", REPORT),

            144..=150 => (Undecided, "an NVLink error", REPORT),

            8 => (Job, "its work stopped making progress", RESTART_JOB),
            11 | 25 | 32 | 69 | 80 => (Job, "it sent the GPU invalid commands", DEBUG_JOB),
            13 => (Job, "a kernel raised an exception", DEBUG_JOB),
            31 => (Job, "it used an invalid address on the GPU", DEBUG_JOB),
            43 => (Job, "the driver stopped its work after a fault in it", DEBUG_JOB),
            39..=41 | 70..=72 | 75..=77 | 85 | 126..=135 => (Job, "a copy failed", RESTART_JOB),
            60 | 68 | 82..=84 | 86 | 88 | 89 | 96..=105 | 139 => {
                (Job, "its work on a video or image engine failed", RESTART_JOB)
            }
            94 => (
                Job,
                "a memory error of the GPU hit it, and no other process",
                "Restart the job, whose code is not at fault. Reset the GPU when it is next free.",
            ),

            14 | 106 | 107 => (Harmless, "a test message", NOTHING),
            37 | 38 | 44 | 66 | 67 | 141 | 152 | 153 => {
                (Harmless, "an internal error that the driver got over", NOTHING)
            }
            45 => (Harmless, "a process's work was cleaned up, as when it is killed", NOTHING),
            63 | 160 => (Harmless, "faulty memory was marked to be taken out of use", NOTHING),
            92 => (Harmless, "ECC is correcting many errors", NOTHING),
            93 => (Harmless, "the GPU's own log has been written often", NOTHING),
            108 | 137 => (Harmless, "a peer refused an access over NVLink", NOTHING),
            121 => (Harmless, "corrected errors on the link to the CPU", NOTHING),
            154 => (Harmless, "the driver changed the GPU's recovery action", NOTHING),
            157 | 161 => (Harmless, "a faulty part of the GPU had no spare", NOTHING),
            162..=165 => (Harmless, "a notice from the power smoothing circuit", NOTHING),

            ..=172 => (Suspect, "a fault that only GPUs before Ampere should report", REPORT),
            _ => (Suspect, "a fault whose code this agent does not know", REPORT),
        };
        Self { class, cause, advice }
    }
}

/// Whether NVIDIA's Fabric Manager guide lists the SXid as fatal to the whole fabric, whichever
/// link reports it.
pub fn is_always_fatal_sxid(code: u32) -> bool {
    matches!(code, 12020 | 22003 | 22011 | 23001..=23017)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(code: u32, stated: Option<StatedSeverity>) -> XidClass {
        XidMeaning::of(code, stated).class
    }

    #[test]
    fn the_codes_that_were_released_as_fatal_still_are() {
        for code in [48, 62, 64, 74, 79, 95, 109, 119, 120, 140] {
            assert_eq!(class(code, None), XidClass::Fatal, "{code}");
        }
    }

    #[test]
    fn every_code_has_the_class_that_the_manual_gives_it() {
        let manual = include_str!("../../../../../docs/reference/xids.md");
        for (title, expected) in [
            ("Fatal", XidClass::Fatal),
            ("A job's", XidClass::Job),
            ("Harmless", XidClass::Harmless),
        ] {
            let row = manual.lines().find_map(|line| line.strip_prefix(&format!("| {title} | ")));
            let ranges = row.unwrap().split(" |").next().unwrap().split(", ");
            let documented = ranges.flat_map(|range| {
                let (first, last) = range.split_once(" to ").unwrap_or((range, range));
                first.parse::<u32>().unwrap()..=last.parse().unwrap()
            });
            // The manual lists 154 among the codes that their message decides.
            let classed = (0..1000).filter(|code| class(*code, None) == expected && *code != 154);
            assert_eq!(Vec::from_iter(documented), Vec::from_iter(classed), "{title}");
        }
    }

    #[test]
    fn a_message_decides_over_its_code() {
        use StatedSeverity::{Fatal, Nonfatal};
        assert_eq!(class(149, None), XidClass::Undecided);
        assert_eq!(class(149, Some(Fatal)), XidClass::Fatal);
        assert_eq!(class(149, Some(Nonfatal)), XidClass::Harmless);
        assert_eq!(class(94, None), XidClass::Job);
        assert_eq!(class(94, Some(Fatal)), XidClass::Fatal);
        assert_eq!(class(9999, None), XidClass::Suspect);
        assert_eq!(class(9999, Some(Fatal)), XidClass::Fatal);
    }
}
