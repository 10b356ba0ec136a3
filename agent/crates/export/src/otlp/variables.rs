//! Looks up and parses `OTEL_*` environment variables. An empty variable counts as unset.

use std::time::Duration;

use anyhow::{Context as _, Result};

/// Returns the value of an environment variable. It is [`from_process`] except in tests.
pub type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn from_process(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// A variable that is set. It keeps its name, so that an error can say which variable is wrong.
pub struct EnvVariable {
    pub name: String,
    pub value: String,
}

pub fn get(lookup: VariableLookup, name: &str) -> Option<EnvVariable> {
    let value = lookup(name).filter(|value| !value.trim().is_empty())?;
    Some(EnvVariable { name: name.to_owned(), value: value.trim().to_owned() })
}

/// Returns the choice that the variable names, in any case. The first choice is the default.
pub fn one_of(variable: Option<EnvVariable>, choices: &[&'static str]) -> Result<&'static str> {
    let Some(EnvVariable { name, value }) = variable else { return Ok(choices[0]) };
    let chosen = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value));
    chosen.with_context(|| format!("{name}: expected {}, not {value:?}", choices.join(" or ")))
}

pub fn milliseconds(variable: Option<EnvVariable>, default: u64) -> Result<Duration> {
    let Some(EnvVariable { name, value }) = variable else {
        return Ok(Duration::from_millis(default));
    };
    let number = value.parse::<u32>().ok().filter(|number| *number > 0);
    let number = number
        .with_context(|| format!("{name}: expected milliseconds above 0, such as {default}"))?;
    Ok(Duration::from_millis(number.into()))
}

pub fn count(variable: Option<EnvVariable>, default: usize) -> Result<usize> {
    let Some(EnvVariable { name, value }) = variable else { return Ok(default) };
    let number = value.parse().ok().filter(|number| *number > 0);
    number.with_context(|| format!("{name}: expected a number above 0, such as {default}"))
}

/// Parses `key=value,key=value`. An error never repeats the text, which may hold a secret.
pub fn key_value_pairs(variable: Option<EnvVariable>) -> Result<Vec<(String, String)>> {
    let Some(EnvVariable { name, value: list }) = variable else { return Ok(Vec::new()) };
    let decode = |text: &str| {
        percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned()
    };
    let pair = |entry: &str| entry.split_once('=').map(|(key, value)| (decode(key), decode(value)));
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty()).map(pair);
    entries.collect::<Option<_>>().with_context(|| format!("{name}: expected key=value,key=value"))
}

/// The attributes that the user adds to every export. A later one replaces an earlier one.
pub fn resource_attributes(lookup: VariableLookup) -> Result<Vec<(String, String)>> {
    let mut attributes = key_value_pairs(get(lookup, "OTEL_RESOURCE_ATTRIBUTES"))?;
    if let Some(service_name) = get(lookup, "OTEL_SERVICE_NAME") {
        attributes.push(("service.name".into(), service_name.value));
    }
    Ok(attributes)
}
