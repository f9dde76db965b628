//! Compares the loss and the optimiser with PyTorch and TRL. `testdata/objectives.py` wrote the expected values.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use corrobora_policy::vector::AdamW;
use corrobora_policy::{Adapter, Device, Network, Precision, Sample, SamplingParams, Token, TokenMask};
use serde::Deserialize;

use crate::batch::{Batch, Episode};
use crate::learner::{self, LearnerState, UpdateRequest};
use crate::loss::{LossInputs, LossMetrics, grpo_loss};
use crate::optimiser::{learning_rate, params};
use crate::recipe::{Grpo, Ratio, Stage};

const REFERENCE_SCALE: f32 = 0.9;
const GRADIENT_STRIDE: usize = 47;

#[derive(Deserialize)]
struct Expected {
    adamw: Updates,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Updates {
    start: Vec<f32>,
    gradients: Vec<Vec<f32>>,
    end: Vec<f32>,
}

#[derive(Clone, Deserialize)]
struct Case {
    model: String,
    has_adapter: bool,
    ratio: Ratio,
    by: String,
    rollouts: Vec<Rollout>,
    loss: f64,
    gradient: Vec<f32>,
}

#[derive(Clone, Deserialize)]
struct Rollout {
    advantage: f64,
    calls: Vec<Call>,
}

#[derive(Clone, Deserialize)]
struct Call {
    ids: Vec<u32>,
    chosen: Vec<usize>,
    allowed: Vec<Vec<u32>>,
    sampled: Vec<f32>,
}

fn expected() -> Expected {
    serde_json::from_str(include_str!("../testdata/expected.json")).unwrap()
}

pub(crate) fn tiny_model(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../policy/testdata").join(name)
}

fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let error: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

impl Call {
    fn sample(&self) -> Sample {
        let mut tokens: Vec<Token> = self.ids.iter().map(|&id| Token::plain(id, false)).collect();
        for (&at, allowed) in self.chosen.iter().zip(&self.allowed) {
            tokens[at].choice = Some(SamplingParams {
                temperature: 0.7,
                allowed: Some(TokenMask(allowed.as_slice().into())),
            });
        }
        Sample::of(tokens, self.sampled.clone()).unwrap()
    }
}

impl Rollout {
    fn episode(&self) -> Episode {
        Episode { advantage: self.advantage, calls: self.calls.iter().map(Call::sample).collect() }
    }
}

impl Case {
    fn run(&self, precision: Precision, max_tokens: usize) -> (Vec<f32>, LossMetrics) {
        let network = Network::load(&tiny_model(&self.model), Device::Cpu, Some(precision)).unwrap();
        let lora = self.has_adapter.then(|| Adapter::load(&tiny_model("adapter"), &network));
        let adapter = lora.unwrap_or_else(|| Adapter::full(&network)).unwrap();
        let reference =
            adapter.updated(|values| values.iter_mut().for_each(|value| *value *= REFERENCE_SCALE));
        let batch = Batch::Grpo {
            episodes: self.rollouts.iter().map(Rollout::episode).collect(),
            reference: Arc::new(reference),
            config: Grpo { ratio: self.ratio, beta: 0.05, ..Grpo::default() },
        };
        batch.gradient(&network, &adapter, max_tokens).unwrap()
    }
}

#[test]
fn a_stale_batch_is_clipped_and_has_the_loss_and_gradient_of_pytorch_and_of_trl() {
    for case in expected().cases {
        let (mut gradient, metrics) = case.run(Precision::F32, usize::MAX);
        if case.has_adapter {
            // The projections that the adapter leaves out have no gradient.
            gradient.retain(|&grad| grad != 0.0);
        } else {
            gradient = gradient.into_iter().step_by(GRADIENT_STRIDE).collect();
        }
        let errors = ((metrics.loss / case.loss - 1.0).abs(), relative_error(&gradient, &case.gradient));
        println!("{} by {}: {errors:?}, {metrics:?}", case.model, case.by);
        assert!(errors.0 < 1e-4 && errors.1 < 1e-4);
        assert!((0.1..0.9).contains(&metrics.clip_fraction) && metrics.mismatch > 0.05 && metrics.kl > 0.01);
    }
}

#[test]
fn the_fast_kernels_give_nearly_that_gradient() {
    let mut case = expected().cases.remove(1);
    // Rounding could move a token across the edge of the clip.
    for rollout in &mut case.rollouts {
        rollout.advantage = rollout.advantage.abs();
        rollout.calls.iter_mut().flat_map(|call| &mut call.sampled).for_each(|logprob| *logprob += 1.0);
    }
    let error =
        relative_error(&case.run(Precision::Bf16, usize::MAX).0, &case.run(Precision::F32, usize::MAX).0);
    assert!(error < 0.05, "{error}");
}

#[test]
fn the_gradient_depends_neither_on_how_a_batch_is_split_nor_on_which_calls_are_run_once() {
    for mut case in expected().cases {
        let mut repeated = case.rollouts[0].calls[0].clone();
        repeated.sampled.iter_mut().for_each(|logprob| *logprob -= 0.1);
        case.rollouts[3].calls.push(repeated);
        let (whole, metrics) = case.run(Precision::F32, usize::MAX);
        for max_tokens in [1, 60] {
            let (split, again) = case.run(Precision::F32, max_tokens);
            assert!(relative_error(&split, &whole) < 1e-5 && (again.loss - metrics.loss).abs() < 1e-6);
        }
    }
}

#[test]
fn a_token_that_is_not_scored_gets_no_gradient() {
    let network = Network::load(&tiny_model("qwen2"), Device::Cpu, Some(Precision::F32)).unwrap();
    let adapter = Adapter::full(&network).unwrap();
    let gradient = |ids: [u32; 5], scored: usize| {
        let tokens = (0..).zip(ids).map(|(at, id)| Token::plain(id, at == scored)).collect();
        Batch::Sft(vec![[tokens].into()]).gradient(&network, &adapter, usize::MAX).unwrap()
    };
    let (reply_gradient, metrics) = gradient([5, 6, 7, 8, 9], 2);
    // What follows the one scored token could matter only by being scored itself.
    assert_eq!((&reply_gradient, metrics.tokens), (&gradient([5, 6, 7, 100, 200], 2).0, 1));
    assert_ne!(reply_gradient, gradient([5, 6, 7, 8, 9], 3).0);
    assert!(Sample::of(vec![Token::plain(5, false), Token::plain(6, true)], vec![-1.0; 2]).is_none());
}

#[test]
fn the_loss_and_its_gradient_are_finite_at_log_ratios_of_a_hundred() {
    for (ratio, advantage) in [(Ratio::Token, 1.0), (Ratio::Token, -1.0), (Ratio::Rollout, -1.0)] {
        let inputs = LossInputs {
            advantage,
            trainer_logprobs: &[0.0; 3],
            inference_logprobs: &[-100.0, 100.0, -100.0],
            reference_logprobs: &[100.0, -100.0, -0.5],
        };
        let totals = LossMetrics { tokens: 3, ..LossMetrics::default() };
        let (metrics, grads) = grpo_loss(inputs, &Grpo { ratio, ..Grpo::default() }, totals);
        assert!(grads.iter().chain([&metrics.loss, &metrics.kl]).all(|&value| (value as f32).is_finite()));
    }
}

fn stage(keys: &str) -> Stage {
    toml::from_str(&format!("name = 'test'\nsteps = 6\nlearning_rate = 0.1\n{keys}")).unwrap()
}

#[test]
fn two_roles_losses_are_added_and_a_batch_that_is_stale_or_not_finite_changes_nothing() {
    let case = expected().cases.remove(0);
    let network = Network::load(&tiny_model("qwen2"), Device::Cpu, Some(Precision::F32)).unwrap();
    let adapter = Arc::new(Adapter::full(&network).unwrap());
    let state =
        Arc::new(LearnerState { optimiser: AdamW::new(adapter.values().len()), adapter: adapter.clone() });
    let update = |batches, stage, step, lag| {
        learner::update(&network, &UpdateRequest { state: state.clone(), batches, stage, step, lag })
    };
    let learn = |roles: &[(usize, f64)]| {
        let batch = |&(rollout, advantage): &(usize, f64)| {
            let episodes = vec![Episode { advantage, ..case.rollouts[rollout].episode() }];
            Batch::Grpo { episodes, reference: adapter.clone(), config: Grpo::default() }
        };
        update(roles.iter().map(batch).collect(), stage(""), 0, 0).unwrap()
    };
    let [searcher, reader, both] = [&[(0, -1.0)][..], &[(1, -0.5)], &[(0, -1.0), (1, -0.5)]].map(learn);
    assert_eq!(both.metrics.loss, searcher.metrics.loss + reader.metrics.loss);
    assert!(!both.is_skipped && both.state.adapter.values() != searcher.state.adapter.values());

    let skipped = learn(&[(0, -1.0), (1, f64::NAN)]);
    assert!(skipped.is_skipped && Arc::ptr_eq(&skipped.state, &state));

    let staleness_error = |lag| update(Vec::new(), stage("[grpo]\nahead = 1"), 2, lag).err();
    assert_eq!(staleness_error(1), None);
    assert!(staleness_error(2).unwrap().contains("2 steps old"));
}

#[test]
fn adamw_with_clipping_matches_pytorch() {
    let Updates { start: mut values, gradients, end } = expected().adamw;
    let mut optimiser = AdamW::new(values.len());
    let stage = stage("betas = [0.8, 0.95]\nweight_decay = 0.2");
    for (step, gradient) in gradients.iter().enumerate() {
        optimiser.update(&mut values, gradient, &params(&stage, step));
    }
    assert!(relative_error(&values, &end) < 1e-6);
}

#[test]
fn the_rate_warms_up_and_then_decays_but_is_never_zero() {
    let rates = |keys| [0, 1, 2, 3, 4, 5].map(|step| learning_rate(&stage(keys), step) * 10.0);
    let linear = rates("warmup_steps = 2\nschedule = 'linear'");
    assert!(relative_error(&linear, &[0.5, 1.0, 1.0, 0.75, 0.5, 0.25]) < 1e-6);
    assert!(relative_error(&rates("schedule = 'cosine'"), &[1.0, 0.933, 0.75, 0.5, 0.25, 0.067]) < 1e-3);
}

#[test]
fn each_epoch_has_every_item_once() {
    let drawn: Vec<usize> = (0..7).flat_map(|step| crate::batch_indices(step, 3, 7, 1, "test")).collect();
    for epoch in drawn.chunks(7) {
        assert!((0..7).all(|item| epoch.contains(&item)));
    }
    assert_ne!(drawn[..7], drawn[7..14]);
}
