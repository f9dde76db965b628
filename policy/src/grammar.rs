//! Constrained decoding: a grammar holds a reply to its JSON Schema while it is sampled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use corrobora_runtime::lock;
use corrobora_runtime::schema::Schema;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{InferenceCapabilities, TokEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::json;

use crate::TokenMask;
use crate::vocabulary::Vocabulary;

const MAX_CACHED: usize = 128;

pub(crate) struct GrammarCompiler {
    factory: ParserFactory,
    /// The key is the schema's JSON. Clones of a matcher share the automaton that they build as they go.
    compiled: Mutex<HashMap<String, Matcher>>,
}

pub(crate) struct Grammar {
    matcher: Matcher,
    /// Most tokens of a string have the same mask, and can share one copy of it.
    last_mask: Option<TokenMask>,
}

impl GrammarCompiler {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Result<Self, String> {
        let environment: TokEnv = vocabulary;
        let slices = llguidance::earley::SlicedBiasComputer::json_slices();
        let mut factory =
            ParserFactory::new(&environment, InferenceCapabilities::default(), &slices).map_err(describe)?;
        factory.quiet();
        Ok(Self { factory, compiled: Mutex::default() })
    }

    pub fn compile(&self, schema: &Schema) -> Result<Grammar, String> {
        let mut json = schema.to_json();
        let key = json.to_string();
        if let Some(known) = lock(&self.compiled).get(&key) {
            return Ok(Grammar { matcher: known.clone(), last_mask: None });
        }
        // The layout is that of the few-shot examples, so that punctuation is forced and costs no step.
        json["x-guidance"] =
            json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
        let parser = self.factory.create_parser(TopLevelGrammar::from_json_schema(json)).map_err(describe)?;
        let matcher = Matcher::new(Ok(parser));
        let mut compiled = lock(&self.compiled);
        if compiled.len() == MAX_CACHED {
            compiled.clear();
        }
        compiled.insert(key, matcher.clone());
        Ok(Grammar { matcher, last_mask: None })
    }
}

impl Grammar {
    /// Returns the mask of the tokens that can come next.
    pub fn allowed(&mut self) -> Result<TokenMask, String> {
        let allowed = self.matcher.compute_mask_or_eos().map_err(describe)?;
        self.last_mask.take_if(|last| *last.0 != *allowed.as_slice());
        Ok(self.last_mask.get_or_insert_with(|| TokenMask(allowed.as_slice().into())).clone())
    }

    pub fn accept(&mut self, token: u32) -> Result<(), String> {
        self.matcher.consume_token(token).map_err(describe)
    }

    /// Accepts and returns the tokens that must come next. They need no sampling.
    pub fn take_forced(&mut self) -> Vec<u32> {
        if self.is_complete() { Vec::new() } else { self.matcher.consume_ff_tokens() }
    }

    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped()
    }
}

fn describe(error: impl ToString) -> String {
    format!("the reply's schema cannot be enforced: {}", error.to_string().lines().next().unwrap_or_default())
}
