//! The measurements behind `doctor --speed` and `doctor --device`.

use corrobora_policy::parity::{self, Parity};
use corrobora_policy::{LoadError, Network, speed};
use corrobora_runtime::events::Sink;

use super::device::Speeds;
use crate::registry::embedded::{engine_placement, fetch, with_engine};
use crate::{Check, Error, Event, ModelOptions};

/// This is measured unless an embedded model is named. It is small enough that its f32 reference takes seconds.
const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const PASSAGE: &str = "A tide mill works only where the sea rises and falls by several feet. As the tide comes in, it \
    pushes open a gate and fills a pond behind a dam. When the tide turns, the weight of the water shuts the gate. The \
    miller waits until the level outside has dropped below the wheel, and then lets the pond drain through a narrow \
    channel. That gives about five hours of work, twice a day, at times that come fifty minutes later each day. Such \
    mills ground grain along the Atlantic coasts for a thousand years, since they never ran dry in summer and seldom \
    froze in winter. Most of them closed when steam made it possible to work at any hour, and few still turn.";
const MAX_DIVERGENCE: f64 = 0.02;
/// On a short passage, chance alone moves the perplexity by a per cent.
const MAX_PERPLEXITY_CHANGE: f64 = 0.03;
const MIN_COSINE: f64 = 0.99;
const MAX_LENGTH_CHANGE: f64 = 0.05;

pub(super) async fn speeds(
    options: ModelOptions,
    tokens: usize,
    events: Sink<Event>,
) -> Result<Speeds, Error> {
    let name = options.embedded_name().unwrap_or(MODEL);
    let (device, precision) = engine_placement(options.placement());
    let (folder, described) = fetch(name, options.placement(), &events).await?;
    let measure = move || {
        speed::measure(&Network::load(&folder, device, precision)?, tokens).map_err(LoadError::Unusable)
    };
    let speed::Speeds { prefill, decode_1, decode_8, train } = with_engine(measure).await?;
    Ok(Speeds { model: name.to_owned(), device: described, prefill, decode_1, decode_8, train })
}

pub(super) async fn checks(
    options: ModelOptions,
    sample: Option<String>,
    events: Sink<Event>,
) -> Result<Vec<Check>, Error> {
    let name = options.embedded_name().unwrap_or(MODEL);
    let (device, precision) = engine_placement(options.placement());
    let (folder, described) = fetch(name, options.placement(), &events).await?;
    let compare = move || parity::compare(&folder, device, precision, sample.as_deref().unwrap_or(PASSAGE));
    let Parity { tokens, perplexity, reference_perplexity, divergence, cosine, norm_ratio } =
        with_engine(compare).await?;
    let change = perplexity / reference_perplexity - 1.0;
    let check = |subject: &str, ok, detail| Check { subject: subject.to_owned(), ok, detail };
    Ok(vec![
        check("device", true, format!("{name}, {described}")),
        check(
            "logits",
            divergence < MAX_DIVERGENCE,
            format!("KL divergence from f32: {divergence:.5}, of {MAX_DIVERGENCE} allowed"),
        ),
        check(
            "perplexity",
            change.abs() < MAX_PERPLEXITY_CHANGE,
            format!(
                "{perplexity:.3} against {reference_perplexity:.3} in f32 ({:+.2}%), over {tokens} tokens",
                100.0 * change
            ),
        ),
        check(
            "gradient",
            cosine >= MIN_COSINE && (norm_ratio - 1.0).abs() < MAX_LENGTH_CHANGE,
            format!("cosine with f32's: {cosine:.4}, of {MIN_COSINE} needed; length ratio: {norm_ratio:.3}"),
        ),
    ])
}
