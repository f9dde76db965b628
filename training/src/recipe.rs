//! A recipe, as its TOML file spells it. A key may be added, but never renamed or removed.

mod check;
pub mod defaults;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use corrobora_agents::config::Approach;
use corrobora_runtime::model::Role;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// Whether the prompts keep their few-shot examples.
    #[serde(default = "default_examples")]
    pub examples: bool,
    /// This table and the next three have the format of `corrobora.toml`, which the `corrobora` crate parses.
    #[serde(default, skip_serializing)]
    pub research: toml::Table,
    #[serde(skip_serializing)]
    pub teacher: Option<toml::Table>,
    #[serde(skip_serializing)]
    pub judge: Option<toml::Table>,
    /// Without it, the Judge's model writes rubrics too.
    #[serde(skip_serializing)]
    pub evolver: Option<toml::Table>,
    #[serde(default, skip_serializing)]
    pub keep: Keep,
    #[serde(default, skip_serializing)]
    pub data: Data,
    #[serde(default, skip_serializing)]
    pub eval: Eval,
    pub world: Option<World>,
    /// Without it, every weight is trained.
    pub lora: Option<Lora>,
    #[serde(default, rename = "stage", skip_serializing)]
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub train: Option<PathBuf>,
    pub eval: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Eval {
    pub score: Option<EvalMetric>,
    /// The steps between evaluations. Each stage also ends with one.
    pub every: Option<NonZeroUsize>,
    pub limit: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvalMetric {
    F1,
    ExactMatch,
    Rubrics,
    Facts,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keep {
    /// The steps between checkpoints. Without it, they are saved by the clock.
    pub every: Option<NonZeroUsize>,
    pub checkpoints: usize,
    pub runs: usize,
}

impl Default for Keep {
    fn default() -> Self {
        Self { every: None, checkpoints: 3, runs: 2000 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct World {
    pub train_questions: NonZeroUsize,
    pub eval_questions: NonZeroUsize,
    /// Its questions ask for all that is known of a person.
    #[serde(default)]
    pub long_form: bool,
    /// It describes a new model to train, in place of a named one.
    pub policy: Option<ModelShape>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelShape {
    pub layers: NonZeroUsize,
    pub width: NonZeroUsize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lora {
    pub rank: NonZeroUsize,
    pub alpha: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: String,
    /// It may change when training resumes.
    #[serde(skip_serializing)]
    pub steps: NonZeroUsize,
    pub learning_rate: f32,
    #[serde(default)]
    pub warmup_steps: usize,
    #[serde(default)]
    pub schedule: Schedule,
    #[serde(default)]
    pub weight_decay: f32,
    #[serde(default = "default_max_grad_norm")]
    pub max_grad_norm: f32,
    #[serde(default = "default_betas")]
    pub betas: [f32; 2],
    /// A stage has one of these two.
    pub sft: Option<Sft>,
    pub grpo: Option<Grpo>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    #[default]
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sft {
    /// The SFT examples come from one of these three.
    pub teacher: Option<Teacher>,
    pub journal: Option<PathBuf>,
    pub file: Option<PathBuf>,
    pub roles: Vec<Role>,
    /// The teacher's runs take every pairing of these two in turn. An empty list means the recipe's value.
    pub methods: Vec<Approach>,
    pub k: Vec<usize>,
    pub min_f1: f64,
    /// These two are for questions with no answers, and need a Judge.
    pub min_rubric: Option<f64>,
    pub min_citation_precision: Option<f64>,
    pub max_tokens: usize,
    /// The sampling weight of each task's examples. The default is 1.
    pub mix: BTreeMap<String, f64>,
    pub batch: usize,
}

impl Default for Sft {
    fn default() -> Self {
        Self {
            teacher: None,
            journal: None,
            file: None,
            roles: Role::RESEARCH.into(),
            methods: Vec::new(),
            k: Vec::new(),
            min_f1: 0.8,
            min_rubric: None,
            min_citation_precision: None,
            max_tokens: 4096,
            mix: BTreeMap::new(),
            batch: 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Teacher {
    Gold,
    Formats,
    Model,
    /// The policy teaches itself, with the weights that the stage begins with.
    Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grpo {
    pub questions: usize,
    pub rollouts: usize,
    pub temperature: f32,
    pub reward: RewardKind,
    pub lambda: f64,
    pub advantage: Advantage,
    pub ratio: Ratio,
    pub epsilon: f64,
    pub beta: f64,
    /// The number of updates on each batch. With `ahead = 0`, only those after the first can be clipped.
    pub updates: usize,
    pub drop_flat_groups: bool,
    /// This is a control experiment: within each group, rewards go to rollouts at random.
    pub shuffle_rewards: bool,
    /// How many steps sampling may run ahead of the update.
    pub ahead: usize,
    /// Whether Readers train with a lone Searcher.
    pub readers: bool,
    /// The most evolving rubrics that a question keeps. With 0 none are written.
    pub evolving_rubrics: usize,
    pub weights: Option<RewardParts>,
}

/// The parts of a long answer's reward, or the weight of each part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RewardParts {
    pub rubric: f64,
    pub citation: f64,
    pub format: f64,
    pub search: f64,
}

impl Default for Grpo {
    fn default() -> Self {
        Self {
            questions: 4,
            rollouts: 8,
            temperature: 1.0,
            reward: RewardKind::F1,
            lambda: 0.5,
            advantage: Advantage::Mean,
            ratio: Ratio::Token,
            epsilon: 0.2,
            beta: 0.001,
            updates: 1,
            drop_flat_groups: true,
            shuffle_rewards: false,
            ahead: 1,
            readers: false,
            evolving_rubrics: 5,
            weights: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RewardKind {
    F1,
    ExactMatch,
    Parts,
    Judge,
    Rubrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Advantage {
    Mean,
    Deviation,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ratio {
    Token,
    Rollout,
}

fn default_examples() -> bool {
    true
}

fn default_max_grad_norm() -> f32 {
    1.0
}

fn default_betas() -> [f32; 2] {
    [0.9, 0.999]
}

impl Recipe {
    /// Paths in the file are relative to it. `given` overrides its `[data]`.
    pub fn read(path: &Path, given: Data) -> Result<Self, Error> {
        Self::read_with_defaults(path, given, &serde_json::Value::Null)
    }

    /// Keys that the file leaves out take their values from stored [`defaults`], where those have them.
    pub fn read_with_defaults(path: &Path, given: Data, stored: &serde_json::Value) -> Result<Self, Error> {
        let unusable = |problem: String| Error::Input(format!("cannot use {}: {problem}", path.display()));
        let text = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
        let text = text.trim_start_matches('\u{feff}');
        let mut recipe = Self::parse(text).map_err(unusable)?;
        if !stored.is_null() {
            recipe = defaults::parse_over(text, stored).map_err(|it| unusable(it.message().to_owned()))?;
        }
        let sft_tables = recipe.stages.iter_mut().flat_map(|stage| &mut stage.sft);
        let sft_paths = sft_tables.flat_map(|sft| [&mut sft.journal, &mut sft.file]);
        for relative in sft_paths.chain([&mut recipe.data.train, &mut recipe.data.eval]).flatten() {
            *relative = path.with_file_name("").join(&relative);
        }
        recipe.data =
            Data { train: given.train.or(recipe.data.train), eval: given.eval.or(recipe.data.eval) };
        // Training data replaces the world. A world with a policy stays, so that the check refuses it.
        recipe.world.take_if(|world| recipe.data.train.is_some() && world.policy.is_none());
        recipe.check().map_err(unusable)?;
        Ok(recipe)
    }

    pub fn eval_metric(&self) -> EvalMetric {
        let by_rubrics = self.grpo_stages().any(|grpo| grpo.reward == RewardKind::Rubrics);
        match self.eval.score {
            Some(metric) => metric,
            None if self.is_long_form_world() => EvalMetric::Facts,
            None if by_rubrics => EvalMetric::Rubrics,
            None => EvalMetric::F1,
        }
    }

    pub fn grpo_stages(&self) -> impl Iterator<Item = &Grpo> {
        self.stages.iter().flat_map(|stage| &stage.grpo)
    }

    pub fn is_long_form_world(&self) -> bool {
        self.world.as_ref().is_some_and(|world| world.long_form)
    }

    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let number = before.matches('\n').count();
            let line = text.lines().nth(number).unwrap_or_default();
            let key: String =
                line.split(['=', '#']).next().unwrap_or_default().trim().chars().take(40).collect();
            format!("line {}, `{key}`: {}", number + 1, error.message())
        })
    }
}
