//! The defaults and prompts that an experiment or a training began with.
//!
//! Both are resumed by giving the same command again. Whatever that command does not set is taken from here, and not from the
//! running release.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::prompts::Prompts;
use corrobora_runtime::model::Role;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::StoredSettings;
use crate::Error;
use crate::settings::Settings;

/// The prompts that format 1 kept one digest of.
const FORMAT_1_PROMPTS: [&str; 10] =
    ["act", "answer", "compose", "label", "observe", "outline", "plan", "read", "section", "verify"];

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub defaults: Settings,
    /// New work has none yet.
    prompts: Option<Prompts>,
    /// The defaults of a recipe's keys, once a training has stored them.
    pub recipe: Value,
    is_format_1: bool,
    /// Whether it began before token rates were fitted to models, and so goes on without.
    pub has_base_token_count: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    defaults: StoredSettings,
    prompts: Prompts,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    recipe: Value,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    base_token_count: bool,
}

impl Snapshot {
    /// `stored` is what the output folder holds: `None` for new work, and `Some(None)` for work in format 1.
    pub fn of(stored: Option<Option<Value>>, settings: &Settings) -> Result<Self, Error> {
        match stored {
            None => Ok(Self {
                defaults: settings.defaults(),
                prompts: None,
                recipe: Value::Null,
                is_format_1: false,
                has_base_token_count: false,
            }),
            Some(None) => Ok(Self::of_format_1().clone()),
            Some(Some(json)) => serde_json::from_value(json).and_then(Self::load).map_err(|error| {
                Error::input(format!("cannot read the settings that are stored in --out: {error}"))
            }),
        }
    }

    /// Format 1 stored no snapshot, so this has the defaults and prompts of the release that wrote it.
    pub(super) fn of_format_1() -> &'static Self {
        static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
            let snapshot = serde_json::from_str(include_str!("format1.json")).and_then(Snapshot::load);
            Snapshot {
                is_format_1: true,
                has_base_token_count: true,
                ..snapshot.expect("the migration data is well formed")
            }
        });
        &SNAPSHOT
    }

    fn load(Record { defaults, prompts, recipe, base_token_count }: Record) -> serde_json::Result<Self> {
        Ok(Self {
            defaults: StoredSettings::load(defaults)?,
            prompts: Some(prompts),
            recipe,
            is_format_1: false,
            has_base_token_count: base_token_count,
        })
    }

    /// Takes the Judge's profile and prompts from these settings, for work that has had no Judge yet.
    pub fn renew_judge(&mut self, settings: &Settings) {
        self.defaults.judge.profile = Some(settings.profile_of(Role::Judge));
        if let Some(prompts) = &mut self.prompts {
            prompts.copy_role(Role::Judge, &Prompts::built_in(&settings.roles()));
        }
    }

    /// `settings` must be pinned to this snapshot's defaults.
    pub fn research_config(&self, settings: &Settings) -> Result<ResearchConfig, Error> {
        let mut research = settings.research_config_with(self.prompts.clone())?;
        for role in Role::ALL.into_iter().filter(|_| self.has_base_token_count) {
            research.roles[role].context.rates = Default::default();
        }
        Ok(research)
    }

    /// What to store for work that uses these `prompts`.
    pub fn to_json(&self, prompts: &Prompts) -> Result<Value, Error> {
        let defaults = StoredSettings::of(&self.defaults).map_err(Error::failed)?;
        Ok(json!(Record {
            defaults,
            prompts: prompts.clone(),
            recipe: self.recipe.clone(),
            base_token_count: self.has_base_token_count
        }))
    }

    /// Digests of the prompts that these roles use, under the names by which a change to one is refused.
    pub fn prompt_terms(
        &self,
        prompts: &Prompts,
        roles: &[Role],
        digest: fn(Value) -> String,
    ) -> BTreeMap<String, Value> {
        let mut used = prompts.used_by(roles);
        let term =
            |(name, prompt): (&&str, &Value)| (format!("prompt.{name}"), digest(prompt.clone()).into());
        let mut terms = BTreeMap::from_iter(used.iter().map(term));
        if self.is_format_1 {
            used.retain(|name, _| FORMAT_1_PROMPTS.contains(name));
            terms.insert("prompts".into(), digest(json!(used)).into());
        }
        terms
    }
}
