//! Finds the agent's configuration file, and reads the two settings in it that say where the agent
//! is. A mistake elsewhere in the file must not keep a command from reaching a running agent.

use std::ffi::{OsStr, OsString};
use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

pub const DEFAULT_RUNTIME_DIR: &str = "/run/warpwatch";
pub const DEFAULT_LISTEN: &str = "127.0.0.1:9477";
const DEFAULT_FILE: &str = "/etc/warpwatch/config.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
const NOT_UTF8: &str = "it is not UTF-8 text; save it as UTF-8";

/// Returns the file that is read when none is named, if it exists.
pub fn default_file() -> Option<PathBuf> {
    Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists())
}

/// Reads a small text file, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read_bytes(path)?).ok().context(NOT_UTF8)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    // A file in UTF-16 has a NUL beside each ASCII letter.
    ensure!(!bytes.contains(&0), NOT_UTF8);
    let mut text = &bytes[..];
    while let Some(rest) = text.strip_prefix("\u{feff}".as_bytes()) {
        text = rest;
    }
    Ok(text.to_vec())
}

/// Returns the number, counted from 1, of the line that has the byte at `offset`.
pub fn line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Returns the value that the agent would have for one key, from its variable or else from the
/// file. An error of `parse` is reported with the variable or the line that the value came from.
pub fn setting<T>(
    key: &str,
    named_file: Option<&Path>,
    parse: impl Fn(&OsStr) -> Result<T, String>,
) -> Result<Option<T>> {
    let parse = |value: &OsStr| match parse(value) {
        Ok(parsed) => Ok(Some(parsed)),
        Err(why) => Err(anyhow!("invalid value {value:?}: {why}")),
    };
    let variable_name = format!("WARPWATCH_{}", key.replace('-', "_").to_uppercase());
    if let Some(value) = variable(&variable_name) {
        return parse(&value).context(variable_name);
    }
    let path =
        named_file.map(Path::to_owned).or_else(|| variable("WARPWATCH_CONFIG").map(PathBuf::from));
    let Some(path) = path.or_else(default_file) else { return Ok(None) };
    let bytes = read_bytes(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let Some(Assignment { line, value }) = find_assignment(&bytes, key) else { return Ok(None) };
    value
        .and_then(|value| parse(value.as_ref()))
        .with_context(|| format!("{}, line {line}: {key}", path.display()))
}

/// A line of the file that sets the wanted key, with its value or what is wrong with it.
struct Assignment {
    line: usize,
    value: Result<String>,
}

fn find_assignment(bytes: &[u8], key: &str) -> Option<Assignment> {
    let assignments = match str::from_utf8(bytes).map(|text| (text, DeTable::parse(text))) {
        Ok((text, Ok(table))) => assignments_in_table(text, table.get_ref(), key),
        _ => assignments_by_line(bytes, key),
    };
    // With two different values, there is no telling which one the running agent has.
    assignments.into_iter().reduce(|first, second| match (&first.value, &second.value) {
        (Ok(one), Ok(other)) if one != other => Assignment {
            line: second.line,
            value: Err(anyhow!("it is also set on line {}", first.line)),
        },
        (Ok(_), Err(_)) => second,
        _ => first,
    })
}

fn is_key(written: &str, key: &str) -> bool {
    written.replace('_', "-") == key
}

/// Inner tables are searched too. A `[[custom-metric]]` that was added above the key has taken the
/// key in, but the running agent still has that value.
fn assignments_in_table(text: &str, table: &DeTable, key: &str) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    for (name, value) in table {
        if is_key(name.get_ref(), key) {
            let line = line_number(text, name.span().start);
            assignments.push(Assignment { line, value: string_value(value.get_ref()) });
            continue;
        }
        let items = match value.get_ref() {
            DeValue::Array(items) => &items[..],
            _ => std::slice::from_ref(value),
        };
        for inner in items.iter().filter_map(|item| item.get_ref().as_table()) {
            assignments.extend(assignments_in_table(text, inner, key));
        }
    }
    assignments.sort_by_key(|assignment| assignment.line);
    assignments
}

/// Reads a file that is not valid TOML. Each line is parsed alone, because a parser that recovers
/// from errors still lets an unclosed bracket or string swallow the lines after it.
fn assignments_by_line(bytes: &[u8], key: &str) -> Vec<Assignment> {
    let text = String::from_utf8_lossy(bytes);
    let starts_with_key = |line: &str| {
        let mut words = line
            .trim_start_matches([' ', '\t', '"', '\''])
            .split(|letter: char| !letter.is_alphanumeric() && !['-', '_'].contains(&letter));
        words.next().is_some_and(|word| is_key(word, key))
    };
    let parse_line = |line: &str| {
        let table = DeTable::parse(line).map_err(|error| anyhow!("{}", error.message()))?;
        let value = table.get_ref().values().next().context("it has no value")?;
        let value = string_value(value.get_ref())?;
        ensure!(!value.contains(char::REPLACEMENT_CHARACTER), NOT_UTF8);
        Ok(value)
    };
    let lines = text.lines().zip(1..).filter(|(text, _)| starts_with_key(text));
    lines.map(|(text, line)| Assignment { line, value: parse_line(text) }).collect()
}

fn string_value(value: &DeValue) -> Result<String> {
    match value {
        DeValue::String(text) if text.is_empty() => bail!("expected a value"),
        DeValue::String(text) => Ok(text.to_string()),
        other => bail!("expected a quoted string, found a value of type {}", other.type_str()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No variable exists for this key, so the tests do not depend on their environment.
    const KEY: &str = "some-dir";

    fn read(file: &[u8]) -> Result<Option<PathBuf>> {
        let config = tempfile::NamedTempFile::new()?;
        std::fs::write(&config, file)?;
        setting(KEY, Some(config.path()), |value| Ok(value.into()))
    }

    #[test]
    fn a_mistake_before_or_after_the_key_is_ignored() {
        for mistake in [
            &b"lisen = 'x'"[..],
            b"results = 'some'",
            b"results = all",
            b"results =",
            b"results",
            b"hostname = 'open",
            b"hostname = \"\"\"open",
            b"libcuda = ['/a',",
            b"table = { a = 1",
            b"a = 1\na = 2",
            b"some-dirs = 5",
            b"[[custom-metric]]\nname = 5",
            b"[[custom-metric]\nname = 'x'",
            b"[section]",
            b"# caf\xe9",
            b"# some-dir = '/old'",
            b"<<<<<<< HEAD",
        ] {
            let key = &b"some-dir = '/x'"[..];
            for lines in [[mistake, key], [key, mistake]] {
                let file = lines.join(&b'\n');
                assert_eq!(read(&file).unwrap(), Some("/x".into()), "{}", file.escape_ascii());
            }
            assert_eq!(read(mistake).unwrap(), None, "{}", mistake.escape_ascii());
        }
    }

    #[test]
    fn the_key_reads_the_same_however_it_was_saved() {
        for line in [
            &b"\xef\xbb\xbfsome-dir = '/x'\r\n"[..],
            b"\r\n\t some_dir=\"/x\" # comment\r\n",
            b"\"some-dir\" = \"\\u002fx\"\n",
            b"some-dir = '/x' # caf\xe9\n",
            b"some-dir = '/x'\nsome_dir = '/x'\n",
        ] {
            for rest in [&b""[..], b"broken = ["] {
                let file = [line, rest].concat();
                assert_eq!(read(&file).unwrap(), Some("/x".into()), "{}", file.escape_ascii());
            }
        }
    }

    #[test]
    fn a_valid_file_may_have_strings_of_several_lines() {
        assert_eq!(read(b"some-dir = \"\"\"\n/x\"\"\"").unwrap(), Some("/x".into()));
        assert_eq!(read(b"help = \"\"\"\nsome-dir = '/x'\n\"\"\"").unwrap(), None);
    }

    #[test]
    fn a_mistake_in_the_key_itself_names_its_line() {
        for file in [
            &b"\nsome-dir = /x"[..],
            b"\nsome-dir = '/x",
            b"\nsome-dir = '/x' y",
            b"\nsome-dir: '/x'",
            b"\nsome-dir",
            b"\nsome-dir = 5",
            b"\nsome-dir = ''",
            b"\nsome-dir = ['/x']",
            b"\nsome-dir = '/caf\xe9'",
            b"broken = [\r\nsome-dir =\r\n",
            b"some-dir = '/x'\nsome-dir = '/y'",
            b"some_dir = '/x'\nsome-dir = '/y'",
        ] {
            let message = format!("{:#}", read(file).unwrap_err());
            assert!(message.contains("line 2: some-dir: ") && !message.contains('\n'), "{message}");
        }
        assert!(format!("{:#}", read(b"\xff\xfes\0").unwrap_err()).contains(NOT_UTF8));
    }
}
