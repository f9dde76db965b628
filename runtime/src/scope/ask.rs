//! Typed replies: ask, repair, validate, and try again a bounded number of times.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Scope;
use crate::Failure;
use crate::journal::StepState;
use crate::model::{Message, Origin, Request, Role};
use crate::reply;
use crate::schema::Schema;

const ATTEMPTS: usize = 3;
/// A greedy retry would only repeat itself.
const RETRY_TEMPERATURE: f32 = 0.5;
/// Below this no prompt has room for anything worth reading.
const SMALLEST_CONTEXT: usize = 384;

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
    /// The [reply's](crate::model::Reply::probability).
    pub probability: Option<f32>,
}

impl Scope {
    /// Asks for one decision. `write` must fit its draft in the number of tokens it is given, and
    /// is called again with fewer if the model's window proves smaller.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        role: Role,
        write: impl Fn(usize) -> Draft,
    ) -> Result<Typed<T>, Failure> {
        self.try_ask(role, |context| Ok(write(context))).await
    }

    /// Like [`ask`](Self::ask), for a draft that is of no use below some size.
    pub async fn try_ask<T: DeserializeOwned>(
        &self,
        role: Role,
        mut write: impl FnMut(usize) -> Result<Draft, Failure>,
    ) -> Result<Typed<T>, Failure> {
        let (mut place, mut context) = (self.clone(), self.context_tokens());
        loop {
            match place.ask_within(role, write(context)?, context).await {
                Err(Failure::Overflow { window }) => context = self.shrink(role, context, window)?,
                outcome => return outcome,
            }
            place = self.child(format_args!("within{context}"));
        }
    }

    /// The context to try after one of `context` tokens overflowed. The user is told.
    pub fn shrink(&self, role: Role, context: usize, window: Option<usize>) -> Result<usize, Failure> {
        let role = role.name();
        if context <= SMALLEST_CONTEXT {
            return Err(Failure::Permanent(format!(
                "the {role}'s model has too small a window, even for {context} tokens"
            )));
        }
        let size = window.map(|window| format!(" of {window} tokens")).unwrap_or_default();
        self.warn(format!(
            "prompts were shrunk to fit the {role} model's window{size}; lower --context-tokens, or raise the server's limit"
        ));
        Ok(window.filter(|&window| window < context).unwrap_or(context * 2 / 3).max(SMALLEST_CONTEXT))
    }

    /// Like [`ask`](Self::ask), for a caller that handles [`Failure::Overflow`] itself.
    pub async fn ask_within<T: DeserializeOwned>(
        &self,
        role: Role,
        draft: Draft,
        context_tokens: usize,
    ) -> Result<Typed<T>, Failure> {
        let Draft { task, messages, schema, max_tokens, temperature, slots } = draft;
        let origin = Origin { key: String::new(), slots };
        let mut request =
            Request { task, messages, schema, max_tokens, context_tokens, temperature, seed: 0, origin };
        if request.estimated_prompt_tokens() + max_tokens > context_tokens {
            return Err(Failure::Permanent(format!(
                "the `{task}` prompt does not fit in {context_tokens} tokens; raise --context-tokens"
            )));
        }
        let mut problem = String::new();
        for attempt in 1..=ATTEMPTS {
            let place = Scope { key: format!("{}#{attempt}", self.key), ..self.clone() };
            (request.seed, request.origin.key) = (place.seed(), place.key.clone());
            let reply = place.call_model(role, &request).await?;
            problem = match reply::parse(&reply, &request.schema) {
                Ok(conformed) => match serde_json::from_value(conformed.value) {
                    Ok(value) => {
                        return Ok(Typed {
                            value,
                            dropped: conformed.dropped,
                            probability: reply.probability,
                        });
                    }
                    Err(error) => error.to_string(),
                },
                Err(problem) => problem,
            };
            tracing::debug!(step = place.key, problem, "unusable reply");
            if reply.cut_off {
                let room = context_tokens - request.estimated_prompt_tokens();
                request.max_tokens = room.min(request.max_tokens * 3);
            }
            request.temperature = temperature.max(RETRY_TEMPERATURE);
        }
        let reason =
            format!("step {} (`{task}`) got no usable reply in {ATTEMPTS} tries: {problem}", self.key);
        Err(self.mark_as(StepState::GaveUp, Failure::Permanent(reason)).await?)
    }

    /// From the run's seed and this key alone, and small enough for servers that take an `i32`.
    fn seed(&self) -> u32 {
        let hash =
            blake3::Hasher::new().update(&self.run.seed.to_le_bytes()).update(self.key.as_bytes()).finalize();
        let [a, b, c, d, ..] = *hash.as_bytes();
        u32::from_le_bytes([a, b, c, d]) >> 1
    }
}
