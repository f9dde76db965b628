//! All of an experiment that can be checked and known before a model is loaded.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use corrobora_agents::method::ResearchConfig;
use corrobora_agents::sharing;
use corrobora_eval::experiment::folder::{self, Entry, Key, SettingValues, Setup};
use corrobora_eval::experiment::trial::Trial;
use corrobora_eval::experiment::{self, Estimate, Variant};
use corrobora_eval::questions::{self, Needs, Question};
use corrobora_runtime::model::Role;
use serde_json::json;

use super::{Experiment, explain};
use crate::research::Shared;
use crate::settings::Settings;
use crate::stored::snapshot::Snapshot;
use crate::{Error, inputs};

const MOST_SEEDS: u32 = 1000;
const WEAK_JUDGE: &str = "`correct` is not reported, since SmolLM2 judges answers no better than the rules do; \
    give --judge-model a stronger model";
/// The settings that decide what is found, besides the method and the models.
const TERMS: [&str; 11] = [
    "corpus",
    "domain",
    "exclude_domain",
    "since",
    "until",
    "open_results",
    "jina",
    "max_tokens",
    "max_cost",
    "max_tool_calls",
    "max_time",
];

pub(super) struct Plan {
    pub title: String,
    pub out: PathBuf,
    pub settings: Settings,
    pub method: ResearchConfig,
    pub setup: Setup,
    pub snapshot: serde_json::Value,
    corpus_urls: Vec<String>,
    /// All of the file's.
    pub questions: Vec<Question>,
    /// How many of them are run.
    pub limit: usize,
    /// The position of each question, by its part of a [`Key`].
    positions: HashMap<(String, usize), usize>,
    names: Vec<(String, usize)>,
    pub variants: Vec<Variant>,
    seeds: Vec<u64>,
    pub is_judged: bool,
    /// Those whose models are used.
    pub roles: Vec<Role>,
    pub jobs: usize,
    pub estimate: Estimate,
    pub warnings: Vec<String>,
}

impl Plan {
    pub async fn of(shared: &Shared, experiment: Experiment) -> Result<Self, Error> {
        let (settings, home) = (shared.settings.clone(), shared.home.clone());
        tokio::task::spawn_blocking(move || Self::new(settings, home, experiment))
            .await
            .map_err(Error::failed)?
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
        if !(1..=MOST_SEEDS).contains(&seeds) {
            return Err(Error::input(format!("--seeds is how many seeds to run; give 1 to {MOST_SEEDS}")));
        } else if limit == Some(0) || jobs == Some(0) {
            return Err(Error::input("--limit and --jobs must be at least 1"));
        }
        let fresh = || humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        let out = out.unwrap_or_else(|| home.join("experiments").join(fresh()));
        let snapshot = Snapshot::of(folder::snapshot(&out).map_err(explain)?)?;
        let asked_report = settings.report;
        let mut settings = settings.pinned_to(&snapshot.defaults);
        settings.budget()?;
        let mut method = settings.method_over(snapshot.prompts.clone())?;
        methods.extend(methods.is_empty().then_some(method.approach));
        sizes.extend(sizes.is_empty().then_some(method.k));
        for &k in &sizes {
            method.k = k;
            method.check("Why?").map_err(Error::input)?;
        }
        let questions = questions::read(&file, &method, Needs { any_key: true, ..Needs::default() })
            .map_err(Error::input)?;
        let limit = questions.len().min(limit.unwrap_or(usize::MAX));
        method.report =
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
        let needs_judge =
            is_judged || method.check_citations || questions[..limit].iter().any(|it| !it.rubrics.is_empty());
        let roles = Vec::from_iter(Role::RESEARCH.into_iter().chain(needs_judge.then_some(Role::Judge)));
        let mut setup = Setup { terms: terms(&settings, &method, &snapshot, &roles), ..Setup::default() };
        if folder::has_fingerprints(&out).map_err(explain)? {
            setup.inputs = inputs::read(setup.inputs, &settings, &roles)?;
        }

        let names = folder::names(&questions);
        let mut plan = Self {
            title: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            snapshot: snapshot.to_json(&method.prompts)?,
            corpus_urls: settings.sources.corpus_urls(),
            positions: names.iter().cloned().zip(0..).collect(),
            variants: experiment::variants(&methods, &sizes, &ablations),
            seeds: (0..seeds).map(|turn| method.seed.wrapping_add(turn.into())).collect(),
            jobs: jobs
                .unwrap_or_else(|| settings.limits_of(Role::Searcher).concurrency.div_ceil(2).clamp(1, 128)),
            estimate: Estimate::default(),
            out,
            setup,
            settings,
            method,
            questions,
            limit,
            names,
            is_judged,
            roles,
            warnings,
        };
        let entries = folder::entries(&plan.out, &plan.setup).map_err(explain)?;
        let left = plan.groups().map(|(at, keys)| {
            let is_left = |key: &Key| plan.is_left(at, entries.get(key));
            (&plan.questions[at], keys.into_iter().filter(is_left).map(|key| key.variant).collect())
        });
        let rescorings =
            Vec::from_iter(plan.rescorings(&entries).into_iter().map(|(at, _)| &plan.questions[at]));
        plan.estimate = experiment::estimate(&plan.method, left, &rescorings, is_judged, |role| {
            plan.settings.options_of(role).price()
        });
        Ok(plan)
    }

    /// For each question's position and each seed, the runs that may share steps.
    pub fn groups(&self) -> impl Iterator<Item = (usize, Vec<Key>)> {
        self.names[..self.limit].iter().enumerate().flat_map(move |(at, name)| {
            self.seeds.iter().map(move |&seed| {
                (
                    at,
                    self.variants
                        .iter()
                        .map(|&variant| Key { question: name.clone(), seed, variant })
                        .collect(),
                )
            })
        })
    }

    pub fn run_count(&self) -> u64 {
        (self.limit * self.seeds.len() * self.variants.len()) as u64
    }

    /// Of an entry's question, if the file still has it.
    pub fn position(&self, key: &Key) -> Option<usize> {
        self.positions.get(&key.question).copied()
    }

    /// Whether a run of this question is still to be made, or made again.
    pub fn is_left(&self, at: usize, entry: Option<&Entry>) -> bool {
        let Some((entry, trial)) = entry.and_then(|entry| Some((entry, entry.trial.as_ref()?))) else {
            return true;
        };
        trial.is_provisional || self.method.check_citations && !self.has_checked_citations(at, entry)
    }

    /// The entries that need no research but lack a score, in any variant, each with its question's position.
    pub fn rescorings(&self, entries: &HashMap<Key, Entry>) -> Vec<(usize, Entry)> {
        let rescoring = |entry: &Entry| {
            let (at, trial) =
                (self.position(&entry.key).filter(|&at| at < self.limit)?, entry.trial.as_ref()?);
            let is_planned =
                self.variants.contains(&entry.key.variant) && self.seeds.contains(&entry.key.seed);
            let is_run_again = is_planned && self.is_left(at, Some(entry));
            let lacks_verdict =
                self.is_judged && !self.questions[at].answers.is_empty() && trial.scores.correct.is_none();
            (!is_run_again && (lacks_verdict || !self.has_present_key(at, entry)))
                .then(|| (at, entry.clone()))
        };
        entries.values().filter_map(rescoring).collect()
    }

    /// Whether it was scored against the answers, rubrics and sources that its question has now.
    fn has_present_key(&self, at: usize, entry: &Entry) -> bool {
        is_marked_with(entry, &self.questions[at], &[false, true])
    }

    pub fn has_checked_citations(&self, at: usize, entry: &Entry) -> bool {
        entry.trial.as_ref().is_some_and(|trial| trial.scores.citation_recall.is_some())
            || is_marked_with(entry, &self.questions[at], &[true])
    }

    /// With the number, id and answers that its question has now, and scored by this release's rules.
    pub fn updated_trial(&self, entry: &Entry) -> Option<Trial> {
        let mut trial = entry.trial.clone()?;
        if let Some(at) = self.position(&entry.key) {
            let question = &self.questions[at];
            (trial.number, trial.id) = (at + 1, question.id.clone());
            if !self.has_present_key(at, entry) {
                let with_former_answers = Question { answers: trial.accepted.clone(), ..question.clone() };
                trial.replace_key(question, is_marked_with(entry, &with_former_answers, &[false, true]));
            }
        }
        trial.rescore();
        Some(trial)
    }

    /// The same, as it is published.
    pub fn result(&self, entry: &Entry) -> Option<Trial> {
        let trial = self.updated_trial(entry)?;
        if let Some(at) = self.position(&entry.key) {
            return Some(self.shareable(at, trial));
        }
        // Format 1 kept the text of sealed questions, which only the file can tell from others.
        let is_sealed = self.questions.iter().any(|question| question.is_sealed);
        Some(trial.shareable(&Question { is_sealed, ..Question::default() }, &self.corpus_urls))
    }

    pub fn shareable(&self, at: usize, trial: Trial) -> Trial {
        trial.shareable(&self.questions[at], &self.corpus_urls)
    }
}

/// A digest of a question with its answers, rubrics and sources, and of the optional scores that a run of it has.
pub(super) fn marking(question: &Question, is_judged: bool, checks_citations: bool) -> String {
    sharing::digest((question, is_judged, checks_citations))
}

/// With or without a verdict, and with any of these values of `checks_citations`.
fn is_marked_with(entry: &Entry, question: &Question, checks_citations: &[bool]) -> bool {
    let matches = |&checks: &bool| {
        [false, true].iter().any(|&is_judged| entry.marking == marking(question, is_judged, checks))
    };
    checks_citations.iter().any(matches)
}

fn terms(settings: &Settings, method: &ResearchConfig, snapshot: &Snapshot, roles: &[Role]) -> SettingValues {
    let (all, of_method) = (json!(settings), json!(method));
    let mut terms = SettingValues::from_iter(TERMS.map(|name| (name.to_owned(), all[name].clone())));
    // A report is passed around, and an address or a command may hold a secret.
    let services = settings.sources.search.iter().flatten().filter_map(|service| service.split('=').next());
    terms.insert("search".into(), json!(Vec::from_iter(services)));
    for (name, service) in settings.sources.service_terms().as_object().into_iter().flatten() {
        terms.extend(
            ["kind", "address"].map(|part| (format!("services.{name}.{part}"), service[part].clone())),
        );
    }
    let names = [
        "rounds",
        "context_tokens",
        "report",
        "tool_calls_per_searcher",
        "results_per_search",
        "follow_names",
    ];
    terms.extend(names.map(|name| (name.to_owned(), of_method[name].clone())));
    terms.extend(snapshot.prompt_terms(&method.prompts, roles, sharing::digest));
    for &role in roles {
        let options = json!(settings.options_of(role));
        let names = ["model", "adapter", "precision", "reasoning_tokens"];
        terms.extend(names.map(|name| (format!("{}.{name}", role.name()), options[name].clone())));
    }
    terms.values_mut().for_each(folder::label_paths);
    terms
}
