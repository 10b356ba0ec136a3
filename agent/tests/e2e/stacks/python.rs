//! Python frames, against py-spy and against the interpreter's own view.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use sim::{Caller, Outside};
use warpwatch_model::stack::{ProcessStack, PythonFrame, ThreadStack};

use super::reading::{await_stack, expect_caveat, functions_in, stack_of};
use crate::rig::{Rig, isolated, only_child, run, run_json, wrapped};

/// stack_job.py has this in a local variable of each thread.
const SECRET: &str = "hunter2";

/// The frames of each thread but the main one, by the id that it has for itself.
type OwnView = BTreeMap<u32, Vec<PythonFrame>>;

fn job_command(version: &str, kind: &str) -> Command {
    let mut command = Command::new(sim::cpython(version));
    command.arg(sim::repository().join("agent/tests/python/stack_job.py")).arg(kind);
    command
}

fn start(command: &mut Command) -> Result<(Caller, OwnView)> {
    let mut job = Caller::spawn(command)?;
    let view = serde_json::from_str(&job.answer()?)?;
    Ok((job, view))
}

fn functions(thread: &ThreadStack) -> Vec<&str> {
    thread.python.iter().map(|frame| &*frame.function).collect()
}

fn thread_in<'a>(process: &'a ProcessStack, function: &str) -> Result<&'a ThreadStack> {
    let found = process.threads.iter().find(|thread| functions(thread).contains(&function));
    found.with_context(|| format!("no thread is in {function:.80}"))
}

fn check_own_view(process: &ProcessStack, view: &OwnView) -> Result<()> {
    ensure!(process.caveats.is_empty() && functions(&process.threads[0]) == ["main", "<module>"]);
    let mut found = OwnView::new();
    for thread in &process.threads[1..] {
        // 3.14 names its threads, and can cut a name inside a character.
        let status = std::fs::read(format!("/proc/{}/status", thread.tid))?;
        let status = String::from_utf8_lossy(&status);
        let ids = status.lines().find(|line| line.starts_with("NSpid:")).unwrap();
        found.insert(ids.rsplit('\t').next().unwrap().parse()?, thread.python.clone());
    }
    ensure!(view.len() == 4 && found == *view, "Python says {view:?}");
    Ok(())
}

/// py-spy has no thread ids before 3.11, so the stacks are compared in sorted order.
fn check_py_spy(process: &ProcessStack) -> Result<()> {
    let mut py_spy = Command::new(Outside::PySpy.path());
    py_spy.args(["dump", "--nonblocking", "--json", "--pid", &process.pid.to_string()]);
    let frame = |frame: &Value| {
        let renamed =
            json!({ "function": frame["name"], "file": frame["filename"], "line": frame["line"] });
        serde_json::from_value::<PythonFrame>(renamed).unwrap()
    };
    let frames = |thread: &Value| thread["frames"].as_array().unwrap().iter().map(frame).collect();
    let mut expected: Vec<Vec<_>> =
        run_json(&mut py_spy)?.as_array().unwrap().iter().map(frames).collect();
    let mut found: Vec<_> = process.threads.iter().map(|thread| thread.python.clone()).collect();
    for stacks in [&mut expected, &mut found] {
        // On this build, some of py-spy's lines differ from the interpreter's own.
        if process.python_version.as_deref() == Some("3.14t") {
            stacks.iter_mut().flatten().for_each(|frame| frame.line = None);
        }
        stacks.retain(|frames| !frames.is_empty());
        stacks.sort();
    }
    // py-spy shows a frame of the interpreter's own above `__init__`, which tracebacks leave out.
    expected.iter_mut().for_each(|frames| frames.retain(|frame| frame.file != "__init__"));
    ensure!(found == expected, "py-spy says {expected:?}");
    Ok(())
}

fn text_of(rig: &Rig, pid: u32) -> Result<String> {
    run(&mut rig.client(&["stack", "--pid", &pid.to_string()]))
}

#[test]
#[ignore = "needs root, py-spy, every CPython"]
fn python_stacks_are_those_of_py_spy_and_of_the_interpreter_on_every_version() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        for version in sim::KNOWN_PYTHONS {
            let (job, view) = start(&mut job_command(version, "varied"))?;
            let check = |process: &ProcessStack| {
                check_own_view(process, &view)?;
                // py-spy finds no interpreter in this build.
                if version == "3.13t" { Ok(()) } else { check_py_spy(process) }
            };
            let process = await_stack(rig, job.pid(), check).context(version)?;
            assert_eq!(process.python_version.as_deref(), Some(version));
            assert_eq!(
                functions(thread_in(&process, "größe")?)[..4],
                ["park", "𠀀", "训练", "größe"]
            );
            assert!(functions_in(&process.threads[0], "python").contains(&"Py_BytesMain"));
            let text = text_of(rig, job.pid())?;
            assert!(text.contains("next_batch (") && text.contains("2 threads: "), "{text}");
            assert!(!text.contains(SECRET) && !format!("{process:?}").contains(SECRET));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, every CPython"]
fn python_stacks_have_the_right_threads_in_a_pid_namespace() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        for version in ["3.9", "3.10", "3.12", "3.14t"] {
            let unshare = ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child"];
            let (job, view) = start(&mut wrapped(&unshare, &job_command(version, "varied")))?;
            let check = |process: &ProcessStack| check_own_view(process, &view);
            let process = await_stack(rig, only_child(job.pid())?, check).context(version)?;
            assert!(process.threads.iter().all(|thread| !view.contains_key(&thread.tid)));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, every CPython"]
fn python_stacks_are_found_in_a_libpython_that_a_program_embeds() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        let source = "int Py_BytesMain(int, char **);
            int main(int count, char **arguments) { return Py_BytesMain(count, arguments); }";
        let (source, program) = (rig.write("embeds.c", source)?, rig.path("embeds"));
        for version in ["3.9", "3.13t"] {
            let home = Outside::Pythons.path().join(version);
            let library = home.join(format!("lib/libpython{version}.so"));
            run(Command::new("cc").args([&source, &library]).arg("-o").arg(&program))?;
            let mut command = Command::new(&program);
            command.args(job_command(version, "varied").get_args());
            let (job, view) =
                start(command.env("LD_LIBRARY_PATH", home.join("lib")).env("PYTHONHOME", home))?;
            let process = await_stack(rig, job.pid(), |process| check_own_view(process, &view))?;
            assert!(functions_in(&process.threads[0], "libpython").contains(&"Py_BytesMain"));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, every CPython"]
fn an_unknown_python_has_native_stacks_and_says_so() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        let (job, _) = start(&mut job_command(sim::UNKNOWN_PYTHON, "varied"))?;
        let process = stack_of(rig, job.pid())?;
        assert!(process.caveats[0].contains("it runs Python 3.8, and only"), "{process:?}");
        assert_eq!((process.python_version, process.threads.len()), (None, 5));
        for thread in &process.threads {
            assert!(thread.python.is_empty());
            assert!(functions_in(thread, "python").contains(&"_PyEval_EvalFrameDefault"));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, every CPython"]
fn hostile_names_and_a_deep_stack_are_escaped_and_cut() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        for version in ["3.9", "3.12", "3.14t"] {
            let (job, _) = start(&mut job_command(version, "hostile"))?;
            let check = |process: &ProcessStack| {
                let file_of = |function: &str| {
                    let frames = &thread_in(process, function)?.python;
                    anyhow::Ok(
                        &*frames.iter().find(|frame| frame.function == function).unwrap().file,
                    )
                };
                ensure!(file_of(r"\x1b[2J\x0a\xe2\x80\xaeevil")? == r"/tmp/\xff\x07.py");
                ensure!(file_of(&"n".repeat(512))? == "f".repeat(512));
                ensure!(file_of("subclass")? == "子类.py");
                ensure!(functions_in(thread_in(process, "spin")?, "python").len() > 3);
                let deep = thread_in(process, "recurse")?;
                ensure!(deep.python.len() == 256);
                expect_caveat(process, deep, "outer Python frames")
            };
            await_stack(rig, job.pid(), check).context(version)?;
            let text = text_of(rig, job.pid())?;
            assert!(text.contains("evil") && !text.contains(['\x1b', '\x07', '\u{202e}']));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, every CPython"]
fn a_corrupted_thread_costs_only_its_own_python_stack() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        let (job, _) = start(&mut job_command("3.10", "corrupt"))?;
        let check = |process: &ProcessStack| {
            let [main, circle, huge_name, healthy] = &process.threads[..] else {
                anyhow::bail!("threads")
            };
            ensure!(
                functions(circle) == ["park", "be_own_caller"] && functions(huge_name) == ["park"]
            );
            expect_caveat(process, circle, "damaged")?;
            expect_caveat(process, huge_name, "damaged")?;
            ensure!(
                functions(main).ends_with(&["<module>"])
                    && functions(healthy).ends_with(&["_bootstrap"])
            );
            ensure!(process.threads.iter().all(|thread| thread.native.len() > 5));
            Ok(())
        };
        await_stack(rig, job.pid(), check).map(drop)
    })
}

#[test]
#[ignore = "needs root, every CPython"]
fn of_too_many_threads_the_first_have_stacks_and_the_rest_are_counted() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        let (job, _) = start(&mut job_command("3.12", "crowd"))?;
        let process = stack_of(rig, job.pid())?;
        assert_eq!(process.threads.len(), 1024);
        assert_eq!(process.caveats[0], "only 1024 of its 1101 threads were read");
        assert!(functions(&process.threads[0]).contains(&"main"));
        assert!(functions(&process.threads[100]).contains(&"construct_often"));
        let last = process.threads.last().unwrap();
        assert!(last.python.is_empty() && last.native.is_empty(), "{last:?}");
        assert!(process.caveats.iter().any(|caveat| caveat.contains("larger than the limit")));
        Ok(())
    })
}

#[test]
#[ignore = "needs root, py-spy, PyTorch"]
fn the_stack_of_pytorch_inside_backward_goes_through_the_autograd_engine() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        let job =
            Caller::spawn(Command::new(Outside::PyTorch.path()).arg(sim::stalled_backward()))?;
        let process = await_stack(rig, job.pid(), check_py_spy)?;
        let main = &process.threads[0];
        assert_eq!(functions(main)[0], "Stall.backward");
        assert!(
            functions(main).ends_with(&["Tensor.backward", "train_step", "<module>"]),
            "{main:?}"
        );
        let in_torch = functions_in(main, "libtorch");
        for function in ["PyNode::apply", "Engine::evaluate_function", "Engine::execute"] {
            assert!(in_torch.contains(&&*format!("torch::autograd::{function}")), "{in_torch:?}");
        }
        assert!(functions_in(main, "python").contains(&"Py_BytesMain"));
        assert!(process.threads.len() > 100 && process.caveats.is_empty(), "{:?}", process.caveats);
        Ok(())
    })
}
