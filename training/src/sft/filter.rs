//! Rejection sampling: decides which of a teacher's runs become SFT examples.

use std::collections::HashMap;

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::judge::JudgeRequest;
use corrobora_agents::normalise;
use corrobora_agents::outcome::Outcome;
use corrobora_agents::rollout::RolloutError;
use corrobora_agents::sft::{self, SftExample};
use corrobora_eval::datasets::questions::Question;
use corrobora_eval::metrics;
use corrobora_runtime::journal::Journal;
use serde::{Deserialize, Serialize};

use crate::held_out::HeldOut;
use crate::recipe::Sft;
use crate::reward::grading;
use crate::reward::judge_client::JudgeClient;
use crate::training_context::TrainingContext;
use crate::{Error, TrainingEvent, mean};

/// A complete run's result, as the journal stores it.
#[derive(Serialize, Deserialize)]
pub(super) struct FinishedRun {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Only a long-form answer has them.
    #[serde(rename = "marks")]
    pub judge_scores: Option<JudgeScores>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct JudgeScores {
    rubric: f64,
    citation_precision: f64,
}

impl JudgeScores {
    pub async fn of(client: &JudgeClient<'_>, answer: &CitedAnswer) -> Result<Self, RolloutError> {
        let rubric = grading::persistent_rubric_score(client, answer, &mut Default::default()).await?;
        let mut cited = JudgeRequest::of_sentences(answer);
        cited.retain(|request| matches!(request, JudgeRequest::Cited { .. }));
        let judgements = client.judge("claims", vec![cited]).await.remove(0)?;
        let citation_precision = mean(judgements.iter().map(|it| f64::from(it.is_relevant))).unwrap_or(0.0);
        Ok(Self { rubric, citation_precision })
    }
}

impl Sft {
    pub(crate) fn has_judge(&self) -> bool {
        self.min_rubric.is_some() || self.min_citation_precision.is_some()
    }

    pub(super) fn needs_judge_for(&self, question: &Question) -> bool {
        self.has_judge() && question.answers.is_empty()
    }

    fn accepts(&self, run: &FinishedRun, question: Option<&Question>) -> bool {
        match question {
            None => self.min_f1 == 0.0,
            Some(question) if self.needs_judge_for(question) => run.judge_scores.is_some_and(|scores| {
                Some(scores.rubric) >= self.min_rubric
                    && Some(scores.citation_precision) >= self.min_citation_precision
            }),
            Some(Question { answers, .. }) => {
                answers.is_empty() || metrics::f1(&run.outcome.answer.short, answers) >= self.min_f1
            }
        }
    }
}

pub(super) async fn finished_runs(journal: &Journal) -> Result<Vec<FinishedRun>, Error> {
    Ok(journal.results().await?.iter().filter_map(|result| serde_json::from_str(result).ok()).collect())
}

/// Returns the examples from the runs that are complete, good enough, and not on a held-out question.
pub(super) async fn accepted_examples(
    context: &TrainingContext,
    journal: &Journal,
    config: &Sft,
) -> Result<Vec<SftExample>, Error> {
    let known: HashMap<_, _> = context.train.iter().map(|it| (normalise::words(&it.question), it)).collect();
    let held_out = HeldOut::new(&context.eval)?;
    let mut runs = finished_runs(journal).await?;
    let count = runs.len();
    runs.retain(|run| {
        let question = normalise::words(&run.outcome.question);
        !held_out.is_in(&run.outcome.question) && config.accepts(run, known.get(&question).copied())
    });
    // Runs finish in any order, and training must not depend on that.
    runs.sort_by(|a, b| a.outcome.question.cmp(&b.outcome.question));
    let mut examples = Vec::new();
    for run in &runs {
        examples.extend(sft::of_run(journal, &run.outcome.run_id).await?);
    }
    context.events.send(TrainingEvent::Taught { runs: count, kept: runs.len(), lessons: examples.len() });
    Ok(examples)
}
