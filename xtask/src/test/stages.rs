//! Times each stage of a test run, notes it in the journal, and prints the summary.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use sim::Journal;
use xshell::Shell;

use crate::tools;

/// The kernel's taint bits for an oops, a warning and a soft lockup.
pub const KERNEL_TROUBLE: u64 = 1 << 7 | 1 << 9 | 1 << 14;
const JOURNALS_KEPT: usize = 20;
const INTERRUPTED_JOURNAL: &str = "interrupted";

pub fn is_ci() -> bool {
    std::env::var_os("CI").is_some()
}

pub struct Stages {
    journal: Journal,
    began: Instant,
    times: Vec<(String, Duration)>,
    /// Each failed stage, with its error.
    failed: Vec<(String, String)>,
    skipped: Vec<String>,
    passed_tests: usize,
}

impl Stages {
    pub fn begin(sh: &Shell) -> Result<Self> {
        let folder = sh.create_dir(tools::cache()?.join("journals"))?;
        review_earlier_runs(sh, &folder)?;
        let name = format!("{}.log", std::time::UNIX_EPOCH.elapsed()?.as_millis());
        eprintln!("this run's journal is {}", folder.join(&name).display());
        Ok(Self {
            journal: Journal(folder.join(name)),
            began: Instant::now(),
            times: Vec::new(),
            failed: Vec::new(),
            skipped: Vec::new(),
            passed_tests: 0,
        })
    }

    pub fn journal_path(&self) -> &Path {
        &self.journal.0
    }

    /// Runs a stage that the later ones depend on.
    pub fn require<T>(
        &mut self,
        name: &str,
        stage: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        eprintln!("\n== {name}");
        let (began, taint) = (Instant::now(), sim::kernel_taint()?);
        let outcome = Journal(self.journal.0.clone()).step(name, || stage(self));
        eprintln!("== {name} took {:.0} s", began.elapsed().as_secs_f64());
        self.times.push((name.to_owned(), began.elapsed()));
        let new_trouble = sim::kernel_taint()? & !taint & KERNEL_TROUBLE;
        ensure!(
            new_trouble == 0,
            "the kernel had an oops, a warning or a lockup during {name}: see dmesg"
        );
        outcome.with_context(|| format!("{name} failed"))
    }

    /// Runs a stage whose failure fails the run only at its end.
    pub fn attempt(
        &mut self,
        name: &str,
        stage: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.require(name, |stages| {
            if let Err(error) = stage(stages) {
                eprintln!("error: {error:#}");
                stages.failed.push((name.to_owned(), format!("{error:#}")));
            }
            Ok(())
        })
    }

    pub fn count_passed(&mut self, tests: usize) {
        self.passed_tests += tests;
    }

    pub fn skip(&mut self, check: &str, reason: &str) {
        self.skipped.push(format!("{check}: {reason}"));
    }

    /// Returns `needed` if it could be set up. Otherwise lists `checks` as skipped, or fails in CI.
    pub fn skip_unless<T>(&mut self, checks: &str, needed: Result<T>) -> Result<Option<T>> {
        match needed {
            Ok(value) => Ok(Some(value)),
            Err(error) if is_ci() => Err(error.context(format!("CI may not skip {checks}"))),
            Err(error) => {
                self.skip(checks, &format!("{error:#}"));
                Ok(None)
            }
        }
    }

    pub fn finish(self, outcome: Result<()>) -> Result<()> {
        eprintln!();
        for line in &self.skipped {
            eprintln!("SKIPPED {line}");
        }
        // The errors are given again, since a CI service may keep only the end of the output.
        for (name, error) in &self.failed {
            eprintln!("FAILED {name}: {error}");
        }
        let failed: Vec<_> = self.failed.iter().map(|(name, _)| name.as_str()).collect();
        for (name, time) in self.times.iter().chain([&("in all".to_owned(), self.began.elapsed())])
        {
            let mark = if failed.contains(&name.as_str()) { "  FAILED" } else { "" };
            eprintln!("{:6.0} s  {name}{mark}", time.as_secs_f64());
        }
        outcome?;
        ensure!(failed.is_empty(), "these stages failed: {}", failed.join(", "));
        println!("{} passed, 0 failed, {} skipped", self.passed_tests, self.skipped.len());
        Ok(())
    }
}

/// Reports each run that a restart of the machine cut short, once. Its journal is kept for good.
fn review_earlier_runs(sh: &Shell, folder: &Path) -> Result<()> {
    let mut journals = sh.read_dir(folder)?;
    journals.retain(|path| path.extension() == Some("log".as_ref()));
    for (age, path) in journals.iter().rev().enumerate() {
        let mut unfinished = Journal(path.clone()).unfinished()?;
        unfinished.retain(|step| step.machine_restarted);
        if !unfinished.is_empty() {
            let kept = path.with_extension(INTERRUPTED_JOURNAL);
            std::fs::rename(path, &kept)?;
            eprintln!("WARNING: the machine has restarted since a run stopped in these steps:");
            unfinished.iter().for_each(|step| eprintln!("  {}", step.step));
            eprintln!("Its journal is {}", kept.display());
        } else if age >= JOURNALS_KEPT {
            sh.remove_path(path)?;
        }
    }
    Ok(())
}
