//! The `OTEL_*` variables. An empty one is unset, and one for a signal beats the general one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What is sent.
#[derive(Clone, Copy)]
pub struct Signal {
    /// In variables.
    word: &'static str,
    http_path: &'static str,
    grpc_path: &'static str,
}

pub const METRICS: Signal = Signal {
    word: "METRICS",
    http_path: "/v1/metrics",
    grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
};
pub const TRACES: Signal = Signal {
    word: "TRACES",
    http_path: "/v1/traces",
    grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
};

/// The specification's. The others are for programs that share these variables.
const EXPORTERS: [&str; 7] =
    ["otlp", "none", "console", "logging", "otlp/stdout", "prometheus", "zipkin"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    HttpProtobuf,
    HttpJson,
}

pub struct Settings {
    pub url: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
    pub interval: Duration,
    pub tls: Option<Arc<ClientConfig>>,
}

/// With the name of the variable that gave it.
fn get(variables: Variables, name: &str) -> Option<(String, String)> {
    let value = variables(name).filter(|value| !value.trim().is_empty())?;
    Some((name.to_owned(), value.trim().to_owned()))
}

fn milliseconds(setting: Option<(String, String)>, default: u64) -> Result<Duration> {
    let Some((name, value)) = setting else { return Ok(Duration::from_millis(default)) };
    let number = value.parse::<u32>().ok().filter(|number| *number > 0);
    let number = number
        .with_context(|| format!("{name}: expected milliseconds above 0, such as {default}"))?;
    Ok(Duration::from_millis(number.into()))
}

/// An error never repeats a value, which may be a secret.
fn pairs(setting: Option<(String, String)>) -> Result<Vec<(String, String)>> {
    let Some((name, list)) = setting else { return Ok(Vec::new()) };
    let decode = |text: &str| {
        percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned()
    };
    let pair = |entry: &str| entry.split_once('=').map(|(key, value)| (decode(key), decode(value)));
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty()).map(pair);
    entries.collect::<Option<_>>().with_context(|| format!("{name}: expected key=value,key=value"))
}

pub(super) fn resource_attributes(variables: Variables) -> Result<Vec<(String, String)>> {
    let mut attributes = pairs(get(variables, "OTEL_RESOURCE_ATTRIBUTES"))?;
    attributes
        .extend(get(variables, "OTEL_SERVICE_NAME").map(|(_, name)| ("service.name".into(), name)));
    Ok(attributes)
}

impl Settings {
    /// `None` unless an endpoint is set, or the signal's `_EXPORTER` variable asks for OTLP.
    pub fn from_environment(signal: Signal) -> Result<Option<Self>> {
        Self::read(&|name| std::env::var(name).ok(), signal)
    }

    fn read(variables: Variables, signal: Signal) -> Result<Option<Self>> {
        let word = |name: &str| get(variables, name).map(|(_, value)| value.to_lowercase());
        let otlp = |key: &str| {
            let own = get(variables, &format!("OTEL_EXPORTER_OTLP_{}_{key}", signal.word));
            own.or_else(|| get(variables, &format!("OTEL_EXPORTER_OTLP_{key}")))
        };
        let selector = format!("OTEL_{}_EXPORTER", signal.word);
        let chosen = word(&selector);
        let exporters = || chosen.iter().flat_map(|all| all.split(',')).map(str::trim);
        if let Some(unknown) = exporters().find(|one| !EXPORTERS.contains(one)) {
            bail!("{selector}: expected otlp or none, not {unknown:?}");
        }
        let is_wanted = exporters().any(|one| one == "otlp")
            || (chosen.is_none() && otlp("ENDPOINT").is_some());
        if !is_wanted || word("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        let choice = |key, choices: &[&'static str]| match otlp(key) {
            None => Ok(choices[0]),
            Some((name, value)) => (choices
                .iter()
                .copied()
                .find(|known| known.eq_ignore_ascii_case(&value)))
            .with_context(|| format!("{name}: expected {}, not {value:?}", choices.join(" or "))),
        };
        let protocol = match choice("PROTOCOL", &["http/protobuf", "http/json", "grpc"])? {
            "grpc" => Protocol::Grpc,
            "http/json" => Protocol::HttpJson,
            _ => Protocol::HttpProtobuf,
        };
        choice("TEMPORALITY_PREFERENCE", &["cumulative"])?;
        resource_attributes(variables)?;
        let url = url(
            otlp("ENDPOINT"),
            signal,
            protocol,
            choice("INSECURE", &["false", "true"])? == "true",
        )?;
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers = pairs(otlp("HEADERS"))?.into_iter().map(header).collect::<Option<_>>();
        let is_secure = url.scheme_str() == Some("https");
        Ok(Some(Self {
            headers: headers
                .context("OTEL_EXPORTER_OTLP_HEADERS: a name or a value cannot be in a header")?,
            gzip: choice("COMPRESSION", &["none", "gzip"])? == "gzip",
            timeout: milliseconds(otlp("TIMEOUT"), 10_000)?,
            interval: milliseconds(get(variables, "OTEL_METRIC_EXPORT_INTERVAL"), 60_000)?,
            tls: is_secure.then(|| tls(&otlp, protocol)).transpose()?,
            url,
            protocol,
        }))
    }

    /// Without its path, which may hold a secret.
    pub fn shown_endpoint(&self) -> String {
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}", self.url.scheme_str().unwrap_or_default())
    }
}

fn url(
    setting: Option<(String, String)>,
    signal: Signal,
    protocol: Protocol,
    is_insecure: bool,
) -> Result<Uri> {
    let default =
        format!("http://localhost:{}", if protocol == Protocol::Grpc { 4317 } else { 4318 });
    let (name, mut text) = setting.unwrap_or((String::new(), default));
    if protocol == Protocol::Grpc && !text.contains("://") {
        text = format!("{}://{text}", if is_insecure { "http" } else { "https" });
    }
    let base = text.trim_end_matches('/');
    let whole = match protocol {
        Protocol::Grpc => format!("{base}{}", signal.grpc_path),
        _ if name.contains(signal.word) => text,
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

fn tls(
    otlp: &dyn Fn(&str) -> Option<(String, String)>,
    protocol: Protocol,
) -> Result<Arc<ClientConfig>> {
    let certificates = |(name, file): (String, String)| {
        let all =
            CertificateDer::pem_file_iter(&file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        all.with_context(|| format!("{name}: cannot read {file}"))
    };
    let trusted = otlp("CERTIFICATE").map(certificates).transpose()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        trusted.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    ensure!(
        !roots.is_empty(),
        "no certificate authority is trusted: set OTEL_EXPORTER_OTLP_CERTIFICATE"
    );
    let provider = warpwatch_runtime::tls::provider();
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match (otlp("CLIENT_CERTIFICATE"), otlp("CLIENT_KEY")) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some((name, key))) => {
            let key = PrivateKeyDer::from_pem_file(&key)
                .with_context(|| format!("{name}: cannot read {key}"))?;
            builder.with_client_auth_cert(certificates(chain)?, key).context(name)?
        }
        _ => bail!(
            "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
        ),
    };
    config.alpn_protocols.extend((protocol == Protocol::Grpc).then(|| b"h2".to_vec()));
    Ok(Arc::new(config))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Option<String>> {
        let variables = variables.replace("O_", "OTEL_EXPORTER_OTLP_");
        let lookup = |name: &str| {
            variables
                .split(' ')
                .find_map(|one| Some(one.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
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
