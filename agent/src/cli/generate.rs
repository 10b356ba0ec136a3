//! `warpwatch generate`: prints files that are made from the agent's own definitions, for the
//! packages, the manual and the GPU check.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clap::builder::PossibleValue;
use clap::{Arg, Command};
use clap_complete::Shell;
use warpwatch_model::cuda::Api;
use warpwatch_model::probes::ResultsMode;

use super::help::EXAMPLES_HEADING;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GeneratedFile {
    Man,
    Bash,
    Fish,
    Zsh,
    Reference,
    /// Every export that is traced, for the GPU check.
    Symbols,
}

pub fn write(product: GeneratedFile, mut command: Command, out: &mut dyn Write) -> io::Result<()> {
    let shell = match product {
        GeneratedFile::Man => return man(&command, out),
        GeneratedFile::Reference => return reference(&command, out),
        GeneratedFile::Symbols => return symbols(out),
        GeneratedFile::Bash => Shell::Bash,
        GeneratedFile::Fish => Shell::Fish,
        GeneratedFile::Zsh => Shell::Zsh,
    };
    clap_complete::generate(shell, &mut command, "warpwatch", out);
    Ok(())
}

fn symbols(out: &mut dyn Write) -> io::Result<()> {
    Api::exports(ResultsMode::All).try_for_each(|(symbol, _)| writeln!(out, "{symbol}"))
}

/// Returns each visible subcommand that can be run, with its full name, such as `trace start`.
fn subcommands(command: &Command) -> Vec<(String, &Command)> {
    let mut leaves = Vec::new();
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let name = subcommand.get_name();
        if !subcommand.has_subcommands() {
            leaves.push((name.to_owned(), subcommand));
        }
        for leaf in subcommand.get_subcommands() {
            leaves.push((format!("{name} {}", leaf.get_name()), leaf));
        }
    }
    leaves
}

/// Returns the options to document. `doctor` repeats those of `run`, which are left out.
fn options(command: &Command) -> impl Iterator<Item = &Arg> {
    command
        .get_arguments()
        .filter(|option| command.get_name() != "doctor" || option.get_id() == "json")
}

/// Writes one man page that has the options of every subcommand.
fn man(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let page = clap_mangen::Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    for (full_name, subcommand) in subcommands(command) {
        let own = Command::new("warpwatch")
            .long_about(description(subcommand))
            .args(options(subcommand).cloned())
            .disable_help_flag(true);
        let own = clap_mangen::Man::new(own);
        let mut roff = Vec::new();
        own.render_description_section(&mut roff)?;
        own.render_options_section(&mut roff)?;
        // Each command is one section, so its own sections become subsections.
        let heading = format!(".SH \"WARPWATCH {}\"", full_name.to_uppercase());
        let roff = String::from_utf8_lossy(&roff).replace("\n.SH ", "\n.SS ");
        out.write_all(roff.replacen(".SS DESCRIPTION", &heading, 1).as_bytes())?;
    }
    Ok(())
}

/// Returns a command's long help.
fn description(command: &Command) -> String {
    let text = command.get_long_about().or(command.get_about()).unwrap_or_default().to_string();
    text.split("\n\n").map(with_full_stop).collect::<Vec<_>>().join("\n\n")
}

/// The first paragraph of a help text is a headline, which has no full stop.
fn with_full_stop(paragraph: &str) -> String {
    format!("{}.", paragraph.trim_end_matches('.'))
}

const REFERENCE_INTRODUCTION: &str = "\
# Commands and options

This page lists every command and option. It is generated from the text of `--help`.
[Configuration](../configuration.md) explains the environment variables and the file.

A TIME needs its unit, as in `200ms`, `5s` or `90d`. A SIZE is written like `64KiB` or `1GiB`.
";

fn reference(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(REFERENCE_INTRODUCTION.as_bytes())?;
    let commands = subcommands(command);
    let groups: Vec<_> = commands.iter().flat_map(|(_, one)| option_groups(one)).collect();
    // A group of options that several commands take is described once, at the end.
    let is_shared = |heading| groups.iter().filter(|(other, _)| *other == heading).count() > 1;
    let mut shared = BTreeMap::<_, Vec<&Arg>>::new();
    for (full_name, subcommand) in &commands {
        writeln!(out, "\n## warpwatch {full_name}\n\n{}", description(subcommand))?;
        write_examples(subcommand, out)?;
        for (heading, group) in option_groups(subcommand) {
            match heading {
                Some(heading) if is_shared(Some(heading)) => {
                    write_link_to_shared(heading, &group, out)?;
                    let known = shared.entry(heading).or_default();
                    for option in group {
                        if known.iter().all(|other| other.get_id() != option.get_id()) {
                            known.push(option);
                        }
                    }
                }
                Some(heading) => {
                    writeln!(out, "\n{heading}:")?;
                    write_options(&group, out)?;
                }
                None => write_options(&group, out)?,
            }
        }
    }
    for (heading, group) in shared {
        writeln!(out, "\n## {heading}")?;
        write_options(&group, out)?;
    }
    Ok(())
}

/// Returns a command's options by their heading in the help. Those without a heading come first.
fn option_groups(command: &Command) -> Vec<(Option<&str>, Vec<&Arg>)> {
    let mut groups = vec![(None, Vec::new())];
    for option in options(command) {
        let heading = option.get_help_heading();
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, group)) => group.push(option),
            None => groups.push((heading, vec![option])),
        }
    }
    groups.retain(|(_, group)| !group.is_empty());
    groups
}

fn write_examples(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let after_help = command.get_after_help().unwrap_or_default().to_string();
    let Some(examples) = after_help.strip_prefix(EXAMPLES_HEADING) else { return Ok(()) };
    let lines: Vec<_> = examples.lines().map(str::trim_start).collect();
    writeln!(out, "\n```sh\n{}\n```", lines.join("\n"))
}

fn write_link_to_shared(heading: &str, group: &[&Arg], out: &mut dyn Write) -> io::Result<()> {
    let flags = group.iter().filter_map(|option| option.get_long());
    let flags: Vec<_> = flags.map(|name| format!("`--{name}`")).collect();
    let anchor = heading.to_lowercase().replace(' ', "-");
    writeln!(out, "\n[{heading}](#{anchor}): {}.", flags.join(", "))
}

/// Writes a list with one item for each option.
fn write_options(group: &[&Arg], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out)?;
    for option in group {
        let help = option.get_long_help().or(option.get_help()).unwrap_or_default().to_string();
        let (headline, details) = help.split_once("\n\n").unwrap_or((&help, ""));
        // A default that clap does not know is described at the end of the headline.
        let described = headline.strip_suffix(']').and_then(|text| text.split_once(" [default: "));
        let known = option.get_default_values().first();
        let (headline, default) = match (described, known) {
            (Some((headline, default)), _) => (headline, format!(" (default: {default})")),
            (None, Some(default)) => (headline, format!(" (default: `{}`)", default.display())),
            (None, None) => (headline, String::new()),
        };
        let text = format!("{} {}", with_full_stop(headline), details.replace("\n\n", " "));
        writeln!(out, "- `{}`{default}: {}", usage(option), text.trim_end())?;
    }
    Ok(())
}

/// Spells an option as it is typed, such as `--links auto|classic`.
fn usage(option: &Arg) -> String {
    let choices = option.get_possible_values();
    let choices: Vec<_> = choices.iter().map(PossibleValue::get_name).collect();
    let value = match option.get_value_names() {
        _ if !option.get_action().takes_values() => String::new(),
        Some([name]) if choices.is_empty() => name.to_string(),
        _ => choices.join("|"),
    };
    let flag = match option.get_long() {
        Some(name) => format!("--{name}"),
        None if option.is_last_set() => "--".to_owned(),
        None => String::new(),
    };
    format!("{flag} {value}").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory as _;

    #[test]
    fn the_options_reference_is_what_the_code_generates() {
        let mut text = Vec::new();
        super::write(super::GeneratedFile::Reference, crate::cli::Command::command(), &mut text)
            .unwrap();
        sim::assert_golden("docs/reference/options.md", str::from_utf8(&text).unwrap());
    }
}
