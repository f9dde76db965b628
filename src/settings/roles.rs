//! What the settings give each role and each run: a model's options, the research config and the budget.

use std::path::Path;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::prompts::{Prompts, TRAINED_WITH};
use corrobora_runtime::budget::{Cost, NANOS_PER_UNIT};
use corrobora_runtime::model::Role;

use super::layer::Settings;
use super::models::ModelOptions;
use crate::Error;

impl Settings {
    /// A role's own options over the shared ones. It inherits nothing that belongs to another server or another model.
    pub fn options_of(&self, role: Role) -> ModelOptions {
        let own = match role {
            Role::Navigator => &self.navigator,
            Role::Searcher => &self.searcher,
            Role::Reader => &self.reader,
            Role::Judge | Role::Evolver => &self.judge,
        };
        let mut shared = self.every_role.clone();
        // An adapter is tuned for the roles that research.
        shared.adapter.take_if(|_| !Role::RESEARCH.contains(&role));
        if own.base_url.is_some() && own.server() != shared.server() {
            let ModelOptions { profile, context_tokens, device, precision, kv_cache_mb, .. } = shared;
            shared = ModelOptions {
                profile,
                context_tokens,
                device,
                precision,
                kv_cache_mb,
                ..ModelOptions::default()
            };
        } else if own.model.is_some() && own.model != shared.model {
            shared = ModelOptions {
                input_price: None,
                output_price: None,
                reasoning_tokens: None,
                reasoning_effort: None,
                adapter: None,
                ..shared
            };
        }
        own.clone().over(&shared)
    }

    pub fn own_options(&mut self, role: Role) -> &mut ModelOptions {
        match role {
            Role::Navigator => &mut self.navigator,
            Role::Searcher => &mut self.searcher,
            Role::Reader => &mut self.reader,
            Role::Judge | Role::Evolver => &mut self.judge,
        }
    }

    pub fn research_config(&self) -> Result<ResearchConfig, Error> {
        self.research_config_with(None)
    }

    /// `stored` prompts replace the built-in ones. The prompts of a trained model or adapter replace those for its role, and the
    /// user's own replace both.
    pub fn research_config_with(&self, stored: Option<Prompts>) -> Result<ResearchConfig, Error> {
        let defaults = ResearchConfig::for_roles(self.roles());
        let mut prompts = stored.unwrap_or(defaults.prompts);
        for role in Role::RESEARCH {
            let options = self.options_of(role);
            for weights in
                [options.embedded_name().map(Path::new), options.adapter_folder()].into_iter().flatten()
            {
                let folder = weights.join(TRAINED_WITH);
                if folder.is_dir() {
                    prompts = prompts.overridden_by(&folder, Some(role)).map_err(Error::input)?;
                }
            }
        }
        if let Some(folder) = &self.files.prompts {
            prompts = prompts.overridden_by(folder, None).map_err(Error::input)?;
        }
        Ok(self.research.apply_to(ResearchConfig { prompts, ..defaults }))
    }

    pub fn budget(&self) -> Result<Cost, Error> {
        let mut nanos = u64::MAX;
        if let Some(cost) = self.budget.max_cost {
            if !cost.is_finite() || cost < 0.0 {
                return Err(Error::input("--max-cost must be an amount of money, such as 0.50"));
            }
            self.check_prices()?;
            nanos = (cost * NANOS_PER_UNIT) as u64;
        }
        let tokens = self.budget.max_tokens.unwrap_or(u64::MAX);
        Ok(Cost { tokens, nanos, tool_calls: self.budget.max_tool_calls.unwrap_or(u64::MAX) })
    }

    fn check_prices(&self) -> Result<(), Error> {
        let judge = (self.research.check_citations == Some(true)).then_some(Role::Judge);
        for role in Role::RESEARCH.into_iter().chain(judge) {
            let options = self.options_of(role);
            if options.endpoint_name().is_some() && options.input_price.and(options.output_price).is_none() {
                let role = role.name();
                return Err(Error::input(format!(
                    "--max-cost needs prices; set input_price and output_price for the {role}'s model in corrobora.toml, or in --config FILE"
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(feature = "local")]
    #[test]
    fn an_adapter_brings_its_model_and_goes_to_no_other() {
        let pinned = |settings: &str| toml::from_str::<Settings>(settings).unwrap().pinned();
        let settings =
            pinned("adapter = 'policy/testdata/adapter'\n[reader]\nmodel = 'b'\n[searcher]\nadapter = ''");
        let [navigator, searcher, reader] = Role::RESEARCH.map(|role| settings.options_of(role));
        assert!(navigator.name().ends_with("llama") && navigator.adapter_folder().unwrap().is_absolute());
        assert_eq!((searcher.name(), searcher.adapter_folder()), (navigator.name(), None));
        assert_eq!((reader.name(), reader.adapter_folder()), ("b", None));
        let named = pinned("model = 'a'\n[navigator]\nadapter = 'policy/testdata/adapter'");
        assert_eq!(named.options_of(Role::Navigator).name(), "a");
    }

    #[test]
    fn roles_on_one_server_share_its_strictest_limit_but_not_their_prices() {
        let settings = "model = 'a'\nbase_url = 'http://a.example'\ninput_price = 3\nconcurrency = 9\n\
                        [reader]\nmodel = 'b'\nconcurrency = 2";
        let settings: Settings = toml::from_str(settings).unwrap();
        assert_eq!(settings.limits_of(Role::Navigator).concurrency, 2);
        let input_price = |role| settings.options_of(role).price().input;
        assert_eq!((input_price(Role::Navigator), input_price(Role::Reader)), (3.0, 0.0));
    }
}
