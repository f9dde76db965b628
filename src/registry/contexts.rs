//! Fits each role's context to its model, before a run begins: its size to the window, and its token rates to the tokenizer.

use corrobora_agents::profile::Roles;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::scope::Models;
use corrobora_runtime::tokens::TokenRates;
use futures::future::join_all;

use crate::Error;
use crate::settings::Settings;

/// A role whose `context_tokens` is set keeps that size, and its server is not asked.
pub(crate) async fn fit_to_windows(roles: &mut Roles, settings: &Settings, models: &Models) {
    let unset = models.iter().filter(|(role, _)| settings.options_of(**role).context_tokens.is_none());
    let windows =
        unset.map(|(&role, binding)| async move { Some((role, binding.model.context_window().await?)) });
    for (role, window) in join_all(Vec::from_iter(windows)).await.into_iter().flatten() {
        let reasoning = settings.options_of(role).reasoning().min(window / 2);
        roles[role].context.tokens =
            (window - reasoning).min(roles[role].profile.limits().max_default_context);
    }
}

/// A model with no tokenizer here is measured by what its server has charged for earlier prompts in the `journal`.
pub(crate) async fn fit_token_rates(
    roles: &mut Roles,
    models: &Models,
    journal: Option<&Journal>,
) -> Result<(), Error> {
    for (&role, binding) in models {
        let rates = &mut roles[role].context.rates;
        if let Some(measured) = TokenRates::from_tokenizer(|text| binding.model.count_tokens(text)) {
            *rates = measured;
        } else if let Some(journal) = journal {
            *rates = TokenRates::from_usage(
                &journal.recent_prompts(binding.model.name()).await.map_err(Error::journal)?,
            );
        }
    }
    Ok(())
}
