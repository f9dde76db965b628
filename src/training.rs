//! Training from a recipe.

mod config;
pub(crate) mod setup;

use std::path::PathBuf;
use std::sync::Arc;

use corrobora_training::metrics::{curves, rubric_history};
use corrobora_training::recipe::Data;
use serde::Serialize;

use crate::work::blocking;
use crate::{Corrobora, Curve, Error, Reward, RubricStep, Work};

/// What to train, and where to keep it.
#[derive(Clone)]
#[must_use]
pub struct Training {
    recipe: PathBuf,
    out: PathBuf,
    steps: Option<usize>,
    data: Data,
    reward: Option<Arc<dyn Reward>>,
}

impl Training {
    /// `recipe` is a TOML file. If `out` holds an earlier training by it, that is resumed.
    pub fn new(recipe: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        Self { recipe: recipe.into(), out: out.into(), steps: None, data: Data::default(), reward: None }
    }

    /// The most steps of the last stage. If no stage has any, the starting weights are only evaluated.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Questions to train on, in place of the recipe's or its world's.
    pub fn data(mut self, file: impl Into<PathBuf>) -> Self {
        self.data.train = Some(file.into());
        self
    }

    /// Questions to evaluate on.
    pub fn eval_data(mut self, file: impl Into<PathBuf>) -> Self {
        self.data.eval = Some(file.into());
        self
    }

    /// Scores GRPO's answers in place of the recipe's `reward`.
    ///
    /// ```
    /// use corrobora::{Attempt, Reward, Training, async_trait};
    ///
    /// struct Cited;
    ///
    /// #[async_trait]
    /// impl Reward for Cited {
    ///     async fn score(&self, attempt: &Attempt) -> Result<f64, Box<dyn std::error::Error + Send + Sync>> {
    ///         let is_right = attempt.accepted.contains(&attempt.answer.short);
    ///         Ok(0.8 * f64::from(is_right) + 0.2 * f64::from(!attempt.answer.citations.is_empty()))
    ///     }
    /// }
    ///
    /// let training = Training::new("recipe.toml", "out").reward(Cited);
    /// ```
    pub fn reward(self, reward: impl Reward + 'static) -> Self {
        Self { reward: Some(Arc::new(reward)), ..self }
    }
}

impl std::fmt::Debug for Training {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Training")
            .field("recipe", &self.recipe)
            .field("out", &self.out)
            .finish_non_exhaustive()
    }
}

/// The result of a training.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trained {
    /// An adapter in PEFT's format, or a model as a Hugging Face folder.
    pub weights: PathBuf,
    /// A [config file](crate::Builder::config_file) that researches as the last evaluation did.
    pub config: PathBuf,
    /// How many steps it made, through all the stages.
    pub steps: usize,
    /// The score on the held-out questions, from 0 to 1, if the last step was evaluated.
    pub eval_score: Option<f64>,
    /// False if it was stopped. The same [`Training`] resumes it.
    pub is_finished: bool,
    /// The best weights, if any step has been evaluated.
    pub best: Option<BestWeights>,
    /// The releases of Corrobora that made its steps, in order.
    pub releases: Vec<String>,
}

/// The weights with the highest held-out score, which need not be the last.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BestWeights {
    /// They have the same format as [`Trained::weights`].
    pub weights: PathBuf,
    /// A [config file](crate::Builder::config_file) that researches as their evaluation did.
    pub config: PathBuf,
    /// Their step, counted through all the stages.
    pub step: usize,
    /// Their score, from 0 to 1.
    pub eval_score: f64,
}

impl Corrobora {
    /// Trains the embedded model. What the builder's methods or its config file set outranks the
    /// recipe's `[research]`; the environment's settings are not used.
    ///
    /// [`Work::stop`] saves a checkpoint and the weights so far. Once some thousands of events are unread,
    /// new ones are dropped.
    pub fn train(&self, training: Training) -> Work<Trained> {
        let inner = self.0.clone();
        self.0.tasks.spawn_endless(|events, stop| async move {
            Box::pin(setup::train(&inner, training, events, stop)).await
        })
    }

    /// Each metric of each stage of the training in `out`, which may still be at work.
    pub async fn curves(&self, out: impl Into<PathBuf>) -> Result<Vec<Curve>, Error> {
        let out = out.into();
        blocking(move || curves(&out).map_err(Error::training)).await
    }

    /// The rubrics of each step of the training in `out`, oldest first, for the questions that have `text`
    /// in them. The training may still be at work.
    pub async fn rubrics(
        &self,
        out: impl Into<PathBuf>,
        text: impl Into<String>,
    ) -> Result<Vec<RubricStep>, Error> {
        self.latest_rubrics(out, text, usize::MAX).await
    }

    /// Only the last `most` of [those](Self::rubrics), since weeks of them would fill the memory.
    pub async fn latest_rubrics(
        &self,
        out: impl Into<PathBuf>,
        text: impl Into<String>,
        most: usize,
    ) -> Result<Vec<RubricStep>, Error> {
        let out = out.into();
        let text = text.into();
        blocking(move || rubric_history(&out, &text, most).map_err(Error::training)).await
    }
}
