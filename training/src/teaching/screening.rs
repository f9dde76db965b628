//! Which of a teacher's runs are learned from.

use std::collections::HashMap;

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::judge::JudgeRequest;
use corrobora_agents::lessons::{self, SftExample};
use corrobora_agents::normalise;
use corrobora_agents::outcome::Outcome;
use corrobora_agents::rollout::RolloutError;
use corrobora_eval::questions::Question;
use corrobora_eval::scoring;
use corrobora_runtime::journal::Journal;
use serde::{Deserialize, Serialize};

use crate::event::TrainingEvent;
use crate::held_out::HeldOut;
use crate::panel::Panel;
use crate::recipe::Sft;
use crate::rubrics::Buffer;
use crate::training_context::TrainingContext;
use crate::{Error, grading, mean};

/// A complete run's result, as its journal has it.
#[derive(Serialize, Deserialize)]
pub(super) struct Finished {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub marks: Option<Marks>,
}

/// The Judge's, of a long answer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Marks {
    rubric: f64,
    citation_precision: f64,
}

impl Marks {
    pub async fn of(panel: &Panel<'_>, written: &CitedAnswer) -> Result<Self, RolloutError> {
        let rubric = grading::by_persistent_rubrics(panel, written, &mut Buffer::default()).await?;
        let cited = JudgeRequest::of_sentences(written)
            .into_iter()
            .filter(|it| matches!(it, JudgeRequest::Cited { .. }));
        let rulings = panel.rule("claims", vec![cited.collect()]).await.remove(0)?;
        let citation_precision = mean(rulings.iter().map(|it| f64::from(it.is_relevant))).unwrap_or(0.0);
        Ok(Self { rubric, citation_precision })
    }
}

impl Sft {
    pub(crate) fn has_judge(&self) -> bool {
        self.min_rubric.is_some() || self.min_citation_precision.is_some()
    }

    pub(super) fn needs_marks(&self, question: &Question) -> bool {
        self.has_judge() && question.answers.is_empty()
    }

    fn accepts(&self, run: &Finished, question: Option<&Question>) -> bool {
        match question {
            None => self.min_f1 == 0.0,
            Some(question) if self.needs_marks(question) => run.marks.is_some_and(|marks| {
                Some(marks.rubric) >= self.min_rubric
                    && Some(marks.citation_precision) >= self.min_citation_precision
            }),
            Some(Question { answers, .. }) => {
                answers.is_empty() || scoring::f1(&run.outcome.answer.short, answers) >= self.min_f1
            }
        }
    }
}

pub(super) async fn finished(journal: &Journal) -> Result<Vec<Finished>, Error> {
    Ok(journal.results().await?.iter().filter_map(|result| serde_json::from_str(result).ok()).collect())
}

/// The lessons of the runs that are complete, good enough, and on no held-out question.
pub(super) async fn accepted(
    training_context: &TrainingContext,
    journal: &Journal,
    sft: &Sft,
) -> Result<Vec<SftExample>, Error> {
    let known: HashMap<_, _> =
        training_context.train.iter().map(|it| (normalise::words(&it.question), it)).collect();
    let held_out = HeldOut::new(&training_context.eval)?;
    let mut runs = finished(journal).await?;
    let count = runs.len();
    runs.retain(|run| {
        let question = normalise::words(&run.outcome.question);
        !held_out.is_in(&run.outcome.question) && sft.accepts(run, known.get(&question).copied())
    });
    // Runs finish in any order, and training must not depend on that.
    runs.sort_by(|a, b| a.outcome.question.cmp(&b.outcome.question));
    let mut lessons = Vec::new();
    for run in &runs {
        lessons.extend(lessons::of_run(journal, &run.outcome.run_id).await?);
    }
    training_context.events.send(TrainingEvent::Taught {
        runs: count,
        kept: runs.len(),
        lessons: lessons.len(),
    });
    Ok(lessons)
}
