//! A question from an HTTP or MCP client. Only the operator may choose sources, models and budgets.

use corrobora::{Builder, Corrobora};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;

use super::flags::set;
use super::http::ApiError;

const MAX_ROUNDS: usize = 10;

// Clients read the fields' comments, as descriptions in the JSON Schema.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = RecursiveTransform(remove_null_type))]
pub struct AskRequest {
    /// One question, with the names and dates that it needs.
    pub question: String,
    /// The number of Searchers. More find more, and cost more.
    #[schemars(range(min = 1))]
    k: Option<usize>,
    /// The maximum number of verification rounds.
    #[schemars(range(max = MAX_ROUNDS))]
    rounds: Option<usize>,
    /// Whether to write a long answer in sections.
    report: Option<bool>,
    /// The run_id of an earlier answer, whose evidence this question starts from.
    follows: Option<String>,
}

impl AskRequest {
    /// Validates the request, and returns a handle with its settings on top of the server's.
    pub async fn configure(&self, server: &Corrobora, max_k: usize) -> Result<Corrobora, ApiError> {
        if self.k.is_some_and(|k| !(1..=max_k).contains(&k)) {
            return Err(ApiError::bad_request(format!("give `k` from 1 to {max_k}")));
        }
        if self.rounds.is_some_and(|rounds| rounds > MAX_ROUNDS) {
            return Err(ApiError::bad_request(format!("give `rounds` from 0 to {MAX_ROUNDS}")));
        }
        let handle = server.with(|mut builder| {
            builder = set(builder, self.k, Builder::k);
            builder = set(builder, self.rounds, Builder::rounds);
            set(builder, self.report, Builder::report)
        })?;
        let Some(id) = &self.follows else { return Ok(handle) };
        // The whole id is required, since `last` or a prefix could name another client's run.
        if server.run(id).await?.run_id != *id || !server.is_over_own_sources(id).await? {
            let message = "give `follows` the whole id of a run over this server's sources";
            return Err(ApiError::bad_request(message));
        }
        Ok(handle.following(id).await?)
    }
}

/// Turns `"type": [T, "null"]` into `"type": T`, which more tool-calling clients accept.
fn remove_null_type(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
}

/// Returns a self-contained JSON Schema of `T`.
pub fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = schema_settings();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.into()
}

pub fn schema_settings() -> SchemaSettings {
    // Integer formats such as `uint` are not standard, and strict validators reject them.
    let remove_format = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format")));
    SchemaSettings::draft2020_12().with_transform(remove_format)
}
