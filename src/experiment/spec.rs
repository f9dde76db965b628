//! What an experiment compares.

use std::path::PathBuf;

use crate::{Ablation, Approach};

/// Which methods to compare, and on what. All else comes from the [`Corrobora`](crate::Corrobora) that runs it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Experiment {
    pub(super) questions: PathBuf,
    pub(super) out: Option<PathBuf>,
    pub(super) methods: Vec<Approach>,
    pub(super) sizes: Vec<usize>,
    pub(super) ablations: Vec<Ablation>,
    pub(super) seeds: u32,
    pub(super) limit: Option<usize>,
    pub(super) is_judged: bool,
    pub(super) jobs: Option<usize>,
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

    /// Takes only this many questions from the start of the file.
    pub fn limit(self, questions: usize) -> Self {
        Self { limit: Some(questions), ..self }
    }

    /// Whether the [Judge](crate::Builder::judge) grades each short answer. It always grades rubrics.
    ///
    /// The default model gives no such verdicts, since they are no better than the rules'.
    pub fn judged(self, is_judged: bool) -> Self {
        Self { is_judged, ..self }
    }

    /// The most questions that are researched at once. By default, half the calls that the Searchers' model takes at once.
    pub fn jobs(self, questions: usize) -> Self {
        Self { jobs: Some(questions), ..self }
    }
}
