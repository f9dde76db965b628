//! From settings to everything that a run needs: its config, sources, models and queue, and its request to the swarm.

use std::sync::Arc;
use std::time::SystemTime;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::swarm::{RunRequest, RunResources};
use corrobora_runtime::events::Sink;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Models;
use tokio_util::sync::CancellationToken;

use super::parent::drop_stale_quotes;
use crate::handle::Inner;
use crate::registry::contexts;
use crate::registry::queues::TaskKind;
use crate::settings::Settings;
use crate::stored::run::RunConfig;
use crate::{Error, Event};

impl Inner {
    /// The research config for a new question, once both have been checked.
    pub fn research_config_for(&self, question: &str) -> Result<ResearchConfig, Error> {
        let earlier = self.parent.as_ref().map(|parent| parent.run.clone());
        let research = ResearchConfig { earlier, ..self.settings.research_config()? };
        // The window is not known yet, so only what no window could hold is refused here.
        let mut widest = research.clone();
        for role in
            Role::ALL.into_iter().filter(|&role| self.settings.options_of(role).context_tokens.is_none())
        {
            widest.roles[role].context.tokens = widest.roles[role].profile.limits().max_default_context;
        }
        widest.check(question).map_err(Error::input)?;
        let filter = self.settings.sources.filter()?;
        if let Some(parent) = &self.parent {
            parent.check(&filter)?;
        }
        Ok(research)
    }

    /// The quick checks come first, so that a mistyped setting is reported before any download.
    ///
    /// A run that has not begun has no sources yet. It now gets them, with today's date and contexts that fit its models.
    pub async fn prepare(
        &self,
        settings: &Settings,
        research: ResearchConfig,
        events: &Sink<Event>,
    ) -> Result<(RunConfig, RunResources), Error> {
        let settings = settings.pinned();
        settings.budget()?;
        self.queues.connect(&settings.nats).await?;
        let (sources, mut warnings) = self.sources.open(&settings.sources, events).await?;
        let has_begun = !research.sources.is_empty();
        let mut research = ResearchConfig { sources: sources.source_infos(), ..research };
        if let Some(parent) = &mut research.earlier {
            let has_only_corpus = settings.sources.searched()?.is_empty();
            warnings.extend(drop_stale_quotes(parent, &sources, has_only_corpus).await?);
        }
        let mut roles = Role::RESEARCH.to_vec();
        roles.extend(research.check_citations.then_some(Role::Judge));
        let models = self.models.bindings(&settings, &roles, events).await?;
        if !has_begun {
            self.fit_to_models(&mut research, &settings, &models).await?;
            research.today = Some(humantime::format_rfc3339(SystemTime::now()).to_string()[..10].to_owned());
        }
        let sources = Arc::new(sources);
        let queue = self.queues.get(TaskKind::Searchers, &settings, &self.models, &sources, events).await?;
        Ok((RunConfig::new(settings, research, warnings), RunResources { models, sources, queue }))
    }

    pub async fn fit_to_models(
        &self,
        research: &mut ResearchConfig,
        settings: &Settings,
        models: &Models,
    ) -> Result<(), Error> {
        contexts::fit_to_windows(&mut research.roles, settings, models).await;
        contexts::fit_token_rates(&mut research.roles, models, Some(&self.journal)).await
    }

    /// A request that replays the run: it has no resources, reports no events and is never stopped. Callers override those.
    pub fn run_request(&self, run_id: &str, question: &str, config: &RunConfig) -> Result<RunRequest, Error> {
        Ok(RunRequest {
            journal: self.journal.clone(),
            run_id: run_id.to_owned(),
            question: question.to_owned(),
            budget: config.settings.budget()?,
            time_limit: config.settings.budget.max_time.map(|limit| limit.0),
            method: config.research.clone(),
            warnings: config.warnings(),
            reuse_from: Vec::new(),
            resources: None,
            events: Sink::discard(),
            stop: CancellationToken::new(),
        })
    }
}
