//! The form in which a reply's schema goes to a server, from the strictest to none at all.

use serde_json::Value;

use crate::schema::{Schema, SchemaLimits};

/// llama.cpp refuses grammars with 2,000 repetitions, and Gemini refuses lists of about 1,000 items in all.
const COMMON_LIMITS: SchemaLimits =
    SchemaLimits { text_length: Some(1000), list_length: Some(100), ..SchemaLimits::UNLIMITED };
/// OpenAI allows this many options in one schema.
const MAX_TOTAL_OPTIONS: usize = 1000;
/// OpenAI allows this many characters in a long choice.
const MAX_TOTAL_OPTION_BYTES: usize = 15_000;
/// Anthropic compiles each new schema, and refuses large ones at a size that it does not publish.
const MAX_ANTHROPIC_OPTIONS: usize = 100;
/// Choices of up to this size are grades and the like. Longer ones are ids, which the prompt shows too.
const SHORT_CHOICE_OPTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SchemaSupport {
    Full,
    WithoutBounds,
    WithoutLongChoices,
    /// The server only ensures that the reply is JSON, and the schema goes in the prompt.
    AnyJson,
    None,
}

impl SchemaSupport {
    pub(super) const ALL: [Self; 5] =
        [Self::Full, Self::WithoutBounds, Self::WithoutLongChoices, Self::AnyJson, Self::None];

    pub(super) fn is_enforced(self) -> bool {
        self < Self::AnyJson
    }
}

/// The known limits of a server's constrained decoding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SchemaDialect {
    Common,
    /// xgrammar, which vLLM and SGLang use, allows no escapes in a text whose length is bounded.
    WithoutTextBounds,
    Anthropic,
}

/// Returns the JSON Schema for the server to enforce or, at the last two levels, for the prompt.
pub(super) fn render(schema: &Schema, dialect: SchemaDialect, support: SchemaSupport) -> Value {
    let common = SchemaLimits { options: largest_choice_that_fits(schema), ..COMMON_LIMITS };
    let limits = match dialect {
        SchemaDialect::Common => common,
        SchemaDialect::WithoutTextBounds => SchemaLimits { text_length: None, ..common },
        SchemaDialect::Anthropic => {
            SchemaLimits { options: common.options.min(MAX_ANTHROPIC_OPTIONS), ..common.without_bounds() }
        }
    };
    schema.to_json_within(match support {
        SchemaSupport::Full => limits,
        SchemaSupport::WithoutLongChoices => {
            SchemaLimits { options: limits.options.min(SHORT_CHOICE_OPTIONS), ..limits.without_bounds() }
        }
        SchemaSupport::WithoutBounds | SchemaSupport::AnyJson | SchemaSupport::None => {
            limits.without_bounds()
        }
    })
}

/// Gives up the longest choices first.
fn largest_choice_that_fits(schema: &Schema) -> usize {
    let mut choices = schema.choices();
    choices.sort_by_key(|options| options.len());
    let mut total_options = 0;
    let mut total_bytes = 0;
    for options in choices {
        total_options += options.len();
        total_bytes += options.iter().map(String::len).sum::<usize>();
        if total_options > MAX_TOTAL_OPTIONS || total_bytes > MAX_TOTAL_OPTION_BYTES {
            return options.len() - 1;
        }
    }
    usize::MAX
}
