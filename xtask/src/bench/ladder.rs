//! The time that each tracer adds to one `cuLaunchKernel`. All tracers run at once, each on its
//! own copy of the library, and the rungs take turns, so that noise falls on all alike.

use std::fs::File;
use std::io::{BufRead as _, BufReader};
use std::mem::offset_of;
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use object::{Object as _, ObjectSection as _, ObjectSymbol as _};
use rustix::process::Signal;
use sim::{Agent, Caller, Process};

use super::{Bench, Figure};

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
fn empty_probe(library: &Path) -> Result<Bpftrace> {
    let mut bytes = std::fs::read(library)?;
    let file = object::File::parse(bytes.as_slice())?;
    let symbol =
        |name| file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).context(name);
    let address = symbol("cuLaunchKernel")?.address() + CHEAP_OFFSET;
    let table = file
        .section_by_name(".dynsym")
        .and_then(|table| table.file_range())
        .context("no symbols")?;
    let entry = table.0 as usize + symbol("cuLaunchGrid")?.index().0 * size_of::<Symbol>();
    bytes[entry + offset_of!(Symbol, st_value)..][..8].copy_from_slice(&address.to_le_bytes());
    std::fs::write(library, bytes)?;
    Bpftrace::start(EMPTY, library)
}

struct Rung {
    name: &'static str,
    tracer: Tracer,
    caller: Caller,
    best_ns: f64,
}

fn time_per_call(caller: &mut Caller) -> Result<f64> {
    Ok(caller.ask(&format!("time {CALLS} {}", Caller::LAUNCH))?.parse::<f64>()? / f64::from(CALLS))
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    type Start<'a> = &'a dyn Fn(&Path) -> Result<Tracer>;
    let warpwatch = |library: &Path, results| {
        // The ioctl fallback is host-wide, so it would slow the other rungs too.
        let options = ["--results", results, "--ioctls", "off"];
        bench.start_agent(results, &[library], &options).map(Tracer::Warpwatch)
    };
    let ladder: [(_, Start); 6] = [
        ("no probe", &|_| Ok(Tracer::None)),
        ("empty probe", &|library| empty_probe(library).map(Tracer::Empty)),
        ("warpwatch --results off", &|library| warpwatch(library, "off")),
        ("warpwatch --results all", &|library| warpwatch(library, "all")),
        ("bpftrace, counting", &|library| Bpftrace::start(COUNT, library).map(Tracer::Bpftrace)),
        ("bpftrace, with results", &|library| {
            Bpftrace::start(COUNT_WITH_RESULTS, library).map(Tracer::Bpftrace)
        }),
    ];
    let mut rungs = Vec::new();
    for (name, start) in ladder {
        let library = bench.copy_of_libcuda(&format!("rung{}", rungs.len()))?;
        let tracer = start(&library).with_context(|| format!("cannot start {name}"))?;
        rungs.push(Rung {
            name,
            tracer,
            caller: Caller::with_library(&library)?,
            best_ns: f64::MAX,
        });
    }
    for _ in 0..rounds {
        for rung in &mut rungs {
            rung.best_ns = rung.best_ns.min(time_per_call(&mut rung.caller)?);
        }
    }
    let library = bench.copy_of_libcuda("fallback")?;
    let fallback = bench.start_agent("fallback", &[&library], &["--ioctls", "tracepoint"])?;
    let mut caller = Caller::with_library(&library)?;
    let with_fallback = (0..rounds)
        .try_fold(f64::MAX, |best, _| anyhow::Ok(best.min(time_per_call(&mut caller)?)))?;
    fallback.await_sum("gpu_process_kernel_launches_total", f64::from(rounds * CALLS))?;

    println!("\ncuLaunchKernel, thread CPU time, best of {rounds} rounds of {CALLS} calls");
    println!("{:<52} {:>9} {:>9}", "", "ns", "added");
    let (untraced, made) = (rungs[0].best_ns, f64::from(rounds * CALLS));
    let mut added = Vec::new();
    for Rung { name, tracer, best_ns, .. } in rungs {
        // A tracer that missed calls would look cheap.
        match tracer {
            Tracer::None => {}
            Tracer::Empty(_) => ensure!(best_ns > 2.0 * untraced, "the empty probe did not fire"),
            Tracer::Bpftrace(bpftrace) => {
                ensure!(bpftrace.calls_counted()? == made, "{name} missed calls")
            }
            Tracer::Warpwatch(agent) => {
                agent
                    .await_sum("gpu_process_kernel_launches_total", made)?
                    .expect("warpwatch_events_spilled_total", 0.0)?;
            }
        }
        println!("{name:<52} {best_ns:>9.0} {:>9.0}", best_ns - untraced);
        added.push(best_ns - untraced);
    }
    let [_, empty, off, all, counting, with_results] = added[..] else { unreachable!("six rungs") };
    Ok(vec![
        Figure::new("time added, against bpftrace, counting", off / counting, 0.30),
        Figure::new("time added, against bpftrace, with results", all / with_results, 0.40),
        Figure::new(
            "the same with the ioctl fallback on",
            (with_fallback - untraced) / with_results,
            None,
        ),
        Figure::new("time added, against the empty probe, counting", off / empty, None),
    ])
}
