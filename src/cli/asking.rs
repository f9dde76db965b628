//! A client's question. Sources, models and budgets are the operator's alone to name.

use corrobora::{Builder, Corrobora};
use serde::Deserialize;

use super::http::Refusal;

pub const MOST_ROUNDS: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asking {
    pub question: String,
    k: Option<usize>,
    rounds: Option<usize>,
    report: Option<bool>,
    follows: Option<String>,
}

impl Asking {
    /// The handle to ask it of.
    pub async fn settings(&self, corrobora: &Corrobora, max_k: usize) -> Result<Corrobora, Refusal> {
        if self.k.is_some_and(|k| !(1..=max_k).contains(&k)) {
            return Err(Refusal::bad(format!("give `k` from 1 to {max_k}")));
        } else if self.rounds.is_some_and(|rounds| rounds > MOST_ROUNDS) {
            return Err(Refusal::bad(format!("give `rounds` from 0 to {MOST_ROUNDS}")));
        }
        let settings = corrobora.with(|settings| {
            let settings = self.k.into_iter().fold(settings, Builder::k);
            let settings = self.rounds.into_iter().fold(settings, Builder::rounds);
            self.report.into_iter().fold(settings, Builder::report)
        })?;
        match &self.follows {
            None => Ok(settings),
            // `last` could be another client's.
            Some(id)
                if corrobora.run(id).await?.run_id == *id && corrobora.is_over_own_sources(id).await? =>
            {
                Ok(settings.following(id).await?)
            }
            Some(_) => Err(Refusal::bad("give `follows` the whole id of a run over this server's sources")),
        }
    }
}
