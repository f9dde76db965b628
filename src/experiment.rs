//! Comparing methods on a file of questions.

mod conduct;
mod plan;
mod rescoring;

use std::path::PathBuf;

use crate::{Ablation, Approach, Comparison, Corrobora, Error, Estimate, Work};

/// Which methods to compare, and on what. All else comes from the [`Corrobora`] that runs it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Experiment {
    questions: PathBuf,
    out: Option<PathBuf>,
    methods: Vec<Approach>,
    sizes: Vec<usize>,
    ablations: Vec<Ablation>,
    seeds: u32,
    limit: Option<usize>,
    is_judged: bool,
    jobs: Option<usize>,
}

impl Experiment {
    /// `questions` is a file of JSON Lines, JSON, CSV or TSV, with answers or rubrics.
    pub fn new(questions: impl Into<PathBuf>) -> Self {
        Self {
            questions: questions.into(),
            out: None,
            methods: Vec::new(),
            sizes: Vec::new(),
            ablations: Vec::new(),
            seeds: 1,
            limit: None,
            is_judged: false,
            jobs: None,
        }
    }

    /// Where the results go. What it holds already is kept, and not run again. By default, a new folder in the home.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: Some(folder.into()), ..self }
    }

    /// Adds a method. With none, the builder's is run.
    pub fn method(mut self, method: Approach) -> Self {
        self.methods.push(method);
        self
    }

    /// Adds a number of Searchers. With none, the builder's is used.
    pub fn k(mut self, searchers: usize) -> Self {
        self.sizes.push(searchers);
        self
    }

    /// Adds Argus with a part taken away.
    pub fn ablate(mut self, ablation: Ablation) -> Self {
        self.ablations.push(ablation);
        self
    }

    /// How many times each is run, with seeds that count up from the builder's.
    pub fn seeds(self, seeds: u32) -> Self {
        Self { seeds, ..self }
    }

    /// Takes only the file's first so many questions.
    pub fn limit(self, questions: usize) -> Self {
        Self { limit: Some(questions), ..self }
    }

    /// Whether the [Judge](crate::Builder::judge) rules on each short answer. It always does on rubrics.
    ///
    /// The default model gives no such verdicts, since they are no better than the rules'.
    pub fn judged(self, is_judged: bool) -> Self {
        Self { is_judged, ..self }
    }

    /// The most questions at work at once. By default, half the calls that the Searchers' model takes at once.
    pub fn jobs(self, questions: usize) -> Self {
        Self { jobs: Some(questions), ..self }
    }
}

impl Corrobora {
    /// Runs each method on each question, and writes the results. Every run is in the journal.
    ///
    /// [`Work::stop`] gives the results so far. The same [`Experiment`], with its `out`, takes it up again.
    pub fn evaluate(&self, experiment: Experiment) -> Work<Comparison> {
        let shared = self.0.clone();
        self.0.crew.spawn(|events, stop| async move {
            let plan = plan::Plan::of(&shared, experiment).await?;
            Box::pin(conduct::conduct(&shared, plan, events, stop)).await
        })
    }

    /// What is left of an experiment, and its likely cost. No model is loaded, nothing is searched, and nothing is written.
    pub async fn estimate(&self, experiment: Experiment) -> Result<Estimate, Error> {
        Ok(plan::Plan::of(&self.0, experiment).await?.estimate)
    }
}

fn explain(error: corrobora_eval::experiment::Error) -> Error {
    match error {
        corrobora_eval::experiment::Error::Input(_) => Error::input(error),
        corrobora_eval::experiment::Error::Failed(_) => Error::failed(error),
    }
}
