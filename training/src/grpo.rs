//! Makes one GRPO step's batch:
//!
//! 1. It draws the step's questions, and samples a group of rollouts for each through the real actors.
//! 2. It scores each group, and samples again any that an outage spoiled.
//! 3. It turns the rewards into advantages, and the rollouts into episodes.

mod advantage;
mod episodes;
mod group;
mod models;
pub(crate) mod pipeline;
mod remote;
mod summary;

use std::sync::Arc;
use std::time::{Duration, Instant};

use corrobora_agents::config::{Approach, ResearchConfig};
use corrobora_agents::rollout::{Rollout, RolloutError};
use corrobora_agents::task_context::TaskContext;
use corrobora_policy::{Policy, Sample};
use corrobora_runtime::Failure;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::{Instrument, info_span};

use crate::batch::Episode;
use crate::metrics::Scalars;
use crate::pause::LONG_OUTAGE_ATTEMPTS;
use crate::recipe::{Grpo, Stage};
use crate::reward::grading::{self, Score};
use crate::reward::judge_client::{JudgeClient, ReplyCounts, is_outage};
use crate::reward::rubrics::{self, RubricBuffer, RubricBuffers, RubricStep, ScoredRubric};
use crate::training_context::{MAX_CONCURRENT_RUNS, OpenRun, Runner, TrainingContext};
use crate::{Error, batch_indices, seeded_rng};
use group::{GroupConfig, GroupRollouts, GroupSampler};
use pipeline::RubricView;
pub use remote::RolloutWorker;

/// How many sets of questions a stage's first step tries before training gives up.
const MAX_FIRST_STEP_ATTEMPTS: usize = 3;

struct StepSampler {
    runner: Runner,
    stage: Stage,
    config: Grpo,
    /// It counts from 0 within the stage.
    step: usize,
    /// How many steps the earlier stages made.
    earlier_steps: usize,
    /// How many steps, over all stages, went into `policy`.
    version: usize,
    policy: Policy,
    /// The roles that do not train use these weights.
    frozen: Policy,
    rubrics: RubricView,
}

pub(crate) struct SampledStep {
    /// There is a list for each role that trains. Their losses are added.
    pub episodes: Vec<Vec<Episode>>,
    /// The age, in steps, of the oldest weights that sampled them.
    pub lag: usize,
    pub metrics: Scalars,
    /// It has only the buffers of this step's questions.
    pub buffers: RubricBuffers,
    pub rubrics: Vec<RubricStep>,
}

struct ScoredRollout {
    reward: f64,
    score: Score,
    shadow_score: Option<f64>,
    follow_ups: usize,
    tool_calls: u64,
    is_blank: bool,
}

struct ScoredGroup {
    question_index: usize,
    /// The indices are the trained role, the rollout and the call.
    calls: Vec<Vec<Vec<Sample>>>,
    version: usize,
    rollouts: Vec<Result<ScoredRollout, RolloutError>>,
    buffer: RubricBuffer,
    rubrics: Vec<ScoredRubric>,
    judge_replies: ReplyCounts,
    evolver_replies: ReplyCounts,
    rollout_time: Duration,
    grading_time: Duration,
}

impl StepSampler {
    /// `draw` is 0 unless the step has had to turn to other questions.
    fn question_indices(&self, draw: usize) -> Vec<usize> {
        let TrainingContext { train, method, .. } = &*self.runner.context;
        batch_indices(self.step, self.config.questions, train.len(), method.seed, (&self.stage.name, draw))
    }

    /// It counts from 1 through all the stages, as the metrics do.
    fn global_step(&self) -> usize {
        self.earlier_steps + self.step + 1
    }

    async fn sample(self) -> Result<SampledStep, Error> {
        let TrainingContext { train, method, .. } = &*self.runner.context;
        let groups = self.sample_groups().await?;
        let mut metrics = summary::summarise(&groups, &self.config);
        let version = groups.iter().map(|group| group.version).min().unwrap_or(self.version);
        let lag = (self.earlier_steps + self.step).saturating_sub(version);
        metrics.extend([("policy_version", version as f64), ("lag", lag as f64)]);

        let mut buffers = RubricBuffers::new();
        let mut rubrics = Vec::new();
        let mut rewarded = Vec::new();
        let mut rng = seeded_rng(method.seed, (&self.stage.name, self.step, "episodes"));
        for group in groups {
            let question = &train[group.question_index];
            if !group.rubrics.is_empty() {
                buffers.insert(rubrics::buffer_key(question), Arc::new(group.buffer));
                let question = question.question.clone();
                rubrics.push(RubricStep { step: self.global_step(), question, rubrics: group.rubrics });
            }
            let mut rewards = rewards(&group.rollouts);
            if self.config.shuffle_rewards {
                rng.shuffle(&mut rewards);
            }
            rewarded.push((group.calls, rewards));
        }
        let episodes = episodes::from_groups(rewarded, &self.config, &mut rng);
        Ok(SampledStep { episodes, lag, metrics, buffers, rubrics })
    }

    /// Pauses and samples again until some rollout has a reward and fewer than half are lost to an outage.
    async fn sample_groups(&self) -> Result<Vec<ScoredGroup>, Error> {
        let mut groups: Vec<Option<ScoredGroup>> = (0..self.config.questions).map(|_| None).collect();
        let mut pause = self.runner.context.pauses.pause();
        let mut draw = 0;
        for attempt in 1.. {
            let questions = self.question_indices(draw);
            let slots: Vec<usize> = (0..groups.len()).filter(|&slot| groups[slot].is_none()).collect();
            let sampled = stream::iter(slots.clone()).map(|slot| {
                let span = info_span!("rollout_group", step = self.global_step(), question = questions[slot]);
                Box::pin(self.sample_group(questions[slot], draw, slot)).instrument(span)
            });
            let sampled: Vec<ScoredGroup> = sampled.buffered(MAX_CONCURRENT_RUNS).try_collect().await?;
            slots.into_iter().zip(sampled).for_each(|(slot, group)| groups[slot] = Some(group));

            let rollouts: Vec<_> = groups.iter().flatten().flat_map(|group| &group.rollouts).collect();
            let errors = rollouts.iter().filter_map(|rollout| rollout.as_ref().err());
            let Some(error) = errors.min_by_key(|error| !error.is_outage()).cloned() else { break };
            let outages = rollouts.iter().filter(|rollout| is_outage(rollout)).count();
            // A blank answer is scored with no Judge, so it does not show that the Judge works.
            let none_judged = rollouts.iter().copied().flatten().all(|rollout| rollout.is_blank);
            if !none_judged && 2 * outages < rollouts.len() {
                self.runner.context.warn(format!("a rollout got no reward: {error}"));
                break;
            } else if outages == 0 && self.step == 0 && attempt >= MAX_FIRST_STEP_ATTEMPTS {
                // Nothing has worked yet, and no service is down, so something is set up wrongly.
                return Err(Error::Failed(format!("no rollout of step 1 got a reward: {error}")));
            }
            for group in &mut groups {
                group.take_if(|group| none_judged || group.rollouts.iter().any(is_outage));
            }
            // The step keeps its questions through an outage, until it lasts so long that they may be the cause.
            let redraws = outages == 0 || attempt >= LONG_OUTAGE_ATTEMPTS && attempt % 2 == 0;
            draw = if redraws { attempt } else { 0 };
            self.runner.prune_journal().await?;
            pause.wait(format!("too few rollouts get a reward: {error}")).await;
        }
        Ok(groups.into_iter().flatten().collect())
    }

    async fn sample_group(
        &self,
        question_index: usize,
        draw: usize,
        slot: usize,
    ) -> Result<ScoredGroup, Error> {
        let started = Instant::now();
        let context = &self.runner.context;
        let question = &context.train[question_index];
        let seed = seeded_rng(context.method.seed, (&self.stage.name, self.step, draw, slot)).u64(..);
        let mut pause = context.pauses.pause();
        let (run, GroupRollouts { attempts, calls, version }) = loop {
            let run = self.runner.start_run(question).await?;
            match Box::pin(self.roll_out(&run, seed)).await {
                // A group that finds no worker waits for one. It is never left out.
                Err(Failure::Transient(reason)) => {
                    run.fail(reason.clone()).await?;
                    self.runner.prune_journal().await?;
                    pause.wait(reason).await;
                }
                result => break (run, result?),
            }
        };
        drop(pause);
        let rollout_time = started.elapsed();

        let finished = Vec::from_iter(attempts.iter().flatten());
        let client = JudgeClient::new(&run);
        let mut buffer = self.rubrics.buffer(question).await;
        let (scores, rubrics) = grading::score_group(&client, &self.config, &finished, &mut buffer).await;
        let mut scores = scores.into_iter();
        let rollouts = Vec::from_iter(attempts.iter().map(|attempt| {
            let rollout = attempt.as_ref().map_err(RolloutError::clone)?;
            Ok(self.reward(rollout, scores.next().expect("each finished rollout has a score")?))
        }));
        let step = self.global_step();
        let result =
            serde_json::json!({"step": step, "policy_version": version, "rewards": rewards(&rollouts)});
        run.complete(result.to_string()).await?;

        Ok(ScoredGroup {
            question_index,
            calls,
            version,
            rollouts,
            buffer,
            rubrics,
            judge_replies: client.judge_replies,
            evolver_replies: client.evolver_replies,
            rollout_time,
            grading_time: started.elapsed() - rollout_time,
        })
    }

    async fn roll_out(&self, run: &OpenRun<'_>, seed: u64) -> Result<GroupRollouts, Failure> {
        let context = run.context;
        let Grpo { rollouts, temperature, .. } = self.config;
        let config =
            &GroupConfig { rollouts, temperature, trained_roles: context.trained_roles(&self.stage) };
        let sampler = &GroupSampler::new(config.clone(), self.version, &self.policy, &self.frozen);
        let method = ResearchConfig { seed, ..context.method.clone() };
        let request = run.request(method, context.bind_policy(|role| sampler.model_for(role)));
        let submit = |task: TaskContext| async move {
            let payload = || remote::payload(self, config, &task);
            context.queue.run(&task.scope, payload, sampler.roll_out(&task)).await
        };
        match context.swarm.in_run(request.for_group_of(rollouts), submit).await {
            Err(Failure::Permanent(reason)) => {
                Ok(sampler.attach_calls(vec![Err(RolloutError::Failed(reason)); rollouts]))
            }
            result => result,
        }
    }

    fn reward(&self, rollout: &Rollout, (score, shadow_score): (Score, Option<f64>)) -> ScoredRollout {
        let reward = match self.runner.context.method.approach {
            Approach::Argus => advantage::contrastive_reward(score.value, shadow_score, self.config.lambda),
            _ => score.value,
        };
        let follow_ups = rollout.queries.iter().filter(|query| query.round > 1).count();
        let is_blank = rollout.end.statements.is_empty();
        ScoredRollout { reward, score, shadow_score, follow_ups, tool_calls: rollout.tool_calls, is_blank }
    }
}

fn rewards(rollouts: &[Result<ScoredRollout, RolloutError>]) -> Vec<Option<f64>> {
    rollouts.iter().map(|rollout| Some(rollout.as_ref().ok()?.reward)).collect()
}
