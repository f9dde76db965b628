//! All of an experiment that can be checked and known before a model is loaded.

use std::path::PathBuf;
use std::time::SystemTime;

use corrobora_agents::experiment::folder::{self, Entry, Key, Terms};
use corrobora_agents::experiment::trial::Trial;
use corrobora_agents::experiment::{self, Estimate, Variant};
use corrobora_agents::method::Method;
use corrobora_agents::questions::{self, Needs, Question};
use corrobora_runtime::model::Role;
use serde_json::json;

use super::{Experiment, explain};
use crate::Error;
use crate::research::Shared;
use crate::settings::Settings;
use crate::stored::snapshot::Snapshot;

const MOST_SEEDS: u32 = 1000;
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
    pub method: Method,
    pub terms: Terms,
    pub snapshot: serde_json::Value,
    corpus_urls: Vec<String>,
    pub questions: Vec<Question>,
    names: Vec<(String, usize)>,
    /// For each question. It changes with anything that a finished run would have to be scored again for.
    pub markings: Vec<String>,
    pub variants: Vec<Variant>,
    seeds: Vec<u64>,
    pub is_judged: bool,
    pub needs_judge: bool,
    pub jobs: usize,
    pub estimate: Estimate,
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
        let settings = settings.pinned_to(&snapshot.defaults);
        settings.budget()?;
        let mut method = settings.method_over(snapshot.prompts.clone())?;
        methods.extend(methods.is_empty().then_some(method.approach));
        sizes.extend(sizes.is_empty().then_some(method.k));
        for &k in &sizes {
            method.k = k;
            method.check("Why?").map_err(Error::input)?;
        }
        let mut questions = questions::read(&file, &method, Needs { any_key: true, ..Needs::default() })
            .map_err(Error::input)?;
        questions.truncate(limit.unwrap_or(usize::MAX));
        method.report = asked_report.unwrap_or_else(|| questions.iter().all(|it| it.answers.is_empty()));
        let needs_judge =
            is_judged || method.check_citations || questions.iter().any(|it| !it.rubrics.is_empty());

        let mut plan = Self {
            title: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            out,
            terms: terms(&settings, &method, &snapshot, needs_judge),
            snapshot: snapshot.to_json(&method.prompts)?,
            corpus_urls: settings.sources.corpus_urls(),
            names: folder::names(&questions),
            markings: questions
                .iter()
                .map(|it| folder::digest((it, is_judged, method.check_citations)))
                .collect(),
            variants: experiment::variants(&methods, &sizes, &ablations),
            seeds: (0..seeds).map(|turn| method.seed.wrapping_add(turn.into())).collect(),
            jobs: jobs
                .unwrap_or_else(|| settings.limits_of(Role::Searcher).concurrency.div_ceil(2).clamp(1, 128)),
            estimate: Estimate::default(),
            settings,
            method,
            questions,
            is_judged,
            needs_judge,
        };
        let entries = folder::entries(&plan.out, &plan.terms).map_err(explain)?;
        let left = plan.groups().map(|(at, keys)| {
            let is_left = |key: &Key| plan.is_left(at, entries.get(key));
            (&plan.questions[at], keys.into_iter().filter(is_left).map(|key| key.variant).collect())
        });
        plan.estimate = experiment::estimate(&plan.method, left, is_judged, |role| {
            plan.settings.options_of(role).price()
        });
        Ok(plan)
    }

    /// For each question's position and each seed, the runs that may share steps.
    pub fn groups(&self) -> impl Iterator<Item = (usize, Vec<Key>)> {
        self.names.iter().enumerate().flat_map(move |(at, name)| {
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
        (self.questions.len() * self.seeds.len() * self.variants.len()) as u64
    }

    /// Whether a run of this question is still to be made, or made again.
    pub fn is_left(&self, at: usize, entry: Option<&Entry>) -> bool {
        entry.and_then(|entry| self.result(at, entry)).is_none_or(|trial| trial.is_provisional)
    }

    /// With the number and id that its question now has.
    pub fn result(&self, at: usize, entry: &Entry) -> Option<Trial> {
        let mut trial = entry.trial.clone().filter(|_| entry.marking == self.markings[at])?;
        (trial.number, trial.id) = (at + 1, self.questions[at].id.clone());
        Some(self.shareable(at, trial))
    }

    pub fn shareable(&self, at: usize, trial: Trial) -> Trial {
        trial.shareable(&self.questions[at], &self.corpus_urls)
    }
}

fn terms(settings: &Settings, method: &Method, snapshot: &Snapshot, needs_judge: bool) -> Terms {
    let (all, of_method) = (json!(settings), json!(method));
    let mut terms = Terms::from_iter(TERMS.map(|name| (name.to_owned(), all[name].clone())));
    // A report is passed around, and an address or a command may hold a secret.
    let services = settings.sources.search.iter().flatten().filter_map(|service| service.split('=').next());
    terms.insert("search".into(), json!(Vec::from_iter(services)));
    let names = [
        "rounds",
        "context_tokens",
        "report",
        "tool_calls_per_searcher",
        "results_per_search",
        "follow_names",
    ];
    terms.extend(names.map(|name| (name.to_owned(), of_method[name].clone())));
    let roles = Vec::from_iter(Role::ALL.into_iter().chain(needs_judge.then_some(Role::Judge)));
    terms.extend(snapshot.prompt_terms(&method.prompts, &roles, folder::digest));
    for role in roles {
        let options = json!(settings.options_of(role));
        let names = ["model", "adapter", "precision", "reasoning_tokens"];
        terms.extend(names.map(|name| (format!("{}.{name}", role.name()), options[name].clone())));
    }
    terms.values_mut().for_each(folder::label_paths);
    terms
}
