//! One question, answered one way and scored.

use std::time::Instant;

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::graph::Evidence;
use corrobora_agents::judge::{JudgeRequest, Judgement};
use corrobora_agents::method::ResearchConfig;
use corrobora_agents::outcome::{self, Answer, Outcome, RoleUsage, Status, Usage};
use corrobora_agents::rollout::RolloutError;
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
use crate::questions::Question;
use crate::scoring;

/// Stands in for the text of a sealed question and its answer.
const SEALED: &str = "(sealed)";

/// A line of `results.jsonl`. It is read again on resuming: new fields need a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The question's place in its file, from 1.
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
    /// Why it failed, fell short or was not judged.
    pub problems: Vec<String>,
    /// A model or a source was down, so resuming takes it up again.
    pub is_provisional: bool,
    pub answer: Answer,
    /// The evidence that the answer cites.
    pub cited: Vec<Evidence>,
    #[serde(flatten)]
    pub scores: Scores,
    /// As if it had run alone.
    pub usage: Usage,
    /// The part of that which earlier runs had paid.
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
    /// Scores its stored answer by this release's rules. A sealed one is not stored, and keeps its scores.
    pub fn rescore(&mut self) {
        if self.question != SEALED {
            self.scores.match_answer(&self.answer.short, &self.accepted);
        }
    }

    /// Takes the question's present answers, and drops the scores that rest on its former ones. Unless
    /// `has_same_rubrics_and_sources`, it drops the scores by those too.
    pub fn replace_key(&mut self, question: &Question, has_same_rubrics_and_sources: bool) {
        let Scores { citation_precision, citation_recall, duplicates, rubric, gold_recall, .. } = self.scores;
        self.scores = Scores { citation_precision, citation_recall, duplicates, ..Scores::default() };
        if has_same_rubrics_and_sources {
            (self.scores.rubric, self.scores.gold_recall) = (rubric, gold_recall);
        }
        self.accepted = question.answers.clone();
    }

    /// Without this machine's paths, and of a sealed question without any text. `roots` are the corpus's URLs.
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

    /// Tokens and money that no other run had paid.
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
    /// Whether the Judge rules on short answers. It always does on rubrics.
    pub is_judged: bool,
}

impl TrialSpec<'_> {
    pub fn method(&self, base: &ResearchConfig) -> ResearchConfig {
        self.variant.applied_to(base, self.seed)
    }

    /// Sees the run to its end in the journal. Only a failure that every other run would meet too is an error.
    pub async fn carry_out(
        &self,
        swarm: &Swarm,
        lease: &Lease,
        run_request: RunRequest,
    ) -> Result<Trial, Error> {
        let (started, RunRequest { journal, run_id, reuse_from, .. }) = (Instant::now(), &run_request);
        let RunResult { outcome, end, outage } =
            match Box::pin(swarm.research_in_detail(run_request.clone())).await {
                Ok(run_result) => run_result,
                Err(fatal @ Failure::Fatal(_)) => {
                    journal.fail_run(lease, fatal.to_string()).await?;
                    return Err(Error::Failed(fatal.to_string()));
                }
                Err(failure) => {
                    RunResult { outcome: Err(failure.to_string()), end: CitedAnswer::default(), outage: None }
                }
            };
        let seconds = started.elapsed().as_secs_f64();
        let mut scores = Scores::of(self.question, outcome.as_ref().ok(), run_request.method.check_citations);
        let lapse = match &outcome {
            Ok(_) => self.judge(swarm, &run_request, &end.answer, &mut scores).await,
            Err(_) => self.forfeit(&mut scores),
        };

        let usage = outcome::usage_of(&journal.totals(run_id).await?);
        let (status, answer, mut problems) = match outcome {
            Ok(mut outcome) => {
                outcome.usage = usage.clone();
                let result = serde_json::json!(outcome).to_string();
                let status = match outcome.status {
                    Status::Complete => {
                        journal.complete_run(lease, result).await.map(|()| TrialStatus::Complete)
                    }
                    _ => journal.end_run_partial(lease, result).await.map(|()| TrialStatus::Partial),
                };
                (status?, outcome.answer, outcome.shortfalls)
            }
            Err(failure) => {
                journal.fail_run(lease, failure.clone()).await?;
                (TrialStatus::Failed, Answer::default(), vec![failure])
            }
        };
        if let Some(RolloutError::Misconfigured(reason)) = lapse {
            return Err(Error::Failed(reason));
        }
        problems.extend(outage.iter().map(|outage| format!("there was an outage: {outage}")));
        problems.extend(lapse.iter().map(|lapse| format!("the Judge gave no ruling: {lapse}")));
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
            is_provisional: status == TrialStatus::Failed || outage.is_some() || lapse.is_some(),
            cited: end
                .graph
                .evidence
                .into_iter()
                .filter(|source| answer.citations.contains(&source.id))
                .collect(),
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
    /// the run. The Judge's calls go into the `run_request`'s run.
    pub async fn complete_scores(
        &self,
        swarm: &Swarm,
        run_request: &RunRequest,
        mut trial: Trial,
        outcome: Option<Outcome>,
    ) -> Result<Trial, Error> {
        if let Some(outcome) = outcome {
            trial.scores.gold_recall = gold_recall(self.question, &outcome.graph.evidence);
            if trial.question == SEALED {
                (trial.question, trial.answer) = (outcome.question, outcome.answer);
                trial.accepted = self.question.answers.clone();
            }
        } else if trial.question == SEALED {
            return Ok(Trial { is_provisional: true, ..trial });
        }
        trial.rescore();
        let judge_usage = async || {
            let mut usage = outcome::usage_of(&run_request.journal.totals(&run_request.run_id).await?);
            Ok::<_, Error>(usage.roles.remove(Role::Judge.name()).unwrap_or_default())
        };
        let before = judge_usage().await?;
        let lapse = match trial.status {
            TrialStatus::Failed => self.forfeit(&mut trial.scores),
            _ => self.judge(swarm, run_request, &trial.answer, &mut trial.scores).await,
        };
        add_increase(&mut trial.usage, Role::Judge, &before, &judge_usage().await?);
        match lapse {
            Some(RolloutError::Misconfigured(reason)) => return Err(Error::Failed(reason)),
            Some(lapse) => {
                trial.problems.push(format!("the Judge gave no ruling: {lapse}"));
                trial.is_provisional = true;
            }
            None => {}
        }
        Ok(trial)
    }

    fn has_verdict(&self) -> bool {
        self.is_judged && !self.question.answers.is_empty()
    }

    /// A run that failed has answered wrongly.
    fn forfeit(&self, scores: &mut Scores) -> Option<RolloutError> {
        if self.has_verdict() {
            scores.set_verdict(Judgement { score: 0.0, is_relevant: true });
        }
        scores.rubric = self.question.rubrics.first().map(|_| 0.0);
        None
    }

    /// Gives why a score is missing, if one is.
    async fn judge(
        &self,
        swarm: &Swarm,
        run_request: &RunRequest,
        answer: &Answer,
        scores: &mut Scores,
    ) -> Option<RolloutError> {
        let (Question { answers, rubrics, .. }, mut lapses) = (self.question, Vec::new());
        let rule = async |place, matters: Vec<JudgeRequest>| {
            // A run's budget is not for those who grade it.
            let run_request = RunRequest {
                budget: Cost::UNLIMITED,
                time_limit: None,
                events: Sink::discard(),
                ..run_request.clone()
            };
            Box::pin(swarm.judge(run_request, place, &matters))
                .await
                .into_iter()
                .collect::<Result<Vec<_>, _>>()
        };
        let said = if answer.short.is_empty() { &answer.text } else { &answer.short };
        if self.has_verdict() && scoring::exact_match(said, answers) > 0.0 {
            scores.set_verdict(CORRECT);
        } else if self.has_verdict() && scores.correct.is_none() {
            let matter = JudgeRequest::Verdict { accepted: answers.clone(), answer: said.clone() };
            match rule("short-answer", vec![matter]).await {
                Ok(rulings) => scores.set_verdict(rulings[0]),
                Err(lapse) => lapses.push(lapse),
            }
        }
        if !rubrics.is_empty() && scores.rubric.is_none() {
            let matters = rubrics
                .iter()
                .map(|it| JudgeRequest::Rubric { answer: answer.text.clone(), rubric: it.text.clone() });
            match rule("rubric", matters.collect()).await {
                Ok(rulings) => {
                    let scored =
                        rubrics.iter().zip(&rulings).map(|(rubric, ruling)| (rubric.weight, ruling.score));
                    scores.rubric = Some(100.0 * scoring::rubric(scored));
                }
                Err(lapse) => lapses.push(lapse),
            }
        }
        lapses.pop()
    }
}

/// Adds what a role's model has spent between these two counts.
fn add_increase(usage: &mut Usage, role: Role, before: &RoleUsage, after: &RoleUsage) {
    if after == before {
        return;
    }
    let own = usage.roles.entry(role.name().into()).or_default();
    for (total, of_role, increase) in [
        (&mut usage.model_calls, &mut own.model_calls, after.model_calls - before.model_calls),
        (&mut usage.prompt_tokens, &mut own.prompt_tokens, after.prompt_tokens - before.prompt_tokens),
        (&mut usage.cached_tokens, &mut own.cached_tokens, after.cached_tokens - before.cached_tokens),
        (
            &mut usage.completion_tokens,
            &mut own.completion_tokens,
            after.completion_tokens - before.completion_tokens,
        ),
    ] {
        *total = total.saturating_add(increase);
        *of_role = of_role.saturating_add(increase);
    }
    usage.cost += after.cost - before.cost;
    own.cost += after.cost - before.cost;
    own.seconds += after.seconds - before.seconds;
}
