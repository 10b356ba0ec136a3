//! Merges the configuration file, the environment and the flags. The lower layers become the
//! flags' defaults, so one definition parses all three.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use clap::error::ContextKind;
use clap::{Arg, ArgAction, ArgMatches, Args as _, Command, FromArgMatches as _};
use toml::de::{DeTable, DeValue};
use warpwatch_tools::config_file;

use super::options::Options;
use super::{custom, typos};

const FORMAT_VERSION: &str = "1";

/// The values that the file or the environment gives to one option.
#[derive(Clone)]
struct Setting {
    id: clap::Id,
    values: Vec<OsString>,
}

/// Each option's values as they were written, from whichever layer has won.
pub type OptionValues = BTreeMap<clap::Id, Vec<OsString>>;

fn command() -> Command {
    typos::ignoring_case(Options::augment_args(Command::new("run").no_binary_name(true)))
}

fn parse(defaults: &[Setting], flags: &[OsString]) -> Result<ArgMatches> {
    let with_default = |command: Command, Setting { id, values }: &Setting| {
        command.mut_arg(id, |option| option.default_values(values.clone()))
    };
    let command = defaults.iter().fold(command(), with_default);
    command.try_get_matches_from(flags).map_err(|error| anyhow!(one_line(&error)))
}

/// `variable` looks a name up in the environment.
pub fn merge(
    flags: &[OsString],
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<(OptionValues, custom::CustomDefinitions)> {
    let from_environment = read_environment(variable)?;
    let path = Options::from_arg_matches(&parse(&from_environment, flags)?)?.config;
    let path = path.or_else(config_file::default_file);
    let (from_file, custom_metrics) =
        path.as_deref().map(read_file).transpose()?.unwrap_or_default();
    let matches = parse(&[from_file, from_environment].concat(), flags)?;
    let values_of = |option: &Arg| {
        let values = matches.get_raw(option.get_id().as_str()).into_iter().flatten();
        (option.get_id().clone(), values.map(OsString::from).collect())
    };
    Ok((command().get_arguments().map(values_of).collect(), custom_metrics))
}

/// The result has no custom metrics.
pub fn options_from(values: &OptionValues) -> Result<Options> {
    let settings = values.clone().into_iter().map(|(id, values)| Setting { id, values });
    let options = Options::from_arg_matches(&parse(&Vec::from_iter(settings), &[])?)?;
    options.pod_label_names()?;
    Ok(options)
}

/// Returns clap's message on one line, without its usage text.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let cause: Vec<_> = lines
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .collect();
    cause.join(" ").trim_start_matches("error: ").to_owned()
}

fn is_repeatable(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// Tries the values as flags, so that the error can name the layer that they came from.
fn checked_setting(option: &Arg, values: Vec<OsString>) -> Result<Setting> {
    for value in &values {
        let mut flag = OsString::from(format!("--{}=", option.get_long().unwrap_or_default()));
        flag.push(value);
        if let Err(error) = command().try_get_matches_from([flag]) {
            let choices = error.get(ContextKind::ValidValue).map(ToString::to_string);
            let expected = match (std::error::Error::source(&error), choices) {
                (Some(cause), _) => cause.to_string(),
                (None, Some(choices)) if !choices.is_empty() => {
                    format!("expected one of {choices}")
                }
                (None, _) => "expected a value".to_owned(),
            };
            bail!("invalid value {value:?}: {expected}");
        }
    }
    Ok(Setting { id: option.get_id().clone(), values })
}

fn variable_name(option: &Arg) -> String {
    format!("WARPWATCH_{}", option.get_id().as_str().to_uppercase())
}

/// Has a warning for each name that looks like a misspelt option. That is no error, because
/// Kubernetes sets variables of its own for every service whose name starts with warpwatch.
pub fn unknown_variables(names: impl Iterator<Item = String>) -> Vec<String> {
    let for_clients = ["WARPWATCH_CORRELATION_ID", "WARPWATCH_RECORDS_SOCKET"].map(str::to_owned);
    let known: Vec<_> = command().get_arguments().map(variable_name).chain(for_clients).collect();
    let is_kubernetes = |name: &str| name.contains("_SERVICE_") || name.contains("_PORT");
    let is_ours = |name: &str| name.to_uppercase().starts_with("WARPWATCH_");
    let warning = |name: String| {
        let (prefix, rest) = ("WARPWATCH_", name.get("WARPWATCH_".len()..).unwrap_or_default());
        let similar = typos::closest(rest, known.iter().filter_map(|one| one.strip_prefix(prefix)));
        let tip = similar.map(|similar| format!("; did you mean {prefix}{similar}?"));
        format!(
            "the variable {name:?} does not name an option, so it is ignored{}",
            tip.unwrap_or_default()
        )
    };
    let unknown = names.filter(|name| is_ours(name) && !known.contains(name));
    unknown.filter(|name| !is_kubernetes(name)).map(warning).collect()
}

fn read_environment(variable: impl Fn(&str) -> Option<OsString>) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for option in command().get_arguments() {
        let name = variable_name(option);
        let Some(value) = variable(&name).filter(|value| !value.is_empty()) else { continue };
        // Only paths are joined with colons. An address has one, and so may a rule: unit=pbs:1001.
        let values = if !is_repeatable(option) {
            vec![value]
        } else if option.get_value_names().is_some_and(|names| names == ["FILE"]) {
            std::env::split_paths(&value).map(OsString::from).collect()
        } else {
            value.to_string_lossy().split(',').map(OsString::from).collect()
        };
        settings.push(checked_setting(option, values).context(name)?);
    }
    Ok(settings)
}

fn read_file(path: &Path) -> Result<(Vec<Setting>, custom::CustomDefinitions)> {
    let text =
        config_file::read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    let location =
        |offset| format!("{}, line {}", path.display(), config_file::line_number(&text, offset));
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let cause = error.message().replace('\n', "; ");
        let tip = typos::pasted_character(&text, offset).unwrap_or_default();
        anyhow!("{}: {cause}{tip}", location(offset))
    })?;

    let mut settings: Vec<Setting> = Vec::new();
    let mut custom_metrics = None;
    for (key, value) in table.get_ref() {
        if key.get_ref().replace('_', "-") == "custom-metric" {
            ensure!(
                custom_metrics.is_none(),
                "{}: the file has both custom-metric and custom_metric; use one spelling",
                location(key.span().start)
            );
            custom_metrics =
                Some(custom::parse(value).map_err(|error| {
                    anyhow!("{}: {}", location(error.span.start), error.message)
                })?);
            continue;
        }
        let location = location(key.span().start);
        let Some(setting) =
            parse_entry(key.get_ref(), value.get_ref()).context(location.clone())?
        else {
            continue;
        };
        let is_new = settings.iter().all(|earlier| earlier.id != setting.id);
        ensure!(is_new, "{location}: {} is set twice, in two spellings", key.get_ref());
        settings.push(setting);
    }
    Ok((settings, custom_metrics.unwrap_or_default()))
}

/// Parses one key of the file. The key `version` is only checked, and gives no setting.
fn parse_entry(key: &str, value: &DeValue) -> Result<Option<Setting>> {
    if key == "version" {
        let version = flag_value(value).context("version")?;
        ensure!(
            version == FORMAT_VERSION,
            "this agent reads version {FORMAT_VERSION} of the file's format, not {version:?}"
        );
        return Ok(None);
    }
    ensure!(key != "config", "a configuration file cannot name another file with the key config");
    let command = command();
    let id = key.replace('-', "_");
    let Some(option) = command.get_arguments().find(|option| *option.get_id() == id) else {
        let keys = command.get_arguments().filter_map(Arg::get_long);
        let keys = keys.filter(|key| *key != "config").chain(["custom-metric", "version"]);
        match typos::closest(key, keys) {
            Some(similar) => bail!("unknown key {key:?}; did you mean {similar}?"),
            None => {
                bail!("unknown key {key:?}; the keys are the options of `warpwatch run --help`")
            }
        }
    };
    let values = match value {
        DeValue::Array(items) if is_repeatable(option) => {
            items.iter().map(|item| flag_value(item.get_ref())).collect()
        }
        single => flag_value(single).map(|value| vec![value]),
    };
    values.and_then(|values| checked_setting(option, values)).map(Some).context(key.to_owned())
}

/// Spells a value of the file as it would be written after a flag.
fn flag_value(value: &DeValue) -> Result<OsString> {
    match value {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Integer(number) => {
            Ok(i64::from_str_radix(number.as_str(), number.radix())?.to_string().into())
        }
        DeValue::Boolean(true) => Ok("on".into()),
        DeValue::Boolean(false) => Ok("off".into()),
        other => bail!("expected a quoted string, found a value of type {}", other.type_str()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use warpwatch_model::probes::ResultsMode;
    use warpwatch_probes::ProbeMode;

    fn resolve_with(file: &[u8], variables: &[(&str, &str)], flags: &[&str]) -> Result<Options> {
        let config = tempfile::NamedTempFile::new()?;
        std::fs::write(&config, file)?;
        let mut flags: Vec<OsString> = flags.iter().map(OsString::from).collect();
        flags.extend(["--config".into(), config.path().into()]);
        let variable = |name: &str| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into())
        };
        Ok(crate::config::RunningConfig::read(&flags, variable)?.options)
    }

    fn refusal(file: &[u8], variables: &[(&str, &str)]) -> String {
        format!("{:#}", resolve_with(file, variables, &[]).unwrap_err())
    }

    #[test]
    fn a_flag_beats_a_variable_which_beats_the_file() {
        let options = resolve_with(
            b"hostname = 'file'\nresults = 'all'\nprobes = 'off'\nlibcuda = ['/f']",
            &[
                ("WARPWATCH_HOSTNAME", "variable"),
                ("WARPWATCH_RESULTS", "off"),
                ("WARPWATCH_LIBCUDA", "/a:/b"),
            ],
            &["--hostname", "flag"],
        )
        .unwrap();
        assert_eq!(options.hostname.as_deref(), Some("flag"));
        assert_eq!((options.results, options.probes), (ResultsMode::Off, ProbeMode::Off));
        assert_eq!(options.libcuda, [Path::new("/a"), Path::new("/b")]);
        assert_eq!(options.device_interval, Duration::from_secs(5));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "\u{feff}version = 1\r\ndevice_interval = \"2 s\"\r\nmax-processes = 1_000";
        let options = resolve_with(text.as_bytes(), &[], &[]).unwrap();
        assert_eq!((options.device_interval.as_secs(), options.max_processes), (2, 1000));
    }

    #[test]
    fn every_enumerated_value_is_taken_in_any_case_from_every_layer() {
        let mut tried = 0;
        for option in command().get_arguments() {
            for value in option.get_possible_values() {
                let (key, name) = (option.get_long().unwrap(), value.get_name());
                let (flag, upper) = (format!("--{key}"), name.to_uppercase());
                let read = |file: &str, variables: &[(&str, &str)], flags: &[&str]| Options {
                    config: None,
                    ..resolve_with(file.as_bytes(), variables, flags).unwrap()
                };
                let expected = read("", &[], &[&flag, name]);
                assert_eq!(read("", &[], &[&flag, &upper]), expected);
                assert_eq!(read("", &[(&variable_name(option), &upper)], &[]), expected);
                assert_eq!(read(&format!("{key} = '{upper}'"), &[], &[]), expected);
                tried += 1;
            }
        }
        assert!(tried > 20, "{tried}");
        assert!(
            resolve_with(b"", &[("WARPWATCH_SERVE_STACKS", "True")], &[]).unwrap().serve_stacks
        );
        let metric =
            b"[[custom-metric]]\nname = 'a_total'\nhelp = 'A.'\nkind = 'Sum'\nsource = 'RECORDS'";
        assert!(resolve_with(metric, &[], &[]).unwrap().record_metrics[0].is_sum());
    }

    #[test]
    fn a_misspelt_key_or_variable_gets_the_right_spelling() {
        for key in ["Device-Interval", "DEVICE_INTERVAL", "deviceInterval", "devcie-interval"] {
            let message = refusal(format!("{key} = '1s'").as_bytes(), &[]);
            assert!(message.ends_with("did you mean device-interval?"), "{message}");
        }
        assert!(!refusal(b"colour = 'red'", &[]).contains("did you mean"));
        let names = ["warpwatch_log_level", "WARPWATCH_LOGLEVEL", "WARPWATCH_LOG_LEVEL", "HOME"];
        let warnings = unknown_variables(names.map(str::to_owned).into_iter());
        let has_tip = |warning: &String| warning.ends_with("did you mean WARPWATCH_LOG_LEVEL?");
        assert!(warnings.len() == 2 && warnings.iter().all(has_tip), "{warnings:?}");
    }

    #[test]
    fn the_example_file_is_valid() {
        resolve_with(include_bytes!("../../../deploy/config.toml"), &[], &[]).unwrap();
    }

    #[test]
    fn an_error_names_its_location_and_cause() {
        for (file, cause) in [
            (&b"\nlisen = 'x'"[..], "line 2: unknown key \"lisen\""),
            (b"results = 'some'", "line 1: results: invalid value \"some\": expected one of"),
            (b"device-interval = 5", "such as 200ms or 5s"),
            (b"ring-size = '1MiB'\nring_size = '2MiB'", "set twice"),
            (b"listen = ['a']", "type array"),
            (b"version = 2", "reads version 1"),
            (b"\n\nlisten = ", "line 3"),
            ("version =\u{a0}1".as_bytes(), "U+00A0 where TOML needs a plain space"),
            ("hostname = \u{201c}a\u{201d}".as_bytes(), "U+201C where TOML needs a plain quote"),
            (b"\xff\xfel\0", "not UTF-8"),
        ] {
            let message = refusal(file, &[]);
            assert!(message.contains(cause) && !message.contains('\n'), "{message}");
        }
        let message = refusal(b"", &[("WARPWATCH_LISTEN", "nowhere")]);
        assert!(message.starts_with("WARPWATCH_LISTEN: invalid value \"nowhere\""), "{message}");
    }
}
