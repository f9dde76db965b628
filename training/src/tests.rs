//! The objective and the optimiser against PyTorch and TRL. `testdata/objectives.py` wrote the figures.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use corrobora_policy::{Adapter, Device, Mask, Network, Precision, Sample, SamplingParams, Token};
use serde::Deserialize;

use crate::learner::{self, Assignment, Pupil};
use crate::objective::{self, Batch, Episode, Measures};
use crate::optimiser::{AdamW, learning_rate};
use crate::recipe::{Grpo, Ratio, Stage};

const SHRINK: f32 = 0.9;
const STRIDE: usize = 47;

#[derive(Deserialize)]
struct Expected {
    adamw: Updates,
    cases: Vec<RunContext>,
}

#[derive(Deserialize)]
struct Updates {
    start: Vec<f32>,
    gradients: Vec<Vec<f32>>,
    end: Vec<f32>,
}

#[derive(Clone, Deserialize)]
struct RunContext {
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

pub(crate) fn tiny(name: &str) -> PathBuf {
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
            tokens[at].choice =
                Some(SamplingParams { temperature: 0.7, allowed: Some(Mask(allowed.as_slice().into())) });
        }
        Sample::of(tokens, self.sampled.clone()).unwrap()
    }
}

impl RunContext {
    fn run(&self, precision: Precision, pack_tokens: usize) -> (Vec<f32>, Measures) {
        let network = Network::load(&tiny(&self.model), Device::Cpu, Some(precision)).unwrap();
        let adapter = if self.has_adapter {
            Adapter::load(&tiny("adapter"), &network)
        } else {
            Adapter::whole(&network)
        }
        .unwrap();
        let episode = |it: &Rollout| Episode {
            advantage: it.advantage,
            calls: it.calls.iter().map(Call::sample).collect(),
        };
        let batch = Batch::Episodes {
            episodes: self.rollouts.iter().map(episode).collect(),
            reference: Arc::new(
                adapter.updated(|values| values.iter_mut().for_each(|value| *value *= SHRINK)),
            ),
            settings: Grpo { ratio: self.ratio, beta: 0.05, ..Grpo::default() },
        };
        batch.gradient(&network, &adapter, pack_tokens).unwrap()
    }
}

#[test]
fn a_stale_batch_is_clipped_and_has_the_loss_and_gradient_of_pytorch_and_of_trl() {
    for case in expected().cases {
        let (mut gradient, measures) = case.run(Precision::F32, usize::MAX);
        if case.has_adapter {
            // The maps that the adapter leaves out have no gradient.
            gradient.retain(|&slope| slope != 0.0);
        } else {
            gradient = gradient.into_iter().step_by(STRIDE).collect();
        }
        let errors = ((measures.loss / case.loss - 1.0).abs(), relative_error(&gradient, &case.gradient));
        println!("{} by {}: {errors:?}, {measures:?}", case.model, case.by);
        assert!(errors.0 < 1e-4 && errors.1 < 1e-4);
        assert!((0.1..0.9).contains(&measures.clipped) && measures.mismatch > 0.05 && measures.kl > 0.01);
    }
}

#[test]
fn the_fast_kernels_give_nearly_that_gradient() {
    let mut case = expected().cases.remove(1);
    // Rounding could move a token across the edge of the clip.
    case.rollouts.iter_mut().for_each(|rollout| rollout.advantage = rollout.advantage.abs());
    case.rollouts
        .iter_mut()
        .flat_map(|it| &mut it.calls)
        .flat_map(|call| &mut call.sampled)
        .for_each(|score| *score += 1.0);
    let error =
        relative_error(&case.run(Precision::Bf16, usize::MAX).0, &case.run(Precision::F32, usize::MAX).0);
    assert!(error < 0.05, "{error}");
}

#[test]
fn the_gradient_depends_neither_on_how_a_batch_is_split_nor_on_which_calls_are_run_once() {
    for mut case in expected().cases {
        let repeated = Call {
            sampled: case.rollouts[0].calls[0].sampled.iter().map(|it| it - 0.1).collect(),
            ..case.rollouts[0].calls[0].clone()
        };
        case.rollouts[3].calls.push(repeated);
        let (whole, measures) = case.run(Precision::F32, usize::MAX);
        for pack_tokens in [1, 60] {
            let (split, again) = case.run(Precision::F32, pack_tokens);
            assert!(relative_error(&split, &whole) < 1e-5 && (again.loss - measures.loss).abs() < 1e-6);
        }
    }
}

#[test]
fn a_token_that_is_not_scored_gets_no_gradient() {
    let network = Network::load(&tiny("qwen2"), Device::Cpu, Some(Precision::F32)).unwrap();
    let adapter = Adapter::whole(&network).unwrap();
    let gradient = |ids: [u32; 5], scored: usize| {
        let tokens = (0..).zip(ids).map(|(at, id)| Token::plain(id, at == scored)).collect();
        Batch::Lessons(vec![[tokens].into()]).gradient(&network, &adapter, usize::MAX).unwrap()
    };
    let (of_reply, measures) = gradient([5, 6, 7, 8, 9], 2);
    // What follows the one scored token could matter only by being scored itself.
    assert_eq!((&of_reply, measures.tokens), (&gradient([5, 6, 7, 100, 200], 2).0, 1));
    assert_ne!(of_reply, gradient([5, 6, 7, 8, 9], 3).0);
    assert!(Sample::of(vec![Token::plain(5, false), Token::plain(6, true)], vec![-1.0; 2]).is_none());
}

#[test]
fn the_loss_and_its_slopes_are_finite_at_log_ratios_of_a_hundred() {
    for (ratio, advantage) in [(Ratio::Token, 1.0), (Ratio::Token, -1.0), (Ratio::Rollout, -1.0)] {
        let (mut measures, settings) =
            (Measures { tokens: 3, ..Measures::default() }, Grpo { ratio, ..Grpo::default() });
        let slopes = objective::grpo(
            advantage,
            &[100.0, -100.0, 100.0],
            &[-100.0, 100.0, 0.5],
            &settings,
            &mut measures,
        );
        assert!(slopes.iter().chain([&measures.loss, &measures.kl]).all(|&value| (value as f32).is_finite()));
    }
}

fn stage(keys: &str) -> Stage {
    toml::from_str(&format!("name = 'test'\nsteps = 6\nlearning_rate = 0.1\n{keys}")).unwrap()
}

#[test]
fn two_roles_losses_are_added_and_a_batch_that_is_stale_or_not_finite_changes_nothing() {
    let (case, network) = (
        expected().cases.remove(0),
        Network::load(&tiny("qwen2"), Device::Cpu, Some(Precision::F32)).unwrap(),
    );
    let adapter = Arc::new(Adapter::whole(&network).unwrap());
    let pupil = Arc::new(Pupil { optimiser: AdamW::new(adapter.values().len()), adapter: adapter.clone() });
    let learn = |roles: &[(usize, f64)]| {
        let batch = |&(rollout, advantage): &(usize, f64)| {
            let calls = case.rollouts[rollout].calls.iter().map(Call::sample).collect();
            Batch::Episodes {
                episodes: vec![Episode { advantage, calls }],
                reference: adapter.clone(),
                settings: Grpo::default(),
            }
        };
        let batches = roles.iter().map(batch).collect();
        learner::learn(
            &network,
            &Assignment { pupil: pupil.clone(), batches, stage: stage(""), step: 0, lag: 0 },
        )
        .unwrap()
    };
    let [searcher, reader, both] = [&[(0, -1.0)][..], &[(1, -0.5)], &[(0, -1.0), (1, -0.5)]].map(learn);
    assert_eq!(both.measures.loss, searcher.measures.loss + reader.measures.loss);
    assert!(!both.is_skipped && both.pupil.adapter.values() != searcher.pupil.adapter.values());

    let skipped = learn(&[(0, -1.0), (1, f64::NAN)]);
    assert!(skipped.is_skipped && Arc::ptr_eq(&skipped.pupil, &pupil));

    let aged = |lag| {
        let (pupil, stage) = (pupil.clone(), stage("[grpo]\nahead = 1"));
        learner::learn(&network, &Assignment { pupil, batches: Vec::new(), stage, step: 2, lag }).err()
    };
    assert_eq!(aged(1), None);
    assert!(aged(2).unwrap().contains("2 steps old"));
}

#[test]
fn adamw_with_clipping_matches_pytorch() {
    let Updates { start: mut values, gradients, end } = expected().adamw;
    let (mut optimiser, stage) = (AdamW::new(values.len()), stage("betas = [0.8, 0.95]\nweight_decay = 0.2"));
    gradients
        .iter()
        .zip(0..)
        .for_each(|(gradient, step)| optimiser.update(&mut values, gradient, &stage, step));
    assert!(relative_error(&values, &end) < 1e-6);
}

#[test]
fn the_rate_warms_up_and_then_falls_but_is_never_nothing() {
    let rates = |keys| [0, 1, 2, 3, 4, 5].map(|step| learning_rate(&stage(keys), step) * 10.0);
    assert!(
        relative_error(&rates("warmup_steps = 2\nschedule = 'linear'"), &[0.5, 1.0, 1.0, 0.75, 0.5, 0.25])
            < 1e-6
    );
    assert!(relative_error(&rates("schedule = 'cosine'"), &[1.0, 0.933, 0.75, 0.5, 0.25, 0.067]) < 1e-3);
}

#[test]
fn each_pass_over_the_data_has_every_item_once() {
    let drawn: Vec<usize> = (0..7).flat_map(|step| crate::batch_of(step, 3, 7, 1, "test")).collect();
    for pass in drawn.chunks(7) {
        assert!((0..7).all(|item| pass.contains(&item)));
    }
    assert_ne!(drawn[..7], drawn[7..14]);
}
