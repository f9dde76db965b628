//! A step's groups of rollouts, sampled through the real actors and graded.

mod cast;
mod episodes;
mod models;
mod remote;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use corrobora_agents::method::{Approach, ResearchConfig};
use corrobora_agents::rollout::{Rollout, RolloutError};
use corrobora_agents::task_context::TaskContext;
use corrobora_eval::questions::Question;
use corrobora_policy::{Policy, Sample};
use corrobora_runtime::Failure;
use corrobora_runtime::journal::{Journal, Lease};
use futures::{StreamExt, TryStreamExt, stream};

use crate::event::TrainingEvent;
use crate::grading::{self, Graded, Mark};
use crate::objective::Episode;
use crate::panel::{Panel, is_outage};
use crate::pause::LONG_PAUSE;
use crate::pipeline::Ledger;
use crate::recipe::{Grpo, Stage};
use crate::rubrics::{self, Buffer, Buffers, RubricStep, ScoredRubric};
use crate::training_context::{self, RUNS_AT_ONCE, TrainingContext};
use crate::{Error, advantage, batch_of, random};
use cast::{Cast, Direction, RolledOut};
pub use remote::RolloutWorker;

/// Of a stage's first step, each on other questions.
const TRIES_OF_A_FIRST_STEP: usize = 3;

pub(crate) struct Sampling {
    pub training_context: Arc<TrainingContext>,
    pub journal: Journal,
    pub stage: Stage,
    pub settings: Grpo,
    /// Within the stage, from 0.
    pub step: usize,
    /// The steps of the stages before.
    pub earlier_steps: usize,
    /// How many steps of all the stages went into `pupil`.
    pub version: usize,
    pub pupil: Policy,
    /// For the roles that do not train.
    pub fixed: Policy,
    pub ledger: Ledger,
}

pub(crate) struct Sampled {
    /// For each role that trains. Their losses are added.
    pub episodes: Vec<Vec<Episode>>,
    /// How many steps old the oldest weights were that sampled them.
    pub lag: usize,
    pub metrics: BTreeMap<&'static str, f64>,
    /// Only those of this step's questions.
    pub buffers: Buffers,
    pub rubrics: Vec<RubricStep>,
}

struct Grade {
    reward: f64,
    after: Mark,
    before: Option<f64>,
    follow_ups: usize,
    tool_calls: u64,
    is_blank: bool,
}

struct Group {
    /// Its place among the training questions.
    question: usize,
    /// For each role that trains, and each rollout, its calls.
    calls: Vec<Vec<Vec<Sample>>>,
    version: usize,
    grades: Vec<Result<Grade, RolloutError>>,
    buffer: Buffer,
    rubrics: Vec<ScoredRubric>,
    /// The Judge's and the evolver's.
    replies: [[usize; 2]; 2],
    /// Of the rollouts, and of grading them.
    times: [Duration; 2],
}

impl Sampling {
    /// Places among the training questions.
    pub fn questions(&self, draw: usize) -> Vec<usize> {
        let TrainingContext { train, method, .. } = &*self.training_context;
        batch_of(self.step, self.settings.questions, train.len(), method.seed, (&self.stage.name, draw))
    }

    pub async fn sample(self) -> Result<Sampled, Error> {
        let (groups, train) = (self.groups().await?, &self.training_context.train);
        let mut metrics = summary::of(&groups, &self.settings);
        let version = groups.iter().map(|group| group.version).min().unwrap_or(self.version);
        let lag = (self.earlier_steps + self.step).saturating_sub(version);
        metrics.extend([("policy_version", version as f64), ("lag", lag as f64)]);
        let (mut buffers, mut rubrics, mut rewarded) = (Buffers::new(), Vec::new(), Vec::new());
        let mut random = random(self.training_context.method.seed, (&self.stage.name, self.step, "episodes"));
        for group in groups {
            let question = &train[group.question];
            if !group.rubrics.is_empty() {
                buffers.insert(rubrics::key(question), Arc::new(group.buffer));
                let (step, question) = (self.earlier_steps + self.step + 1, question.question.clone());
                rubrics.push(RubricStep { step, question, rubrics: group.rubrics });
            }
            let mut rewards = rewards(&group.grades);
            if self.settings.shuffle_rewards {
                random.shuffle(&mut rewards);
            }
            rewarded.push((group.calls, rewards));
        }
        Ok(Sampled {
            episodes: episodes::of_groups(rewarded, &self.settings, &mut random),
            lag,
            metrics,
            buffers,
            rubrics,
        })
    }

    /// Some rollout of them has a grade, and fewer than half were lost to an outage. Until then it pauses.
    async fn groups(&self) -> Result<Vec<Group>, Error> {
        let mut groups: Vec<Option<Group>> = (0..self.settings.questions).map(|_| None).collect();
        let (mut pause, mut draw) = (self.training_context.pauses.pause(), 0);
        for tries in 1.. {
            let (chosen, slots) =
                (self.questions(draw), (0..groups.len()).filter(|&slot| groups[slot].is_none()));
            let slots: Vec<usize> = slots.collect();
            let made = stream::iter(slots.clone()).map(|slot| self.group(chosen[slot], draw, slot));
            let made: Vec<Group> = made.buffered(RUNS_AT_ONCE).try_collect().await?;
            slots.into_iter().zip(made).for_each(|(slot, group)| groups[slot] = Some(group));

            let grades: Vec<_> = groups.iter().flatten().flat_map(|group| &group.grades).collect();
            let lapses = grades.iter().filter_map(|grade| grade.as_ref().err());
            let Some(lapse) = lapses.min_by_key(|lapse| !lapse.is_outage()).cloned() else { break };
            let lost = grades.iter().filter(|grade| is_outage(grade)).count();
            // A blank answer is graded with no Judge, so it does not show that one is at work.
            let is_barren = grades.iter().copied().flatten().all(|grade| grade.is_blank);
            if !is_barren && 2 * lost < grades.len() {
                self.training_context
                    .events
                    .send(TrainingEvent::Warning(format!("a rollout got no reward: {lapse}")));
                break;
            } else if lost == 0 && self.step == 0 && tries >= TRIES_OF_A_FIRST_STEP {
                // Nothing has worked yet, and no service is down, so something is set up wrongly.
                return Err(Error::Failed(format!("no rollout of step 1 got a reward: {lapse}")));
            }
            for group in &mut groups {
                group.take_if(|group| is_barren || group.grades.iter().any(is_outage));
            }
            // Through an outage the step keeps its questions, until it seems that the fault may lie with them.
            draw = if lost == 0 || tries >= LONG_PAUSE && tries % 2 == 0 { tries } else { 0 };
            self.journal.keep_newest_runs(self.training_context.kept_runs).await?;
            pause.wait(format!("too few rollouts get a reward: {lapse}")).await;
        }
        Ok(groups.into_iter().flatten().collect())
    }

    async fn group(&self, at: usize, draw: usize, slot: usize) -> Result<Group, Error> {
        let (Self { training_context, journal, settings, .. }, started) = (self, Instant::now());
        let question = &training_context.train[at];
        let seed = random(training_context.method.seed, (&self.stage.name, self.step, draw, slot)).u64(..);
        let mut pause = training_context.pauses.pause();
        let (lease, RolledOut { attempts, calls, version }) = loop {
            let lease = training_context::start(journal, question).await?;
            match Box::pin(self.roll_out(&lease, question, seed)).await {
                // No group is left out for want of a worker.
                Err(Failure::Transient(reason)) => {
                    journal.fail_run(&lease, reason.clone()).await?;
                    journal.keep_newest_runs(training_context.kept_runs).await?;
                    pause.wait(reason).await;
                }
                rolled_out => break (lease, rolled_out?),
            }
        };
        drop(pause);
        let rolled_out = started.elapsed();

        let (rollouts, panel) = (
            Vec::from_iter(attempts.iter().flatten()),
            Panel::new(training_context, journal, &lease, question),
        );
        let mut buffer = self.ledger.buffer(question).await;
        let Graded { marks, rubrics } = grading::grade(&panel, settings, &rollouts, &mut buffer).await;
        let mut marks = marks.into_iter();
        let grades = attempts.iter().map(|attempt| {
            let rollout = attempt.as_ref().map_err(RolloutError::clone)?;
            Ok(self.grade(rollout, marks.next().expect("each rollout has a mark")?))
        });
        let grades: Vec<_> = grades.collect();
        let step = self.earlier_steps + self.step + 1;
        let result =
            serde_json::json!({"step": step, "policy_version": version, "rewards": rewards(&grades)});
        journal.complete_run(&lease, result.to_string()).await?;

        Ok(Group {
            question: at,
            calls,
            version,
            replies: [panel.judged.get(), panel.written.get()],
            times: [rolled_out, started.elapsed() - rolled_out],
            grades,
            buffer,
            rubrics,
        })
    }

    async fn roll_out(&self, lease: &Lease, question: &Question, seed: u64) -> Result<RolledOut, Failure> {
        let (Self { training_context, journal, .. }, Grpo { rollouts, temperature, .. }) =
            (self, &self.settings);
        let direction = &Direction {
            rollouts: *rollouts,
            temperature: *temperature,
            pupils: training_context.pupils(&self.stage),
        };
        let cast = &Cast::new(direction.clone(), self.version, &self.pupil, &self.fixed);
        let (method, models) = (
            ResearchConfig { seed, ..training_context.method.clone() },
            training_context.cast(|role| cast.model_of(role)),
        );
        let run_request =
            training_context.run_request(journal, lease, question, method, models).for_group_of(*rollouts);
        let submit = |task_context: TaskContext| async move {
            training_context
                .queue
                .run(
                    &task_context.scope,
                    || remote::order(self, direction, &task_context),
                    cast.roll_out(&task_context),
                )
                .await
        };
        match training_context.swarm.in_run(run_request, submit).await {
            Err(Failure::Permanent(poisonous)) => {
                Ok(cast.with_calls(vec![Err(RolloutError::Failed(poisonous)); *rollouts]))
            }
            rolled_out => rolled_out,
        }
    }

    fn grade(&self, rollout: &Rollout, (after, before): (Mark, Option<f64>)) -> Grade {
        let reward = match self.training_context.method.approach {
            Approach::Argus => advantage::contrastive(after.score, before, self.settings.lambda),
            _ => after.score,
        };
        let follow_ups = rollout.queries.iter().filter(|query| query.round > 1).count();
        Grade {
            reward,
            after,
            before,
            follow_ups,
            tool_calls: rollout.tool_calls,
            is_blank: rollout.end.statements.is_empty(),
        }
    }
}

fn rewards(grades: &[Result<Grade, RolloutError>]) -> Vec<Option<f64>> {
    grades.iter().map(|grade| Some(grade.as_ref().ok()?.reward)).collect()
}
