//! Asks a model for a typed reply, validates it, and retries a bounded number of times.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Scope;
use crate::Failure;
use crate::journal::StepState;
use crate::model::{Message, Origin, Reply, Request, Role};
use crate::reply;
use crate::schema::Schema;
use crate::tokens::Context;

const MAX_ATTEMPTS: usize = 3;
/// Retries are sampled, because a greedy retry would repeat the same reply.
const RETRY_TEMPERATURE: f32 = 0.5;
/// A smaller context has no room for a useful prompt.
const MIN_CONTEXT_TOKENS: usize = 384;

/// A request as a role writes it. The runtime adds the seed.
#[derive(Clone, Debug)]
pub struct Draft {
    pub task: &'static str,
    pub messages: Vec<Message>,
    pub schema: Schema,
    pub max_tokens: usize,
    pub temperature: f32,
    pub slots: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Typed<T> {
    pub value: T,
    /// List items that the model wrote and the schema does not allow.
    pub dropped: Vec<Value>,
    /// The [probability of the reply](Reply::probability).
    pub probability: Option<f32>,
}

impl Scope {
    /// Asks for one decision. `write_draft` must fit its draft in the context that it is given, and is
    /// called again with a smaller one if the model's context window proves smaller.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        role: Role,
        write_draft: impl Fn(Context) -> Draft,
    ) -> Result<Typed<T>, Failure> {
        self.try_ask(role, |context| Ok(write_draft(context))).await
    }

    /// Does what [`ask`](Self::ask) does, but `write_draft` may fail if the context is too small for it.
    pub async fn try_ask<T: DeserializeOwned>(
        &self,
        role: Role,
        mut write_draft: impl FnMut(Context) -> Result<Draft, Failure>,
    ) -> Result<Typed<T>, Failure> {
        let mut scope = self.clone();
        let mut context = self.context(role);
        loop {
            match scope.ask_within(role, write_draft(context)?, context).await {
                Err(Failure::Overflow { window }) => context = self.shrink(role, context, window)?,
                outcome => return outcome,
            }
            scope = self.child(format_args!("within{}", context.tokens));
        }
    }

    /// Returns the context to try after this one overflowed, and warns the user.
    pub fn shrink(&self, role: Role, context: Context, window: Option<usize>) -> Result<Context, Failure> {
        let Context { tokens, rates } = context;
        let role = role.name();
        if tokens <= MIN_CONTEXT_TOKENS {
            return Err(Failure::Permanent(format!(
                "the {role}'s model has too small a window, even for {tokens} tokens"
            )));
        }
        let size = window.map(|window| format!(" of {window} tokens")).unwrap_or_default();
        self.warn(format!(
            "prompts were shrunk to fit the {role} model's window{size}; lower the setting `context_tokens`, or raise the server's limit"
        ));
        let tokens = window.filter(|&window| window < tokens).unwrap_or(tokens * 2 / 3);
        Ok(Context { tokens: tokens.max(MIN_CONTEXT_TOKENS), rates })
    }

    /// Does what [`ask`](Self::ask) does, but leaves [`Failure::Overflow`] to the caller.
    pub async fn ask_within<T: DeserializeOwned>(
        &self,
        role: Role,
        draft: Draft,
        Context { tokens: context_tokens, rates }: Context,
    ) -> Result<Typed<T>, Failure> {
        let Draft { task, messages, schema, max_tokens, temperature, slots } = draft;
        let origin = Origin { key: String::new(), slots, rates };
        let mut request =
            Request { task, messages, schema, max_tokens, context_tokens, temperature, seed: 0, origin };
        if request.estimated_prompt_tokens() + max_tokens > context_tokens {
            return Err(Failure::Permanent(format!(
                "the `{task}` prompt does not fit in {context_tokens} tokens; raise the setting `context_tokens`"
            )));
        }
        let mut problem = String::new();
        for attempt in 1..=MAX_ATTEMPTS {
            let scope = Scope { key: format!("{}#{attempt}", self.key), ..self.clone() };
            request.seed = scope.seed();
            request.origin.key = scope.key.clone();
            let reply = scope.call_model(role, &request).await?;
            if reply.schema_refused {
                self.warn(format!(
                    "the {}'s server refused to enforce a schema, so some replies were only checked afterwards",
                    role.name()
                ));
            }
            problem = match parse_typed(&reply, &request.schema) {
                Ok(typed) => return Ok(typed),
                Err(problem) => problem,
            };
            tracing::debug!(step = scope.key, problem, "unusable reply");
            if reply.cut_off {
                let available = context_tokens - request.estimated_prompt_tokens();
                request.max_tokens = available.min(request.max_tokens * 3);
            }
            request.temperature = temperature.max(RETRY_TEMPERATURE);
        }
        let reason =
            format!("step {} (`{task}`) got no usable reply in {MAX_ATTEMPTS} tries: {problem}", self.key);
        Err(self.mark_as(StepState::GaveUp, Failure::Permanent(reason)).await?)
    }

    /// The seed depends only on the run's seed and this key, and fits servers that take an `i32`.
    fn seed(&self) -> u32 {
        let hash =
            blake3::Hasher::new().update(&self.run.seed.to_le_bytes()).update(self.key.as_bytes()).finalize();
        let [a, b, c, d, ..] = *hash.as_bytes();
        u32::from_le_bytes([a, b, c, d]) >> 1
    }
}

fn parse_typed<T: DeserializeOwned>(reply: &Reply, schema: &Schema) -> Result<Typed<T>, String> {
    let conformed = reply::parse(reply, schema)?;
    let value = serde_json::from_value(conformed.value).map_err(|error| error.to_string())?;
    Ok(Typed { value, dropped: conformed.dropped, probability: reply.probability })
}
