//! The time that each tracer adds to one `cuLaunchKernel`. All tracers run at once, each on its own
//! copy of the library. They are measured in turn, so that noise affects all alike.

use std::fs::File;
use std::io::{BufRead as _, BufReader};
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use object::{Object as _, ObjectSection as _, ObjectSymbol as _};
use rustix::process::Signal;
use sim::{Agent, Caller, Process};

use super::figure::Figure;
use super::fixture::Bench;

type Symbol = object::elf::Sym64<object::LittleEndian>;

const CALLS: u32 = 10_000;

const COUNT: &str = "uprobe:LIBRARY:cuLaunchKernel { @calls[pid] = count(); }";
const COUNT_WITH_RESULTS: &str = "
    uprobe:LIBRARY:cuLaunchKernel { @start[tid] = nsecs; }
    uretprobe:LIBRARY:cuLaunchKernel /@start[tid]/ {
        @calls[pid, retval] = count(); @ns[pid] = hist(nsecs - @start[tid]); delete(@start[tid]);
    }";
/// A program that does nothing, on the instruction that warpwatch uses: the floor for a uprobe.
const EMPTY: &str = "uprobe:LIBRARY:cuLaunchGrid { }";
const CHEAP_OFFSET: u64 = 10;

enum Tracer {
    None,
    Empty(#[expect(dead_code, reason = "its probe lasts as long as it does")] Bpftrace),
    Bpftrace(Bpftrace),
    Warpwatch(Agent),
}

struct Bpftrace {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Bpftrace {
    fn start(script: &str, library: &Path) -> Result<Self> {
        // An interval fires only once every probe is attached.
        let script = script.replace("LIBRARY", &library.to_string_lossy())
            + r#" interval:s:1 { printf("on\n"); }"#;
        let (mut command, log) = (Command::new("bpftrace"), library.with_file_name("log"));
        let mut process = Process::spawn(
            command
                .args(["-B", "line", "-e", &script])
                .stdout(Stdio::piped())
                .stderr(File::create(&log)?),
        )?;
        let mut output = BufReader::new(process.0.stdout.take().context("no output")?);
        ensure!(
            (&mut output).lines().map_while(Result::ok).any(|line| line == "on"),
            "bpftrace did not start: {}",
            std::fs::read_to_string(log)?
        );
        Ok(Self { process, output })
    }

    fn calls_counted(self) -> Result<f64> {
        self.process.signal(Signal::INT)?;
        let lines =
            self.output.lines().map_while(Result::ok).filter(|line| line.starts_with("@calls"));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}

/// Debian's bpftrace refuses an offset into a function, so in this copy the symbol of an unused
/// function is moved there.
fn empty_probe(library: &Path, offset: u64) -> Result<Bpftrace> {
    let mut bytes = std::fs::read(library)?;
    let file = object::File::parse(bytes.as_slice())?;
    let symbol =
        |name| file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).context(name);
    let address = symbol("cuLaunchKernel")?.address() + offset;
    let table = file
        .section_by_name(".dynsym")
        .and_then(|table| table.file_range())
        .context("no symbols")?;
    let entry = table.0 as usize + symbol("cuLaunchGrid")?.index().0 * size_of::<Symbol>();
    bytes[entry + offset_of!(Symbol, st_value)..][..8].copy_from_slice(&address.to_le_bytes());
    std::fs::write(library, bytes)?;
    Bpftrace::start(EMPTY, library)
}

#[derive(Clone, Copy, PartialEq)]
enum TracerKind {
    NoProbe,
    Empty,
    Warpwatch(&'static str),
    Bpftrace(&'static str),
}

const ADAPTIVE: TracerKind = TracerKind::Warpwatch("adaptive");
const TRACERS: [(&str, TracerKind); 7] = [
    ("no probe", TracerKind::NoProbe),
    ("empty probe", TracerKind::Empty),
    ("warpwatch, defaults", ADAPTIVE),
    ("warpwatch --results off", TracerKind::Warpwatch("off")),
    ("warpwatch --results all", TracerKind::Warpwatch("all")),
    ("bpftrace, counting", TracerKind::Bpftrace(COUNT)),
    ("bpftrace, with results", TracerKind::Bpftrace(COUNT_WITH_RESULTS)),
];
const THREADS: [u32; 2] = [1, 2];

/// One tracer under measurement, with the process whose calls it traces.
struct Case {
    name: &'static str,
    tracer: Tracer,
    caller: Caller,
    /// The best time for a call so far, for each entry of [`THREADS`].
    best_ns: [f64; 2],
}

impl Case {
    fn start(
        bench: &Bench,
        (name, kind): (&'static str, TracerKind),
        library: PathBuf,
        offset: u64,
    ) -> Result<Self> {
        let tracer = match kind {
            TracerKind::NoProbe => Tracer::None,
            TracerKind::Empty => Tracer::Empty(empty_probe(&library, offset)?),
            TracerKind::Bpftrace(script) => Tracer::Bpftrace(Bpftrace::start(script, &library)?),
            TracerKind::Warpwatch(results) => {
                // The ioctl tracepoints are host-wide, so one agent that uses them slows every case alike.
                let ioctls = if kind == ADAPTIVE { "auto" } else { "off" };
                let options = ["--results", results, "--ioctls", ioctls];
                Tracer::Warpwatch(bench.start_agent(results, &[&library], &options)?)
            }
        };
        let mut caller = Caller::with_library(&library)?;
        caller.ask("cycle 100 256")?;
        Ok(Self { name, tracer, caller, best_ns: [f64::MAX; 2] })
    }

    /// Checks that the tracer saw every call, because one that missed calls would look cheap.
    fn check(self, calls_made: f64, untraced_ns: f64) -> Result<()> {
        match self.tracer {
            Tracer::None => {}
            Tracer::Empty(_) => {
                ensure!(self.best_ns[0] > 2.0 * untraced_ns, "the empty probe did not fire")
            }
            Tracer::Bpftrace(bpftrace) => {
                ensure!(bpftrace.calls_counted()? == calls_made, "{} missed calls", self.name)
            }
            Tracer::Warpwatch(agent) => {
                let page = agent.await_sum("gpu_process_kernel_launches_total", calls_made)?;
                page.expect("warpwatch_events_spilled_total", 0.0)?;
                let estimate =
                    page.sum("gpu_process_probe_overhead_seconds_total").unwrap_or(f64::NAN);
                println!("{} estimates {:.0} ns a call", self.name, estimate / calls_made * 1e9);
            }
        }
        Ok(())
    }
}

/// The time that each of [`TRACERS`] adds, for each of [`THREADS`].
fn measure(
    bench: &Bench,
    driver: &str,
    source: &Path,
    offset: u64,
    rounds: u32,
) -> Result<[Vec<f64>; 2]> {
    let mut cases = Vec::new();
    for kind in TRACERS {
        let library = bench.copy(source, &format!("{driver}-{}", cases.len()))?;
        cases.push(
            Case::start(bench, kind, library, offset)
                .with_context(|| format!("cannot start {}", kind.0))?,
        );
    }
    for _ in 0..rounds {
        for case in &mut cases {
            for (threads, best_ns) in THREADS.iter().zip(&mut case.best_ns) {
                let command = format!(
                    "{} {CALLS} {}",
                    if *threads == 1 { "time" } else { "time-in-two" },
                    Caller::LAUNCH
                );
                let total_ns: f64 = case.caller.ask(&command)?.parse()?;
                *best_ns = best_ns.min(total_ns / f64::from(threads * CALLS));
                // This request lets the agent catch up. With every core busy it would fall behind,
                // and the probes would spill, which has a different cost.
                if let Tracer::Warpwatch(agent) = &case.tracer {
                    agent.text("/api/v1/health")?;
                }
            }
        }
    }
    println!(
        "\nlibcuda {driver}: ns added to cuLaunchKernel, best of {rounds} rounds of {CALLS} calls"
    );
    println!("{:<56} {:>9} {:>9}", "", "1 thread", "2 threads");
    let untraced = cases[0].best_ns;
    let added =
        [0, 1].map(|n| cases.iter().map(|case| case.best_ns[n] - untraced[n]).collect::<Vec<_>>());
    for (index, case) in cases.iter().enumerate().skip(1) {
        println!("{:<56} {:>9.0} {:>9.0}", case.name, added[0][index], added[1][index]);
    }
    let calls_made = f64::from(rounds * CALLS * THREADS.iter().sum::<u32>());
    cases.into_iter().try_for_each(|case| case.check(calls_made, untraced[0]))?;
    Ok(added)
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let [one, two] = measure(bench, "595", bench.libcuda, CHEAP_OFFSET, rounds)?;
    let [older, _] = measure(bench, "575", bench.older_libcuda, 0, rounds.div_ceil(2))?;
    let mut figures = Vec::new();
    for (setting, added, has_targets) in
        [("", one, true), (", 2 threads", two, false), (", driver 575", older, false)]
    {
        let [_, empty, adaptive, _, all, counting, with_results] = added[..] else {
            unreachable!("seven cases")
        };
        for (name, ratio, target) in [
            ("hot launch against the empty probe", adaptive / empty, 1.25),
            ("hot launch against bpftrace counting", adaptive / counting, 0.30),
            ("all results against bpftrace with results", all / with_results, 0.40),
        ] {
            figures.push(Figure::new(
                format!("{name}{setting}"),
                ratio,
                has_targets.then_some(target),
            ));
        }
    }
    Ok(figures)
}
