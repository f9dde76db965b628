//! A trial is one question, answered by one variant with one seed, and scored.

use std::time::Instant;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::graph::Evidence;
use corrobora_agents::judge::{JudgeRequest, Judgement};
use corrobora_agents::outcome::{self, Answer, Outcome, RoleUsage, Status, Usage};
use corrobora_agents::rollout::RolloutError;
use corrobora_agents::rubric::Rubric;
use corrobora_agents::sharing;
use corrobora_agents::swarm::{RunRequest, RunResult, Swarm};
use corrobora_runtime::budget::{Cost, NANOS_PER_UNIT};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::Lease;
use corrobora_runtime::model::Role;
use corrobora_runtime::{FIRST_RELEASE, Failure, RELEASE};
use serde::{Deserialize, Serialize};

use super::scores::{CORRECT, Scores, gold_recall};
use super::{Error, Variant};
use crate::datasets::questions::Question;
use crate::metrics;

/// This replaces the text of a sealed question and its answer.
const SEALED: &str = "(sealed)";

/// A line of `results.jsonl`. It is read again on resuming: new fields need a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The question's position in its file, from 1.
    pub number: usize,
    pub id: Option<String>,
    pub question: String,
    pub accepted: Vec<String>,
    #[serde(flatten)]
    pub variant: Variant,
    pub seed: u64,
    pub run_id: String,
    /// The release that finished the run.
    #[serde(default = "first_release")]
    pub release: String,
    pub status: TrialStatus,
    /// Why the run failed, was cut short or was not judged.
    pub problems: Vec<String>,
    /// Whether resuming retries the run, as when a model or a source was down.
    pub is_provisional: bool,
    pub answer: Answer,
    /// The evidence that the answer cites.
    pub cited: Vec<Evidence>,
    #[serde(flatten)]
    pub scores: Scores,
    /// The usage is counted as if the run had shared no steps.
    pub usage: Usage,
    /// The part of the usage that earlier runs had paid for.
    pub shared_tokens: u64,
    pub shared_cost: f64,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialStatus {
    Complete,
    Partial,
    Failed,
}

fn first_release() -> String {
    FIRST_RELEASE.into()
}

impl Trial {
    /// Scores the stored answer by this release's rules. A sealed answer is not stored, and keeps its scores.
    pub fn rescore(&mut self) {
        if self.question != SEALED {
            self.scores.score_short_answer(&self.answer.short, &self.accepted);
        }
    }

    /// Takes the question's current answers, and drops the scores that depend on the former ones. Unless
    /// `has_same_rubrics_and_sources`, it drops the rubric score and gold recall too.
    pub fn replace_answers(&mut self, question: &Question, has_same_rubrics_and_sources: bool) {
        let Scores { citation_precision, citation_recall, duplicates, rubric, gold_recall, .. } = self.scores;
        self.scores = Scores { citation_precision, citation_recall, duplicates, ..Scores::default() };
        if has_same_rubrics_and_sources {
            self.scores.rubric = rubric;
            self.scores.gold_recall = gold_recall;
        }
        self.accepted = question.answers.clone();
    }

    /// Removes local paths, and all the text of a sealed question. `roots` are the corpus's URLs.
    pub fn shareable(mut self, question: &Question, roots: &[String]) -> Self {
        if question.is_sealed {
            self.question = SEALED.into();
            self.answer = Answer::default();
            self.answer.short = SEALED.into();
            self.accepted.clear();
            self.cited.clear();
            // An error may repeat a query.
            self.problems.fill(format!("`corrobora show {}` says what went wrong", self.run_id));
            self.problems.dedup();
        }
        for source in &mut self.cited {
            source.url = sharing::relative_url(&source.url, roots);
        }
        for problem in &mut self.problems {
            *problem = sharing::without_paths(problem, roots);
        }
        self
    }

    /// Returns the tokens and money that no other run had paid.
    pub fn spent(&self) -> (u64, f64) {
        let tokens = self.usage.prompt_tokens.saturating_add(self.usage.completion_tokens);
        (tokens.saturating_sub(self.shared_tokens), (self.usage.cost - self.shared_cost).max(0.0))
    }
}

pub struct TrialSpec<'a> {
    pub number: usize,
    pub question: &'a Question,
    pub variant: Variant,
    pub seed: u64,
    /// Whether the Judge grades short answers. It always grades rubrics.
    pub is_judged: bool,
}

impl TrialSpec<'_> {
    pub fn method(&self, base: &ResearchConfig) -> ResearchConfig {
        self.variant.apply_to(base, self.seed)
    }

    /// Runs and scores the trial, and ends its run in the journal. Only a failure that every run would meet is an error.
    pub async fn run(&self, swarm: &Swarm, lease: &Lease, request: RunRequest) -> Result<Trial, Error> {
        let started = Instant::now();
        let RunRequest { journal, run_id, reuse_from, .. } = &request;
        let result = Box::pin(swarm.research_in_detail(request.clone())).await;
        let RunResult { outcome, end, outage } = match result {
            Ok(result) => result,
            Err(fatal @ Failure::Fatal(_)) => {
                journal.fail_run(lease, fatal.to_string()).await?;
                return Err(Error::Failed(fatal.to_string()));
            }
            Err(error) => {
                RunResult { outcome: Err(error.to_string()), end: Default::default(), outage: None }
            }
        };
        let seconds = started.elapsed().as_secs_f64();
        let mut scores =
            Scores::from_outcome(self.question, outcome.as_ref().ok(), request.method.check_citations);
        let answer = outcome.is_ok().then_some(&end.answer);
        let judge_error = self.judge(swarm, &request, answer, &mut scores).await;

        let usage = outcome::usage_of(&journal.totals(run_id).await?);
        let (status, answer, mut problems) = match outcome {
            Ok(mut outcome) => {
                outcome.usage = usage.clone();
                let result = serde_json::json!(outcome).to_string();
                if outcome.status == Status::Complete {
                    journal.complete_run(lease, result).await?;
                    (TrialStatus::Complete, outcome.answer, outcome.shortfalls)
                } else {
                    journal.end_run_partial(lease, result).await?;
                    (TrialStatus::Partial, outcome.answer, outcome.shortfalls)
                }
            }
            Err(failure) => {
                journal.fail_run(lease, failure.clone()).await?;
                (TrialStatus::Failed, Answer::default(), vec![failure])
            }
        };
        problems.extend(outage.iter().map(|outage| format!("there was an outage: {outage}")));
        let judge_problem = judge_error.map(describe_judge_error).transpose()?;
        let is_provisional = status == TrialStatus::Failed || outage.is_some() || judge_problem.is_some();
        problems.extend(judge_problem);
        let shared = journal.reused_cost(run_id, reuse_from).await?;
        Ok(Trial {
            number: self.number,
            id: self.question.id.clone(),
            question: self.question.question.clone(),
            accepted: self.question.answers.clone(),
            variant: self.variant,
            seed: self.seed,
            run_id: run_id.clone(),
            release: RELEASE.into(),
            is_provisional,
            cited: end.graph.evidence.into_iter().filter(|it| answer.citations.contains(&it.id)).collect(),
            shared_tokens: shared.tokens,
            shared_cost: shared.nanos as f64 / NANOS_PER_UNIT,
            status,
            problems,
            answer,
            scores,
            usage,
            seconds,
        })
    }

    /// Gives a stored trial the scores that it lacks, with no new research. `outcome` is the journal's, if it still has
    /// the run. The Judge's calls go into the `request`'s run.
    pub async fn complete_scores(
        &self,
        swarm: &Swarm,
        request: &RunRequest,
        mut trial: Trial,
        outcome: Option<Outcome>,
    ) -> Result<Trial, Error> {
        if let Some(outcome) = outcome {
            trial.scores.gold_recall = gold_recall(self.question, &outcome.graph.evidence);
            if trial.question == SEALED {
                trial.question = outcome.question;
                trial.answer = outcome.answer;
                trial.accepted = self.question.answers.clone();
            }
        } else if trial.question == SEALED {
            return Ok(Trial { is_provisional: true, ..trial });
        }
        trial.rescore();
        let judge_usage = async || {
            let mut usage = outcome::usage_of(&request.journal.totals(&request.run_id).await?);
            Ok::<_, Error>(usage.roles.remove(Role::Judge.name()).unwrap_or_default())
        };
        let before = judge_usage().await?;
        let answer = (trial.status != TrialStatus::Failed).then_some(&trial.answer);
        let judge_error = self.judge(swarm, request, answer, &mut trial.scores).await;
        add_judge_usage(&mut trial.usage, &before, &judge_usage().await?);
        if let Some(error) = judge_error {
            trial.problems.push(describe_judge_error(error)?);
            trial.is_provisional = true;
        }
        Ok(trial)
    }

    /// Fills in the verdict and the rubric score, and returns the Judge's last error if either is still missing.
    /// A run that failed has no `answer`, and counts as wrong.
    async fn judge(
        &self,
        swarm: &Swarm,
        request: &RunRequest,
        answer: Option<&Answer>,
        scores: &mut Scores,
    ) -> Option<RolloutError> {
        let Question { answers, rubrics, .. } = self.question;
        let needs_verdict = self.is_judged && !answers.is_empty();
        let Some(Answer { short, text, .. }) = answer else {
            if needs_verdict {
                scores.set_verdict(Judgement { score: 0.0, is_relevant: true });
            }
            scores.rubric = rubrics.first().map(|_| 0.0);
            return None;
        };
        let ask_judge = async |step_key, items: Vec<JudgeRequest>| -> Result<Vec<_>, _> {
            // The run's budget does not apply to grading it.
            let events = Sink::discard();
            let request = RunRequest { budget: Cost::UNLIMITED, time_limit: None, events, ..request.clone() };
            Box::pin(swarm.judge(request, step_key, &items)).await.into_iter().collect()
        };
        let mut last_error = None;
        let predicted = if short.is_empty() { text } else { short };
        if needs_verdict && metrics::exact_match(predicted, answers) > 0.0 {
            scores.set_verdict(CORRECT);
        } else if needs_verdict && scores.correct.is_none() {
            let item = JudgeRequest::Verdict { accepted: answers.clone(), answer: predicted.clone() };
            match ask_judge("short-answer", vec![item]).await {
                Ok(judgements) => scores.set_verdict(judgements[0]),
                Err(error) => last_error = Some(error),
            }
        }
        if !rubrics.is_empty() && scores.rubric.is_none() {
            let item = |it: &Rubric| JudgeRequest::Rubric { answer: text.clone(), rubric: it.text.clone() };
            match ask_judge("rubric", rubrics.iter().map(item).collect()).await {
                Ok(judgements) => {
                    let scored =
                        rubrics.iter().zip(&judgements).map(|(rubric, it)| (rubric.weight, it.score));
                    scores.rubric = Some(100.0 * metrics::rubric(scored));
                }
                Err(error) => last_error = Some(error),
            }
        }
        last_error
    }
}

/// A misconfigured Judge ends the experiment. Any other error becomes one of the trial's problems.
fn describe_judge_error(error: RolloutError) -> Result<String, Error> {
    match error {
        RolloutError::Misconfigured(reason) => Err(Error::Failed(reason)),
        error => Ok(format!("the Judge gave no ruling: {error}")),
    }
}

/// Adds what the Judge used between two readings to the totals and to the Judge's own entry.
fn add_judge_usage(usage: &mut Usage, before: &RoleUsage, after: &RoleUsage) {
    if after == before {
        return;
    }
    let judge = usage.roles.entry(Role::Judge.name().into()).or_default();
    let add = |total: &mut u64, judge_total: &mut u64, count: fn(&RoleUsage) -> u64| {
        *total = total.saturating_add(count(after) - count(before));
        *judge_total = judge_total.saturating_add(count(after) - count(before));
    };
    add(&mut usage.model_calls, &mut judge.model_calls, |it| it.model_calls);
    add(&mut usage.prompt_tokens, &mut judge.prompt_tokens, |it| it.prompt_tokens);
    add(&mut usage.cached_tokens, &mut judge.cached_tokens, |it| it.cached_tokens);
    add(&mut usage.completion_tokens, &mut judge.completion_tokens, |it| it.completion_tokens);
    usage.cost += after.cost - before.cost;
    judge.cost += after.cost - before.cost;
    judge.seconds += after.seconds - before.seconds;
}
