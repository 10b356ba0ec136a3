//! `cargo xtask test`: the checks, in stages. One that cannot run says why; in CI that is a failure.

mod guests;
mod lint;
mod needs;
mod options;
mod stages;
mod suites;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use xshell::Shell;

pub use self::needs::TRACES_VARIABLE;
use self::needs::{Need, Provided};
pub use self::options::Options;
use self::stages::Stages;
use self::suites::Suite;
use crate::{build, demo, deploy, install_check, manual, soak, system};

/// More tests run at once than there are cores, because an end-to-end test mostly waits for the
/// agent.
const TESTS_FOR_EACH_CORE: usize = 2;

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let mut stages = Stages::begin(sh)?;
    let outcome = run_stages(sh, options, &mut stages);
    stages.finish(outcome)
}

fn run_stages(sh: &Shell, options: &Options, stages: &mut Stages) -> Result<()> {
    let is_whole = options.words.is_empty();
    // One unit test has a real C++ compiler mangle kernel names, and clippy builds libFuzzer.
    stages.require("packages", |_| {
        system::install(sh, &[system::BUILD_PACKAGES, &["g++"]].concat())
    })?;
    if is_whole {
        lint::run(sh, stages)?;
    }
    let mut built = stages.require("build", |_| suites::build(sh))?;
    built.suites.iter_mut().for_each(|suite| suite.tests.retain(|test| options.selects(test)));
    built.suites.retain(|suite| !suite.tests.is_empty());
    ensure!(!built.suites.is_empty(), "no test has {:?} in its name", options.words);

    let provided =
        stages.require("set-up", |stages| set_up(sh, options, &mut built.suites, stages))?;
    stages.attempt("native tests", |stages| run_natively(sh, &built.suites, &provided, stages))?;
    guests::run(sh, options, &built, stages)?;

    if is_whole {
        stages.attempt("doc tests", |_| suites::run_doc_tests(sh))?;
    }
    if options.full || options.arm64 {
        stages.attempt("arm64", |_| deploy::check_arm64(sh))?;
    }
    if !(is_whole || options.deploy) {
        return Ok(());
    }
    let Some(root) = stages.skip_unless("the checks that need root", system::as_root())? else {
        return Ok(());
    };
    if is_whole {
        stages.attempt("demo", |_| demo::check(sh, root))?;
        stages.attempt("guides", |_| manual::guides::check(sh, root))?;
    }
    if is_whole && options.full {
        stages.attempt("soak", |_| soak::run_short(sh, root, &build::release_agent(sh)?))?;
    }
    if options.full || options.deploy {
        stages.attempt("deployment", |_| deploy::run(sh, root))?;
    }
    // This comes last, since it replaces the agent that the tests have built.
    if is_whole && options.full {
        stages.attempt("cargo install", |_| install_check::run(sh, root))?;
    }
    Ok(())
}

/// Provides what the tests need, and drops each test that has to do without, with its reason.
fn set_up(
    sh: &Shell,
    options: &Options,
    suites: &mut [Suite],
    stages: &mut Stages,
) -> Result<Provided> {
    let drop_tests = |suites: &mut [Suite], stages: &mut Stages, need: Need, reason: &str| {
        for suite in suites {
            for test in suite.tests.extract_if(.., |test| test.needs.contains(&need)) {
                stages.skip(&test.name, reason);
            }
        }
    };
    let wanted = |suites: &[Suite]| -> BTreeSet<Need> {
        suites.iter().flat_map(|suite| &suite.tests).flat_map(|test| test.needs.clone()).collect()
    };
    for need in wanted(suites) {
        if let Some(flags) = options.leaves_out(need) {
            drop_tests(suites, stages, need, &format!("it needs {need}; pass {flags}"));
        } else if need == Need::Traces && sh.var_os(needs::TRACES_VARIABLE).is_none() {
            drop_tests(suites, stages, need, &format!("{} is not set", needs::TRACES_VARIABLE));
        }
    }
    let mut provided = Provided::default();
    for need in Need::in_order() {
        if wanted(suites).contains(&need)
            && let Err(error) = provided.add(sh, need)
        {
            ensure!(!stages::is_ci(), "CI may not skip the tests that need {need}: {error:#}");
            drop_tests(suites, stages, need, &format!("it needs {need}: {error:#}"));
        }
    }
    Ok(provided)
}

fn run_natively(
    sh: &Shell,
    suites: &[Suite],
    provided: &Provided,
    stages: &mut Stages,
) -> Result<()> {
    let kernel = needs::KernelVersion::of(&rustix::system::uname().release().to_string_lossy())?;
    let mut failed = Vec::new();
    for suite in suites {
        let mut names = Vec::new();
        for test in suite.tests.iter().filter(|test| !test.needs_a_guest()) {
            match test.needs.iter().find(|need| !need.is_met_by(kernel)) {
                Some(need) => stages.skip(&test.name, &format!("it needs {need}")),
                None => names.push(test.name.as_str()),
            }
        }
        if names.is_empty() {
            continue;
        }
        let _inside = sh.push_dir(&suite.folder);
        let harness = system::command_as(sh, provided.root, &suite.program)
            .args(suites::harness_arguments(&names, TESTS_FOR_EACH_CORE * system::cores()?))
            .envs(provided.variables.iter().cloned())
            .env(sim::Journal::VARIABLE, stages.journal_path());
        match suites::run_harness(harness.into()) {
            Ok(()) => stages.count_passed(names.len()),
            Err(error) => failed.push(format!("tests failed in {}: {error:#}", suite.name)),
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}
