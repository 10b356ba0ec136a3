//! `cargo xtask bench`: what warpwatch costs, on NVIDIA's real libcuda, in one run.
//! docs/contributing/benchmarks.md has the method, and docs/reference/performance.md the figures.

mod agent_cost;
mod bpftrace;
mod budget;
mod case;
mod collectives;
mod diagnosis;
mod empty_probe;
mod figure;
mod fixture;
mod history;
mod launches;
mod mix;
mod page;
mod peers;
mod probe_sites;
mod results;
mod scale;
mod scope;
mod stacks;
mod steps;
mod system_calls;
mod trace_calls;

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use self::figure::Figure;
use self::fixture::Bench;
use crate::{build, system, tools};

#[derive(clap::Args)]
pub struct Options {
    /// Rounds of calls with each tracer; the fastest is reported
    #[arg(long, default_value_t = 40)]
    rounds: u32,
    /// Run only these parts
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    only: Vec<Part>,
    /// Measure this build of warpwatch, and build none
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// How many records the part `summary` stores
    #[arg(long, default_value_t = 1_000_000)]
    records: u64,
    /// The program that stores them, once this task has become root
    #[arg(long, hide = true)]
    fill_history: Option<PathBuf>,
    /// The agent, the two drivers and NCCL, once this task has become root
    #[arg(long, hide = true, num_args = 4)]
    files: Vec<PathBuf>,
    /// A Python with PyTorch, once this task has become root
    #[arg(long, hide = true)]
    pytorch: Option<PathBuf>,
    /// The folder with Playwright, once this task has become root
    #[arg(long, hide = true)]
    playwright: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Launches,
    Collectives,
    Mix,
    Results,
    Scope,
    Budget,
    Agent,
    Scale,
    Diagnosis,
    Page,
    Peers,
    Stacks,
    Steps,
    SystemCalls,
    ShortJobs,
    Summary,
    Kills,
}

impl Part {
    fn run(self, bench: &Bench, options: &Options) -> Result<Vec<Figure>> {
        let rounds = options.rounds;
        match self {
            Self::Launches => launches::run(bench, rounds),
            Self::Collectives => collectives::run(bench, rounds),
            Self::Mix => mix::run(bench, rounds),
            Self::Results => results::run(bench),
            Self::Scope => scope::run(bench, rounds),
            Self::Budget => budget::run(bench),
            Self::Agent => agent_cost::run(bench),
            Self::Scale => scale::run(bench),
            Self::Diagnosis => diagnosis::run(bench),
            Self::Page => page::run(bench, options.playwright.as_deref()),
            Self::Peers => peers::run(bench),
            Self::Stacks => stacks::run(bench),
            Self::Steps => steps::run(bench, rounds),
            Self::SystemCalls => system_calls::run(bench, rounds),
            Self::ShortJobs => history::short_jobs(bench),
            Self::Summary => history::summary(bench, options.records),
            Self::Kills => history::kills(bench),
        }
    }
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let [agent, libcuda, older_libcuda, libnccl] = options.files.as_slice() else {
        system::install(sh, &["bpftrace"])?;
        let agent = match &options.agent {
            Some(path) => path.canonicalize().with_context(|| format!("no {}", path.display()))?,
            None => build::release_agent(sh)?,
        };
        let libcuda = tools::libcuda(sh, tools::LIBCUDA_595)?;
        let older = tools::libcuda(sh, tools::LIBCUDA_575)?;
        let libnccl = tools::nvidia_python(sh)?.1.join("nccl/lib/libnccl.so.2");
        let needs_pytorch = options.only.is_empty()
            || options.only.iter().any(|part| [Part::Stacks, Part::Steps].contains(part));
        let pytorch = needs_pytorch.then(|| tools::pytorch(sh)).transpose()?;
        let needs_filler = options.only.is_empty() || options.only.contains(&Part::Summary);
        let filler = needs_filler.then(|| build::history_filler(sh)).transpose()?;
        let needs_browser = options.only.is_empty() || options.only.contains(&Part::Page);
        let playwright = needs_browser.then(|| tools::playwright(sh)).transpose()?;
        let mut more = vec![
            "--files".as_ref(),
            agent.as_ref(),
            libcuda.as_ref(),
            older.as_ref(),
            libnccl.as_ref(),
        ];
        more.extend(pytorch.iter().flat_map(|python| ["--pytorch".as_ref(), python.as_os_str()]));
        more.extend(filler.iter().flat_map(|path| ["--fill-history".as_ref(), path.as_os_str()]));
        more.extend(playwright.iter().flat_map(|path| ["--playwright".as_ref(), path.as_os_str()]));
        return system::rerun_as_root(sh, system::ISOLATED, &more);
    };
    let pytorch = options.pytorch.as_deref();
    let fill_history = options.fill_history.as_deref();
    let bench = Bench {
        agent,
        libcuda,
        older_libcuda,
        libnccl,
        pytorch,
        fill_history,
        folder: tempfile::tempdir()?,
    };
    sim::allow_many_files();
    let kernel = rustix::system::uname();
    println!(
        "libcuda {}, with no GPU in use; Linux {}",
        tools::LIBCUDA_595,
        kernel.release().to_string_lossy()
    );

    let (mut figures, mut failed) = (Vec::new(), Vec::new());
    let is_wanted = |part: &&Part| options.only.is_empty() || options.only.contains(part);
    for part in Part::value_variants().iter().filter(is_wanted) {
        // A whole run is long, so a part that fails does not take the others' figures with it.
        match part.run(&bench, options) {
            Ok(measured) => figures.extend(measured),
            Err(error) => {
                eprintln!("error in {part:?}: {error:#}");
                failed.push(part);
            }
        }
    }
    println!("\n{:<68} {:>9} {:>9}", "", "measured", "at most");
    for Figure { name, value, limit } in &figures {
        let verdict = limit.map(|limit| {
            format!("{limit:>9.3} {}", if *value <= limit { "met" } else { "MISSED" })
        });
        println!("{name:<68} {value:>9.3} {}", verdict.unwrap_or_default());
    }
    ensure!(failed.is_empty(), "these parts failed: {failed:?}");
    ensure!(
        figures.iter().all(|figure| figure.limit.is_none_or(|limit| figure.value <= limit)),
        "a target was missed"
    );
    Ok(())
}
