//! Writes logs to standard error, and sends traces to an OpenTelemetry collector. Environment variables enable each.

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry};

type BoxedLayer = Box<dyn Layer<Registry> + Send + Sync>;

/// Dropping this flushes the last spans.
pub struct Telemetry {
    #[cfg(feature = "otlp")]
    _guard: Option<otlp::ShutdownGuard>,
}

/// Call this outside any Tokio runtime, since the exporter's HTTP client blocks.
pub fn start() -> Telemetry {
    let mut layers = Vec::<BoxedLayer>::new();
    if let Ok(filter) = EnvFilter::try_from_env("CORROBORA_LOG") {
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        layers.push(log.with_ansi(console::colors_enabled_stderr()).with_filter(filter).boxed());
    }
    let telemetry = Telemetry {
        #[cfg(feature = "otlp")]
        // A bad value is only a warning, since the variables may be meant for other programs.
        _guard: otlp::start(&mut layers).unwrap_or_else(|error| {
            eprintln!("Warning: no traces are sent: {}", super::render::sanitize(&error));
            None
        }),
    };
    if !layers.is_empty() {
        Registry::default().with(layers).init();
    }
    telemetry
}

#[cfg(feature = "otlp")]
mod otlp {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::Resource;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::Layer;
    use tracing_subscriber::filter::filter_fn;

    const NAME: &str = "corrobora";
    const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];

    pub struct ShutdownGuard(SdkTracerProvider);

    impl Drop for ShutdownGuard {
        fn drop(&mut self) {
            let _ = self.0.shutdown();
        }
    }

    pub fn start(layers: &mut Vec<super::BoxedLayer>) -> Result<Option<ShutdownGuard>, String> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let Some((name, endpoint)) = ENDPOINTS.into_iter().find_map(|name| Some((name, variable(name)?)))
        else {
            return Ok(None);
        };
        let is_set_to = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        if is_set_to("OTEL_SDK_DISABLED", "true") || is_set_to("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        } else if !url::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            // The exporter would silently fall back on its default address.
            return Err(format!("give {name} an address such as http://localhost:4318"));
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
        let exporter = exporter.map_err(|error| error.to_string())?;
        let resource =
            Resource::builder().with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or(NAME.into()));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        // Only spans are exported. Unlike log lines, they never hold the text of a question or a source.
        let own_spans = filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with(NAME));
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer(NAME));
        layers.push(layer.with_location(false).with_threads(false).with_filter(own_spans).boxed());
        Ok(Some(ShutdownGuard(provider)))
    }
}
