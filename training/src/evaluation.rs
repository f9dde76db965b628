//! Scores the whole system on the held-out questions.

use std::collections::BTreeSet;
use std::sync::Arc;

use corrobora_agents::rollout::RolloutError;
use corrobora_agents::swarm::RunResult;
use corrobora_eval::datasets::questions::Question;
use corrobora_eval::metrics;
use corrobora_runtime::scope::Models;
use futures::{StreamExt, stream};

use crate::metrics::Scalars;
use crate::pause::LONG_OUTAGE_ATTEMPTS;
use crate::recipe::EvalMetric;
use crate::reward::grading;
use crate::reward::judge_client::JudgeClient;
use crate::reward::rubrics::{self, RubricBuffer, RubricBuffers};
use crate::training_context::{MAX_CONCURRENT_RUNS, Runner};
use crate::{Error, TrainingEvent, mean};

/// How many times a question that meets an outage is tried, if most other questions do not meet one.
const MAX_ATTEMPTS: usize = 3;

pub(crate) struct Evaluation<'a> {
    pub runner: &'a Runner,
    pub models: Models,
    pub questions: &'a [Question],
    pub metric: EvalMetric,
    pub buffers: &'a RubricBuffers,
}

#[derive(Clone, Default)]
struct QuestionResult {
    scores: Scalars,
    error: Option<RolloutError>,
    /// It is set if rubrics were written for the question.
    buffer: Option<RubricBuffer>,
}

impl Evaluation<'_> {
    /// Returns the mean scores and the new rubric buffers. A failed run counts as a wrong answer. A question is left
    /// out if the Judge fails on it, or if an outage outlasts the retries.
    pub async fn run(&self) -> Result<(Scalars, RubricBuffers), Error> {
        let context = &self.runner.context;
        let total = self.questions.len();
        let mut pause = context.pauses.pause();
        let mut results = vec![QuestionResult::default(); total];
        let mut pending = Vec::from_iter(0..total);
        for attempt in 1.. {
            let runs = stream::iter(pending.clone()).map(|at| self.score_question(&self.questions[at]));
            let mut runs = runs.buffered(MAX_CONCURRENT_RUNS);
            for (&at, done) in pending.iter().zip(total - pending.len()..) {
                context.events.send(TrainingEvent::Evaluating { done: done as u64, total: total as u64 });
                results[at] = runs.next().await.expect("each question has a run")?;
            }
            pending.retain(|&at| results[at].error.as_ref().is_some_and(RolloutError::is_outage));
            let limit = if 2 * pending.len() < total { MAX_ATTEMPTS } else { LONG_OUTAGE_ATTEMPTS };
            match pending.first().and_then(|&at| results[at].error.clone()) {
                Some(error) if attempt < limit => pause.wait(format!("the evaluation fails: {error}")).await,
                _ => break,
            }
        }
        let failures = Vec::from_iter(results.iter().flat_map(|it| &it.error).map(RolloutError::to_string));
        context.warn_of_failed_runs(&failures, "the evaluation");
        pending.iter().for_each(|&at| results[at].scores.clear());

        let scores = self.mean_scores(&results);
        let keys = self.questions.iter().map(rubrics::buffer_key);
        Ok((scores, keys.zip(results).filter_map(|(key, it)| Some((key, Arc::new(it.buffer?)))).collect()))
    }

    fn mean_scores(&self, results: &[QuestionResult]) -> Scalars {
        let names: BTreeSet<_> = results.iter().flat_map(|it| it.scores.keys().copied()).collect();
        let mean_of =
            |name| mean(results.iter().filter_map(|it| it.scores.get(name).copied())).unwrap_or(0.0);
        let mut scores: Scalars = names.into_iter().map(|name| (name, mean_of(name))).collect();
        let parts: &[&str] = match self.metric {
            EvalMetric::F1 => &["eval_f1"],
            EvalMetric::ExactMatch => &["eval_exact_match"],
            EvalMetric::Rubrics => &["eval_rubric"],
            EvalMetric::Facts => &["eval_coverage", "eval_citation_precision"],
        };
        let scored = results.iter().filter(|it| it.scores.contains_key(parts[0])).count();
        scores.insert("eval_score", mean(parts.iter().copied().map(mean_of)).unwrap_or(0.0).clamp(0.0, 1.0));
        scores.insert("eval_scored", scored as f64 / results.len() as f64);
        scores
    }

    async fn score_question(&self, question: &Question) -> Result<QuestionResult, Error> {
        let run = self.runner.start_run(question).await?;
        let RunResult { outcome, end, outage } =
            run.research(run.context.method.clone(), self.models.clone()).await?;
        let mut error = outage.or(outcome.err().map(RolloutError::Failed));
        let mut scores = Scalars::new();
        if !question.answers.is_empty() {
            scores.insert("eval_exact_match", metrics::exact_match(&end.answer.short, &question.answers));
            scores.insert("eval_f1", metrics::f1(&end.answer.short, &question.answers));
        }
        if !question.facts.is_empty() {
            scores.insert("eval_coverage", metrics::coverage(&end, &question.facts));
            scores.insert("eval_citation_precision", metrics::citation_precision(&end));
        }
        if self.metric != EvalMetric::Rubrics {
            return Ok(QuestionResult { scores, error, buffer: None });
        }
        let mut buffer = rubrics::buffer_or_default(self.buffers, question);
        match grading::persistent_rubric_score(&JudgeClient::new(&run), &end, &mut buffer).await {
            Ok(score) => _ = scores.insert("eval_rubric", score),
            Err(judge_error) => error = error.filter(RolloutError::is_outage).or(Some(judge_error)),
        }
        Ok(QuestionResult { scores, error, buffer: Some(buffer).filter(|it| !it.grounded.is_empty()) })
    }
}
