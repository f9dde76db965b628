//! Trials of the embedded model on its device: how fast it is, and how true.

#[cfg(feature = "local")]
mod local;

use serde::Serialize;

use crate::{Check, Corrobora, Work};

/// Tokens a second, each the best of several tries.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Speeds {
    /// Its name or folder.
    pub model: String,
    /// The precision and the device, in words.
    pub device: String,
    /// Reading one prompt.
    pub prefill: f64,
    /// Writing the next token after one prompt.
    pub decode_1: f64,
    /// Writing the next token after each of eight.
    pub decode_8: f64,
    /// A rank-16 adapter's gradient over one prompt, whose last quarter is scored.
    pub train: f64,
}

impl Corrobora {
    /// Measures the embedded model on prompts of so many tokens. If no embedded model is named, it
    /// is SmolLM2-135M-Instruct.
    pub fn measure_speed(&self, tokens: usize) -> Work<Speeds> {
        let options = self.0.settings.every_role.clone();
        self.0.crew.spawn(move |events, _| local::speeds(options, tokens, events))
    }

    /// Compares the device's logits, perplexity and gradient with those of f32 on the CPU, on the
    /// start of `sample` or on a built-in passage. The model is as in [`measure_speed`](Self::measure_speed).
    pub fn check_device(&self, sample: Option<String>) -> Work<Vec<Check>> {
        let options = self.0.settings.every_role.clone();
        self.0.crew.spawn(move |events, _| local::checks(options, sample, events))
    }
}

#[cfg(not(feature = "local"))]
mod local {
    use corrobora_runtime::events::Sink;

    use crate::equipment::no_embedded_model;
    use crate::{Check, Error, Event, ModelOptions, Speeds};

    pub async fn speeds(_: ModelOptions, _: usize, _: Sink<Event>) -> Result<Speeds, Error> {
        Err(no_embedded_model())
    }

    pub async fn checks(_: ModelOptions, _: Option<String>, _: Sink<Event>) -> Result<Vec<Check>, Error> {
        Err(no_embedded_model())
    }
}
