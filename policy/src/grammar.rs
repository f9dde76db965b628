//! Holds a reply to its JSON Schema while it is decoded.

use std::sync::Arc;

use corrobora_runtime::schema::Schema;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{InferenceCapabilities, TokEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::json;

use crate::vocabulary::Vocabulary;

pub(crate) struct Grammars(ParserFactory);

pub(crate) struct Grammar(Matcher);

impl Grammars {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Result<Self, String> {
        let environment: TokEnv = vocabulary;
        let slices = llguidance::earley::SlicedBiasComputer::json_slices();
        let mut factory =
            ParserFactory::new(&environment, InferenceCapabilities::default(), &slices).map_err(describe)?;
        factory.quiet();
        Ok(Self(factory))
    }

    pub fn compile(&self, schema: &Schema) -> Result<Grammar, String> {
        let mut json = schema.to_json();
        // One fixed layout, that of the prompts' examples, so that punctuation is forced and free.
        json["x-guidance"] =
            json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
        let parser = self.0.create_parser(TopLevelGrammar::from_json_schema(json)).map_err(describe)?;
        Ok(Grammar(Matcher::new(Ok(parser))))
    }
}

impl Grammar {
    /// Rules out every token that cannot come next.
    pub fn restrict(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let allowed = self.0.compute_mask_or_eos().map_err(describe)?;
        for (id, logit) in logits.iter_mut().enumerate() {
            if !allowed.is_allowed(id as u32) {
                *logit = f32::NEG_INFINITY;
            }
        }
        Ok(())
    }

    pub fn accept(&mut self, token: u32) -> Result<(), String> {
        self.0.consume_token(token).map_err(describe)
    }

    /// Accepts and gives the tokens that must come next. They need no sampling.
    pub fn take_forced(&mut self) -> Vec<u32> {
        if self.is_complete() { Vec::new() } else { self.0.consume_ff_tokens() }
    }

    pub fn is_complete(&self) -> bool {
        self.0.is_stopped()
    }
}

fn describe(error: impl ToString) -> String {
    format!("the reply's schema cannot be enforced: {}", error.to_string().lines().next().unwrap_or_default())
}
