//! Says who sends an OTLP request: the resource and the scope that metrics and traces share.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::variables;

const NAME: &str = "warpwatch";
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn string_attribute(key: &str, value: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value.to_owned())) });
    KeyValue { key: key.to_owned(), value, ..KeyValue::default() }
}

/// The attributes from the user's `OTEL_*` variables override the agent's own.
pub fn resource(host: &str) -> Resource {
    let defaults = [
        ("service.name", NAME),
        ("service.version", VERSION),
        ("service.instance.id", host),
        ("host.name", host),
    ];
    let mut attributes: BTreeMap<_, _> =
        defaults.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    attributes.extend(variables::resource_attributes(&variables::from_process).unwrap_or_default());
    let attributes = attributes.iter().map(|(key, value)| string_attribute(key, value)).collect();
    Resource { attributes, ..Resource::default() }
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope { name: NAME.into(), version: VERSION.into(), ..Default::default() }
}
