//! Finds the agent's configuration file, and reads the two settings in it that say where the agent
//! is. A mistake elsewhere in the file must not keep a command from reaching a running agent.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

pub const DEFAULT_RUNTIME_DIR: &str = "/run/warpwatch";
pub const DEFAULT_LISTEN: &str = "127.0.0.1:9477";
const DEFAULT_FILE: &str = "/etc/warpwatch/config.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file that is read when none is named, if it is there.
pub fn default_file() -> Option<PathBuf> {
    Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists())
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn variable(key: &str) -> Option<std::ffi::OsString> {
    let name = format!("WARPWATCH_{}", key.replace('-', "_").to_uppercase());
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The value that the agent would have for one key, from its variable or else from the file.
pub fn setting(key: &str, named_file: Option<&Path>) -> Result<Option<std::ffi::OsString>> {
    if let Some(value) = variable(key) {
        return Ok(Some(value));
    }
    let path = named_file.map(Path::to_owned).or_else(|| variable("config").map(PathBuf::from));
    let Some(path) = path.or_else(default_file) else { return Ok(None) };
    let text = read_text(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let value = string_in(&text, key).with_context(|| path.display().to_string())?;
    Ok(value.map(Into::into))
}

/// The parser skips what it cannot read, so only a mistake on the key's own line is an error.
fn string_in(text: &str, key: &str) -> Result<Option<String>> {
    let line_of =
        |offset: usize| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    let (table, errors) = DeTable::parse_recoverable(text);
    let entry = table.get_ref().iter().find(|(name, _)| name.get_ref().replace('_', "-") == key);
    let Some((name, value)) = entry else { return Ok(None) };
    let line = line_of(name.span().start);
    if let Some(error) =
        errors.iter().find(|error| error.span().is_some_and(|span| line_of(span.start) == line))
    {
        bail!("line {line}: {}", error.message());
    }
    match value.get_ref() {
        DeValue::String(value) => Ok(Some(value.to_string())),
        _ => Err(anyhow!("line {line}: {key} has to be a quoted string")),
    }
}
