//! The part of an experiment that can be checked and worked out before a model is loaded.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::sharing;
use corrobora_eval::datasets::questions::{self, Question, RequiredFields};
use corrobora_eval::experiment::folder::{self, Entry, Folder, Key, SettingValues, Setup};
use corrobora_eval::experiment::trial::Trial;
use corrobora_eval::experiment::{self, Estimate, Variant};
use corrobora_runtime::model::Role;
use serde_json::json;

use super::spec::Experiment;
use crate::handle::Inner;
use crate::settings::Settings;
use crate::settings::group::OnResume;
use crate::stored::snapshot::Snapshot;
use crate::work::blocking;
use crate::{Error, ModelOptions, inputs};

const MAX_SEEDS: u32 = 1000;
const WEAK_JUDGE: &str = "`correct` is not reported, since SmolLM2 judges answers no better than the rules do; \
    give --judge-model a stronger model";

pub(super) struct Plan {
    pub title: String,
    pub out: PathBuf,
    pub settings: Settings,
    pub research: ResearchConfig,
    pub setup: Setup,
    pub snapshot: serde_json::Value,
    pub has_base_token_count: bool,
    corpus_urls: Vec<String>,
    /// Every question of the file.
    pub questions: Vec<Question>,
    /// How many of them are run.
    pub limit: usize,
    /// The position of each question, by its part of a [`Key`].
    positions: HashMap<(String, usize), usize>,
    names: Vec<(String, usize)>,
    pub variants: Vec<Variant>,
    seeds: Vec<u64>,
    pub is_judged: bool,
    /// The roles whose models are used.
    pub roles: Vec<Role>,
    pub jobs: usize,
    pub estimate: Estimate,
    pub warnings: Vec<String>,
}

impl Plan {
    pub async fn of(inner: &Inner, experiment: Experiment) -> Result<Self, Error> {
        let settings = inner.settings.clone();
        let home = inner.home.clone();
        blocking(move || Self::new(settings, home, experiment)).await
    }

    fn new(settings: Settings, home: PathBuf, experiment: Experiment) -> Result<Self, Error> {
        let Experiment {
            questions: file,
            out,
            mut methods,
            mut sizes,
            ablations,
            seeds,
            limit,
            is_judged,
            jobs,
        } = experiment;
        if !(1..=MAX_SEEDS).contains(&seeds) {
            return Err(Error::input(format!("--seeds is how many seeds to run; give 1 to {MAX_SEEDS}")));
        } else if limit == Some(0) || jobs == Some(0) {
            return Err(Error::input("--limit and --jobs must be at least 1"));
        }
        let fresh = || humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        let out = out.unwrap_or_else(|| home.join("experiments").join(fresh()));
        let mut snapshot = Snapshot::of(folder::snapshot(&out).map_err(Error::experiment)?, &settings)?;
        if !folder::has_judge(&out).map_err(Error::experiment)? {
            snapshot.renew_judge(&settings);
        }
        let asked_report = settings.research.report;
        let mut settings = settings.pinned_to(&snapshot.defaults);
        settings.budget()?;
        let mut research = snapshot.research_config(&settings)?;
        methods.extend(methods.is_empty().then_some(research.approach));
        sizes.extend(sizes.is_empty().then_some(research.k));
        for &k in &sizes {
            research.k = k;
            research.check("Why?").map_err(Error::input)?;
        }
        let questions =
            questions::read(&file, &research, RequiredFields { scorable: true, ..RequiredFields::default() })
                .map_err(Error::input)?;
        let limit = questions.len().min(limit.unwrap_or(usize::MAX));
        research.report =
            asked_report.unwrap_or_else(|| questions[..limit].iter().all(|it| it.answers.is_empty()));

        let mut warnings = inputs::withhold_answers(&mut settings, &[&file], folder::outputs(&out), &home);
        let attached = questions[..limit].iter().filter(|question| question.attachment.is_some()).count();
        if attached > 0 {
            warnings.push(format!("{attached} of the questions come with a file, which no method is given"));
        }
        let has_weak_judge =
            folder::is_too_weak_for_verdicts(&json!(settings.options_of(Role::Judge))["model"]);
        if is_judged && has_weak_judge {
            warnings.push(WEAK_JUDGE.into());
        }
        let is_judged = is_judged && !has_weak_judge;
        let needs_judge = is_judged
            || research.check_citations
            || questions[..limit].iter().any(|it| !it.rubrics.is_empty());
        let roles = Vec::from_iter(Role::RESEARCH.into_iter().chain(needs_judge.then_some(Role::Judge)));
        let mut setup = Setup { terms: terms(&settings, &research, &snapshot, &roles), ..Setup::default() };
        if folder::has_fingerprints(&out).map_err(Error::experiment)? {
            setup.inputs = inputs::read(setup.inputs, &settings, &roles)?;
        }

        let names = folder::names(&questions);
        let mut plan = Self {
            title: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            snapshot: snapshot.to_json(&research.prompts)?,
            has_base_token_count: snapshot.has_base_token_count,
            corpus_urls: settings.sources.corpus_urls(),
            positions: names.iter().cloned().zip(0..).collect(),
            variants: experiment::variants(&methods, &sizes, &ablations),
            seeds: (0..seeds).map(|turn| research.seed.wrapping_add(turn.into())).collect(),
            jobs: jobs
                .unwrap_or_else(|| settings.limits_of(Role::Searcher).concurrency.div_ceil(2).clamp(1, 128)),
            estimate: Estimate::default(),
            out,
            setup,
            settings,
            research,
            questions,
            limit,
            names,
            is_judged,
            roles,
            warnings,
        };
        let entries = folder::entries(&plan.out, &plan.setup).map_err(Error::experiment)?;
        let left = plan.groups().map(|(index, keys)| {
            let needs_run = |key: &Key| plan.needs_run(index, entries.get(key));
            (&plan.questions[index], keys.into_iter().filter(needs_run).map(|key| key.variant).collect())
        });
        let rescorings =
            Vec::from_iter(plan.rescorings(&entries).into_iter().map(|(index, _)| &plan.questions[index]));
        plan.estimate = experiment::estimate(&plan.research, left, &rescorings, is_judged, |role| {
            plan.settings.options_of(role).price()
        });
        Ok(plan)
    }

    /// For each question's position and each seed, the runs that may share steps.
    pub fn groups(&self) -> impl Iterator<Item = (usize, Vec<Key>)> {
        self.names[..self.limit].iter().enumerate().flat_map(move |(index, name)| {
            self.seeds.iter().map(move |&seed| {
                let key = |&variant| Key { question: name.clone(), seed, variant };
                (index, self.variants.iter().map(key).collect())
            })
        })
    }

    /// Records the fingerprints of the corpus and of these roles' models, once those are on this machine.
    pub async fn record_inputs(
        &self,
        folder: &Folder,
        settings: Settings,
        roles: Vec<Role>,
    ) -> Result<(), Error> {
        let known = self.setup.inputs.clone();
        let inputs = blocking(move || inputs::read(known, &settings, &roles)).await?;
        folder.record_inputs(&inputs).map_err(Error::experiment)
    }

    pub fn run_count(&self) -> u64 {
        (self.limit * self.seeds.len() * self.variants.len()) as u64
    }

    /// The position of an entry's question, if the file still has it.
    pub fn position(&self, key: &Key) -> Option<usize> {
        self.positions.get(&key.question).copied()
    }

    /// Whether a run of this question is still to be made, or must be made again.
    pub fn needs_run(&self, index: usize, entry: Option<&Entry>) -> bool {
        let Some((entry, trial)) = entry.and_then(|entry| Some((entry, entry.trial.as_ref()?))) else {
            return true;
        };
        trial.is_provisional || self.research.check_citations && !self.has_checked_citations(index, entry)
    }

    /// The entries that need no research but lack a score, in any variant, each with its question's position.
    pub fn rescorings(&self, entries: &HashMap<Key, Entry>) -> Vec<(usize, Entry)> {
        let mut rescorings = Vec::new();
        for entry in entries.values() {
            let Some(index) = self.position(&entry.key).filter(|&index| index < self.limit) else { continue };
            let Some(trial) = &entry.trial else { continue };
            let is_planned =
                self.variants.contains(&entry.key.variant) && self.seeds.contains(&entry.key.seed);
            let is_run_again = is_planned && self.needs_run(index, Some(entry));
            let lacks_verdict =
                self.is_judged && !self.questions[index].answers.is_empty() && trial.scores.correct.is_none();
            if !is_run_again && (lacks_verdict || !self.has_current_answer_key(index, entry)) {
                rescorings.push((index, entry.clone()));
            }
        }
        rescorings
    }

    /// Whether an entry was scored against the answers, rubrics and sources that its question has now.
    fn has_current_answer_key(&self, index: usize, entry: &Entry) -> bool {
        was_scored_with(entry, &self.questions[index], &[false, true])
    }

    pub fn has_checked_citations(&self, index: usize, entry: &Entry) -> bool {
        entry.trial.as_ref().is_some_and(|trial| trial.scores.citation_recall.is_some())
            || was_scored_with(entry, &self.questions[index], &[true])
    }

    /// An entry's trial with the number, id and answers that its question has now, scored by this release's rules.
    pub fn updated_trial(&self, entry: &Entry) -> Option<Trial> {
        let mut trial = entry.trial.clone()?;
        if let Some(index) = self.position(&entry.key) {
            let question = &self.questions[index];
            (trial.number, trial.id) = (index + 1, question.id.clone());
            if !self.has_current_answer_key(index, entry) {
                let with_former_answers = Question { answers: trial.accepted.clone(), ..question.clone() };
                trial.replace_answers(question, was_scored_with(entry, &with_former_answers, &[false, true]));
            }
        }
        trial.rescore();
        Some(trial)
    }

    /// The updated trial, as it is published.
    pub fn result(&self, entry: &Entry) -> Option<Trial> {
        let trial = self.updated_trial(entry)?;
        if let Some(index) = self.position(&entry.key) {
            return Some(self.shareable(index, trial));
        }
        // Format 1 kept the text of sealed questions, which only the file can tell from others.
        let is_sealed = self.questions.iter().any(|question| question.is_sealed);
        Some(trial.shareable(&Question { is_sealed, ..Question::default() }, &self.corpus_urls))
    }

    pub fn shareable(&self, index: usize, trial: Trial) -> Trial {
        trial.shareable(&self.questions[index], &self.corpus_urls)
    }
}

/// A digest of a question with its answers, rubrics and sources, and of the optional scores that a run of it has.
pub(super) fn scoring_hash(question: &Question, is_judged: bool, checks_citations: bool) -> String {
    sharing::digest((question, is_judged, checks_citations))
}

/// Whether an entry was scored against this question, with or without a verdict, and with any of these values of `checks_citations`.
fn was_scored_with(entry: &Entry, question: &Question, checks_citations: &[bool]) -> bool {
    let matches = |&checks: &bool| {
        [false, true].iter().any(|&is_judged| entry.scoring_hash == scoring_hash(question, is_judged, checks))
    };
    checks_citations.iter().any(matches)
}

/// The settings that a resumed experiment must have unchanged.
fn terms(
    settings: &Settings,
    research: &ResearchConfig,
    snapshot: &Snapshot,
    roles: &[Role],
) -> SettingValues {
    let values = json!(settings);
    let mut terms = SettingValues::new();
    for key in Settings::keys().filter(|key| key.on_resume == OnResume::MustMatch) {
        terms.insert(key.name.into(), values[key.name].clone());
    }
    terms.insert("context_tokens".into(), values["context_tokens"].clone());
    for (name, text) in [("instructions", &research.instructions), ("language", &research.language)] {
        terms.insert(name.into(), json!(Some(text).filter(|text| !text.is_empty())));
    }
    // If it is not set, the questions decide it.
    terms.insert("report".into(), research.report.into());
    // A report is passed around, and an address or a command may hold a secret.
    let services = settings.sources.search.iter().flatten().filter_map(|service| service.split('=').next());
    terms.insert("search".into(), json!(Vec::from_iter(services)));
    for (name, service) in settings.sources.service_terms().as_object().into_iter().flatten() {
        terms.extend(
            ["kind", "address"].map(|part| (format!("services.{name}.{part}"), service[part].clone())),
        );
    }
    terms.extend(snapshot.prompt_terms(&research.prompts, roles, sharing::digest));
    for &role in roles {
        let mut options = json!(settings.options_of(role));
        // Extra fields may name a user or an address.
        if !options["extra_body"].is_null() {
            options["extra_body"] = sharing::digest(&options["extra_body"]).into();
        }
        for key in ModelOptions::KEYS.iter().filter(|key| key.on_resume == OnResume::MustMatch) {
            terms.insert(format!("{}.{}", role.name(), key.name), options[key.name].clone());
        }
    }
    terms.values_mut().for_each(folder::label_paths);
    terms
}
