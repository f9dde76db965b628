//! The settings of how a question is researched, and of what a run may spend.

use std::path::PathBuf;

use corrobora_agents::config::{Approach, ResearchConfig};

use super::durations::{Age, HumanDuration};
use super::group::setting_group;

/// Passes the table of research settings to the macro `$receiver`.
///
/// Each row names the field of [`ResearchConfig`] that it sets. It also becomes a method of the builder, with the row's comment.
/// That method's argument has the type after `as`, if the row has one.
macro_rules! with_research_settings {
    ($receiver:ident) => {
        $receiver! {
            /// Who researches and writes the answer: by default, a Navigator with its swarm.
            method => approach: Approach = (Harmless, MayChange);
            /// How many Searchers start in the first round.
            k => k: usize = (Harmless, MayChange);
            /// The most rounds of verification. Zero skips it.
            rounds => rounds: usize = (Harmless, MustMatch);
            /// Each step's sampling seed is derived from this and the step's key.
            seed => seed: u64 = (Harmless, MayChange);
            /// What the research and the answer should heed: an audience, a scope, or what to prefer or leave out.
            instructions => instructions: String as impl Into<String> = (Harmless, MustMatch);
            /// The language to answer in, such as `German`. By default, the question's.
            language => language: String as impl Into<String> = (Harmless, MustMatch);
            /// Whether a report with sections follows the short answer.
            report => report: bool = (Harmless, MustMatch);
            /// Whether the Judge tests each sentence of the answer against its quotes, and marks those that fail.
            check_citations => check_citations: bool = (Harmless, MayChange);
            /// The most searches and visits that one Searcher makes.
            tool_calls_per_searcher => tool_calls_per_searcher: usize = (Harmless, MustMatch);
            /// How many results each search asks for.
            results_per_search => results_per_search: usize = (Harmless, MustMatch);
            /// Whether Searchers also read the documents of a corpus whose titles their queries and quotes mention.
            follow_names => follow_names: bool = (Harmless, MustMatch);
        }
    };
}
pub(crate) use with_research_settings;

macro_rules! declare_research_settings {
    ($($(#[$doc:meta])* $name:ident => $field:ident: $type:ty $(as $argument:ty)? = ($trust:ident, $on_resume:ident);)+) => {
        setting_group! {
            pub(crate) struct ResearchSettings { $($name: $type = ($trust, $on_resume);)+ }
        }

        impl ResearchSettings {
            pub fn of(config: ResearchConfig) -> Self {
                // The pattern is exhaustive, so a new field does not compile until it has a row or is listed here.
                let ResearchConfig { $($field,)+ roles: _, today: _, view: _, without_readers: _, prompts: _, sources: _, earlier: _ } = config;
                Self { $($name: Some($field)),+ }
            }

            pub fn apply_to(&self, mut config: ResearchConfig) -> ResearchConfig {
                $(config.$field = self.$name.clone().unwrap_or(config.$field);)+
                config
            }
        }
    };
}
with_research_settings!(declare_research_settings);

setting_group! {
    pub(crate) struct BudgetSettings {
        max_tokens: u64 = (Harmless, MustMatch);
        max_cost: f64 = (Harmless, MustMatch);
        max_tool_calls: u64 = (Harmless, MustMatch);
        max_time: HumanDuration = (Harmless, MustMatch);
    }
}

setting_group! {
    pub(crate) struct FileSettings {
        /// An experiment compares the prompts themselves.
        prompts: PathBuf = (NeedsTrust, MayChange);
        keep_runs: Age = (NeedsTrust, MayChange);
    }
}
