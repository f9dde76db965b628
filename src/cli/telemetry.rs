//! Logs on standard error, and traces to an OpenTelemetry collector. The environment turns each on.

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry};

type Outlet = Box<dyn Layer<Registry> + Send + Sync>;

/// Dropping it sends the last spans.
pub struct Telemetry {
    #[cfg(feature = "otlp")]
    _export: Option<otlp::Export>,
}

/// Outside any runtime, since the exporter's client blocks.
pub fn start() -> Telemetry {
    let mut outlets = Vec::<Outlet>::new();
    if let Ok(filter) = EnvFilter::try_from_env("CORROBORA_LOG") {
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        outlets.push(log.with_ansi(console::colors_enabled_stderr()).with_filter(filter).boxed());
    }
    let telemetry = Telemetry {
        #[cfg(feature = "otlp")]
        // The variables may be meant for other programs.
        _export: otlp::start(&mut outlets).unwrap_or_else(|problem| {
            eprintln!("Warning: no traces are sent: {}", super::render::inert(&problem));
            None
        }),
    };
    if !outlets.is_empty() {
        Registry::default().with(outlets).init();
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

    pub struct Export(SdkTracerProvider);

    impl Drop for Export {
        fn drop(&mut self) {
            let _ = self.0.shutdown();
        }
    }

    pub fn start(outlets: &mut Vec<super::Outlet>) -> Result<Option<Export>, String> {
        let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let Some((name, endpoint)) = ENDPOINTS.into_iter().find_map(|name| Some((name, set(name)?))) else {
            return Ok(None);
        };
        let says = |name, word| set(name).is_some_and(|it| it.eq_ignore_ascii_case(word));
        if says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        } else if !url::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            // The exporter would fall back on its default address in silence.
            return Err(format!("give {name} an address such as http://localhost:4318"));
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
        let exporter = exporter.map_err(|error| error.to_string())?;
        let resource = Resource::builder().with_service_name(set("OTEL_SERVICE_NAME").unwrap_or(NAME.into()));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        // Spans alone: they hold no text of a question or a source, and log lines may.
        let own_spans = filter_fn(|site| site.is_span() && site.target().starts_with(NAME));
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer(NAME));
        outlets.push(layer.with_location(false).with_threads(false).with_filter(own_spans).boxed());
        Ok(Some(Export(provider)))
    }
}
