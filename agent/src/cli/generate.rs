//! `warpwatch generate`: prints files that are made from the agent's own definitions, for the
//! packages, the manual and the GPU check.

use std::io::{self, Write};

use clap::{Arg, Command};
use clap_complete::Shell;
use warpwatch_model::cuda::Api;
use warpwatch_model::probes::ResultsMode;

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
        let mut section = Vec::new();
        let own =
            Command::new("warpwatch").args(options(subcommand).cloned()).disable_help_flag(true);
        clap_mangen::Man::new(own).render_options_section(&mut section)?;
        let about = subcommand.get_about().unwrap_or_default();
        let heading = format!(".SH \"WARPWATCH {}\"\n{about}.", full_name.to_uppercase());
        out.write_all(
            String::from_utf8_lossy(&section).replace(".SH OPTIONS", &heading).as_bytes(),
        )?;
    }
    Ok(())
}

fn reference(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "# Commands and options\n\nGenerated from the code. [Configuration](../configuration.md) explains variables and the file."
    )?;
    for (full_name, subcommand) in subcommands(command) {
        writeln!(
            out,
            "\n## warpwatch {full_name}\n\n{}.\n",
            subcommand.get_about().unwrap_or_default()
        )?;
        writeln!(out, "| Option | Default | Meaning |\n|---|---|---|")?;
        for option in options(subcommand) {
            let choices: Vec<_> = option
                .get_possible_values()
                .iter()
                .map(|choice| choice.get_name().to_owned())
                .collect();
            let value = match option.get_value_names() {
                _ if !option.get_action().takes_values() => String::new(),
                Some([name]) if choices.is_empty() => format!(" {name}"),
                _ => format!(" {}", choices.join("\\|")),
            };
            let help = option.get_help().unwrap_or_default().to_string();
            // A default that clap does not know is described at the end of the help text.
            let (help, described_default) = help
                .strip_suffix(']')
                .and_then(|help| help.split_once(" [default: "))
                .unwrap_or((&help, ""));
            let default = option
                .get_default_values()
                .first()
                .map_or(described_default.to_owned(), |value| format!("`{}`", value.display()));
            let flag = option.get_long().map(|name| format!("--{name}"));
            let flag =
                flag.unwrap_or_else(|| if option.is_last_set() { "--" } else { "" }.to_owned());
            writeln!(out, "| `{}` | {default} | {help} |", (flag + &value).trim())?;
        }
    }
    Ok(())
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
