//! Where and how OTLP is sent, as the standard `OTEL_*` variables say. A variable for one signal,
//! such as `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT`, overrides the general one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use rustls::ClientConfig;
use strum::{EnumString, VariantNames};
use warpwatch_runtime::tls::{self, ClientFiles, PemFile};

use super::variables::{self, EnvVariable, VariableLookup, key_value_pairs, milliseconds, one_of};

/// A kind of telemetry, which OpenTelemetry calls a signal.
#[derive(Clone, Copy)]
pub struct Signal {
    /// The signal's name as it appears within the names of variables.
    name: &'static str,
    http_path: &'static str,
    grpc_path: &'static str,
}

pub const METRICS: Signal = Signal {
    name: "METRICS",
    http_path: "/v1/metrics",
    grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
};
pub const TRACES: Signal = Signal {
    name: "TRACES",
    http_path: "/v1/traces",
    grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
};
pub const LOGS: Signal = Signal {
    name: "LOGS",
    http_path: "/v1/logs",
    grpc_path: "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
};

/// The exporters that the specification names. Only `otlp` has an effect here, but the others are
/// accepted, since other programs may share these variables.
const KNOWN_EXPORTERS: [&str; 7] =
    ["otlp", "none", "console", "logging", "otlp/stdout", "prometheus", "zipkin"];

/// The first variant is the default.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, VariantNames)]
pub enum Protocol {
    #[strum(serialize = "http/protobuf")]
    HttpProtobuf,
    #[strum(serialize = "http/json")]
    HttpJson,
    #[strum(serialize = "grpc")]
    Grpc,
}

/// The first variant is the default.
#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
}

pub struct Settings {
    pub url: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub compression: Compression,
    /// The time limit of one attempt at one request.
    pub timeout: Duration,
    /// The time between two exports of the metrics.
    pub interval: Duration,
    /// It is `None` for an `http://` URL.
    pub tls: Option<Arc<ClientConfig>>,
    /// Whether a variable names this very signal. Otherwise only the general endpoint is set.
    pub is_asked_for: bool,
}

/// How log records are queued and batched.
#[derive(Clone, Copy)]
pub struct LogLimits {
    pub queue_size: usize,
    pub batch_size: usize,
    /// How long a record waits for others to share its request.
    pub delay: Duration,
}

impl LogLimits {
    /// The queue is longer than the specification's 2,048, since thousands of jobs can end together.
    pub fn from_environment() -> Result<Self> {
        let get = |name| variables::get(&variables::from_process, name);
        Ok(Self {
            queue_size: variables::count(get("OTEL_BLRP_MAX_QUEUE_SIZE"), 8192)?,
            batch_size: variables::count(get("OTEL_BLRP_MAX_EXPORT_BATCH_SIZE"), 512)?,
            delay: milliseconds(get("OTEL_BLRP_SCHEDULE_DELAY"), 1000)?,
        })
    }
}

impl Settings {
    /// Returns `None` unless an endpoint is set, or `OTEL_<SIGNAL>_EXPORTER` asks for OTLP.
    pub fn from_environment(signal: Signal) -> Result<Option<Self>> {
        Self::read(&variables::from_process, signal)
    }

    fn read(lookup: VariableLookup, signal: Signal) -> Result<Option<Self>> {
        let get = |name: &str| variables::get(lookup, name);
        let lowercase = |name: &str| get(name).map(|variable| variable.value.to_lowercase());
        let otlp = |key: &str| {
            get(&format!("OTEL_EXPORTER_OTLP_{}_{key}", signal.name))
                .or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{key}")))
        };
        let selector = format!("OTEL_{}_EXPORTER", signal.name);
        let chosen = lowercase(&selector);
        let exporters = || chosen.iter().flat_map(|list| list.split(',')).map(str::trim);
        if let Some(unknown) = exporters().find(|name| !KNOWN_EXPORTERS.contains(name)) {
            bail!("{selector}: expected otlp or none, not {unknown:?}");
        }
        let is_wanted = exporters().any(|name| name == "otlp")
            || (chosen.is_none() && otlp("ENDPOINT").is_some());
        if !is_wanted || lowercase("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        let protocol = one_of(otlp("PROTOCOL"), Protocol::VARIANTS)?.parse()?;
        // These two are read only to report a mistake in them at start.
        one_of(otlp("TEMPORALITY_PREFERENCE"), &["cumulative"])?;
        variables::resource_attributes(lookup)?;
        let is_insecure = one_of(otlp("INSECURE"), &["false", "true"])? == "true";
        let url = endpoint_url(otlp("ENDPOINT"), signal, protocol, is_insecure)?;
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers =
            key_value_pairs(otlp("HEADERS"))?.into_iter().map(header).collect::<Option<_>>();
        let is_secure = url.scheme_str() == Some("https");
        Ok(Some(Self {
            headers: headers
                .context("OTEL_EXPORTER_OTLP_HEADERS: a name or a value cannot be in a header")?,
            compression: one_of(otlp("COMPRESSION"), Compression::VARIANTS)?.parse()?,
            timeout: milliseconds(otlp("TIMEOUT"), 10_000)?,
            interval: milliseconds(get("OTEL_METRIC_EXPORT_INTERVAL"), 60_000)?,
            tls: is_secure.then(|| tls_config(&otlp, protocol)).transpose()?,
            is_asked_for: chosen.is_some()
                || otlp("ENDPOINT").is_some_and(|variable| variable.name.contains(signal.name)),
            url,
            protocol,
        }))
    }

    /// The endpoint without its path, which may hold a secret.
    pub fn shown_endpoint(&self) -> String {
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}", self.url.scheme_str().unwrap_or_default())
    }
}

/// `is_insecure` matters only for a gRPC endpoint without a scheme.
fn endpoint_url(
    variable: Option<EnvVariable>,
    signal: Signal,
    protocol: Protocol,
    is_insecure: bool,
) -> Result<Uri> {
    let default =
        format!("http://localhost:{}", if protocol == Protocol::Grpc { 4317 } else { 4318 });
    let EnvVariable { name, value: mut text } =
        variable.unwrap_or(EnvVariable { name: String::new(), value: default });
    if protocol == Protocol::Grpc && !text.contains("://") {
        text = format!("{}://{text}", if is_insecure { "http" } else { "https" });
    }
    let base = text.trim_end_matches('/');
    let whole = match protocol {
        Protocol::Grpc => format!("{base}{}", signal.grpc_path),
        // The variable for one signal holds the whole URL, and the general one only its base.
        _ if name.contains(signal.name) => text,
        _ => format!("{base}{}", signal.http_path),
    };
    let url =
        whole.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let Some(url) = url else { bail!("{name}: expected a URL such as http://collector:4318") };
    let has_user = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
    ensure!(!has_user, "{name}: put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the URL");
    let has_port = url.authority().map(|authority| authority.as_str()) != url.host();
    ensure!(!has_port || url.port_u16().is_some(), "{name}: the port has to be from 0 to 65535");
    Ok(url)
}

/// `otlp` looks a variable up by the part of its name after `OTEL_EXPORTER_OTLP_`.
fn tls_config(
    otlp: &dyn Fn(&str) -> Option<EnvVariable>,
    protocol: Protocol,
) -> Result<Arc<ClientConfig>> {
    fn file(variable: &Option<EnvVariable>) -> Option<PemFile<'_>> {
        variable
            .as_ref()
            .map(|EnvVariable { name, value }| PemFile { setting: name, path: value.as_ref() })
    }
    let [authorities, certificate, key] =
        ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(otlp);
    ensure!(
        certificate.is_some() == key.is_some(),
        "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
    );
    let mut config = tls::client_config(&ClientFiles {
        authorities: file(&authorities),
        authorities_setting: "OTEL_EXPORTER_OTLP_CERTIFICATE",
        certificate_and_key: file(&certificate).zip(file(&key)),
    })?;
    if protocol == Protocol::Grpc {
        config.alpn_protocols.push(b"h2".to_vec());
    }
    Ok(Arc::new(config))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the URL for these variables, in whose names `O_` stands for `OTEL_EXPORTER_OTLP_`.
    fn read(variables: &str) -> Result<Option<String>> {
        let variables = variables.replace("O_", "OTEL_EXPORTER_OTLP_");
        let lookup = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Ok(Settings::read(&lookup, METRICS)?.map(|settings| settings.url.to_string()))
    }

    #[test]
    fn the_url_follows_the_specification() {
        for (variables, url) in [
            ("", None),
            ("O_ENDPOINT=", None),
            ("O_ENDPOINT=http://c OTEL_METRICS_EXPORTER=none", None),
            ("O_ENDPOINT=http://c OTEL_SDK_DISABLED=TRUE", None),
            ("OTEL_METRICS_EXPORTER=otlp", Some("http://localhost:4318/v1/metrics")),
            ("O_ENDPOINT=http://c:1/base/", Some("http://c:1/base/v1/metrics")),
            ("O_ENDPOINT=http://c O_METRICS_ENDPOINT=http://m/own", Some("http://m/own")),
            (
                "O_ENDPOINT=c:1 O_PROTOCOL=grpc O_INSECURE=true",
                Some(&format!("http://c:1{}", METRICS.grpc_path)),
            ),
        ] {
            assert_eq!(read(variables).unwrap().as_deref(), url, "{variables}");
        }
    }

    #[test]
    fn a_mistake_names_its_variable_and_no_secret() {
        for mistake in [
            "O_PROTOCOL=udp",
            "O_TIMEOUT=5s",
            "O_HEADERS=secret",
            "O_METRICS_ENDPOINT=http://me:secret@c",
            "O_METRICS_ENDPOINT=c:1",
            "O_METRICS_ENDPOINT=http://c:431800",
            "OTEL_METRICS_EXPORTER=otpl",
        ] {
            let error =
                format!("{:#}", read(&format!("O_ENDPOINT=http://c {mistake}")).unwrap_err());
            assert!(
                error.contains(&mistake[1..mistake.find('=').unwrap()])
                    && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
