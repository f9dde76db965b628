//! Measures the embedded model on its device: its speed, and its error against f32.
//!
//! These items are `pub` only so that the `doctor` command can use them, and are no part of the library's interface.

use serde::Serialize;

#[cfg(feature = "local")]
use super::engine::{checks, speeds};
use crate::{Check, Corrobora, Work};

/// Tokens a second, each the best of several tries.
#[derive(Serialize)]
#[doc(hidden)]
pub struct Speeds {
    pub model: String,
    pub device: String,
    pub prefill: f64,
    /// Decoding with a batch of one.
    pub decode_1: f64,
    /// Decoding with a batch of eight.
    pub decode_8: f64,
    /// A rank-16 adapter's gradient over one prompt, whose last quarter is scored.
    pub train: f64,
}

#[doc(hidden)]
impl Corrobora {
    /// Measures the speeds on prompts of this many tokens.
    pub fn measure_speed(&self, tokens: usize) -> Work<Speeds> {
        let options = self.0.settings.every_role.clone();
        self.0.tasks.spawn(move |events, _| speeds(options, tokens, events))
    }

    /// Compares the device's logits, perplexity and gradient with those of f32 on the CPU, on the start of `sample`.
    pub fn check_device(&self, sample: Option<String>) -> Work<Vec<Check>> {
        let options = self.0.settings.every_role.clone();
        self.0.tasks.spawn(move |events, _| checks(options, sample, events))
    }
}

#[cfg(not(feature = "local"))]
async fn unavailable<T>(_: crate::ModelOptions, _: impl Sized, _: impl Sized) -> Result<T, crate::Error> {
    Err(crate::Error::no_embedded_model())
}
#[cfg(not(feature = "local"))]
use {unavailable as checks, unavailable as speeds};
