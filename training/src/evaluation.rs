//! The whole system's scores on the held-out questions.

use std::collections::BTreeMap;
use std::sync::Arc;

use corrobora_agents::rollout::RolloutError;
use corrobora_agents::swarm::RunResult;
use corrobora_eval::questions::Question;
use corrobora_eval::scoring;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::scope::Models;
use futures::{StreamExt, stream};

use crate::event::TrainingEvent;
use crate::panel::Panel;
use crate::pause::LONG_PAUSE;
use crate::recipe::Score;
use crate::rubrics::{self, Buffer, Buffers};
use crate::training_context::{RUNS_AT_ONCE, TrainingContext};
use crate::{Error, grading, mean};

/// Of a question that is lost to an outage while most others are not.
const TRIES: usize = 3;

pub(crate) struct Evaluation<'a> {
    pub training_context: &'a TrainingContext,
    pub journal: &'a Journal,
    pub models: Models,
    pub questions: &'a [Question],
    pub score: Score,
    pub buffers: &'a Buffers,
}

type Scores = BTreeMap<&'static str, f64>;

#[derive(Default)]
struct Marked {
    scores: Scores,
    lapse: Option<RolloutError>,
    /// If it had rubrics written for it.
    buffer: Option<Buffer>,
}

impl Evaluation<'_> {
    /// Means by their names in a row, and the buffers that are new. A run that fails has answered wrongly. One that
    /// the Judge fails on, or that an outage still holds up after a pause, is left out.
    pub async fn run(&self) -> Result<(Scores, Buffers), Error> {
        let (count, mut pause) = (self.questions.len(), self.training_context.pauses.pause());
        let (mut all, mut left) =
            (Vec::from_iter((0..count).map(|_| Marked::default())), Vec::from_iter(0..count));
        for tries in 1.. {
            let mut marked =
                stream::iter(left.clone()).map(|at| self.mark(&self.questions[at])).buffered(RUNS_AT_ONCE);
            for (&at, done) in left.iter().zip(count - left.len()..) {
                self.training_context
                    .events
                    .send(TrainingEvent::Evaluating { done: done as u64, total: count as u64 });
                all[at] = marked.next().await.expect("each question has a run")?;
            }
            left.retain(|&at| all[at].lapse.as_ref().is_some_and(RolloutError::is_outage));
            match left.first().and_then(|&at| all[at].lapse.clone()) {
                Some(lapse) if tries < if 2 * left.len() < count { TRIES } else { LONG_PAUSE } => {
                    pause.wait(format!("the evaluation fails: {lapse}")).await
                }
                _ => break,
            }
        }
        let failures: Vec<String> =
            all.iter().flat_map(|it| &it.lapse).map(RolloutError::to_string).collect();
        self.training_context.report(&failures, "the evaluation");

        left.iter().for_each(|&at| all[at].scores.clear());
        let names = all.iter().flat_map(|it| it.scores.keys().copied());
        let of = |name| mean(all.iter().filter_map(|it| it.scores.get(name).copied())).unwrap_or(0.0);
        let mut scores: Scores = names
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .map(|name| (name, of(name)))
            .collect();
        let parts: &[&str] = match self.score {
            Score::F1 => &["eval_f1"],
            Score::ExactMatch => &["eval_exact_match"],
            Score::Rubrics => &["eval_rubric"],
            Score::Facts => &["eval_coverage", "eval_citation_precision"],
        };
        let scored = all.iter().filter(|it| it.scores.contains_key(parts[0])).count();
        scores.insert("eval_score", mean(parts.iter().copied().map(of)).unwrap_or(0.0).clamp(0.0, 1.0));
        scores.insert("eval_scored", scored as f64 / count as f64);
        let buffers = self
            .questions
            .iter()
            .zip(all)
            .filter_map(|(question, it)| Some((rubrics::key(question), Arc::new(it.buffer?))));
        Ok((scores, buffers.collect()))
    }

    async fn mark(&self, question: &Question) -> Result<Marked, Error> {
        let Self { training_context, journal, .. } = *self;
        let (RunResult { outcome, end, outage }, lease) = training_context
            .research(journal, question, training_context.method.clone(), self.models.clone())
            .await?;
        let mut marked =
            Marked { lapse: outage.or(outcome.err().map(RolloutError::Failed)), ..Marked::default() };
        if !question.answers.is_empty() {
            marked
                .scores
                .insert("eval_exact_match", scoring::exact_match(&end.answer.short, &question.answers));
            marked.scores.insert("eval_f1", scoring::f1(&end.answer.short, &question.answers));
        }
        if !question.facts.is_empty() {
            marked.scores.insert("eval_coverage", scoring::coverage(&end, &question.facts));
            marked.scores.insert("eval_citation_precision", scoring::citation_precision(&end));
        }
        if self.score == Score::Rubrics {
            let mut buffer =
                self.buffers.get(&rubrics::key(question)).map(|it| Buffer::clone(it)).unwrap_or_default();
            let panel = Panel::new(training_context, journal, &lease, question);
            match grading::by_persistent_rubrics(&panel, &end, &mut buffer).await {
                Ok(score) => drop(marked.scores.insert("eval_rubric", score)),
                Err(lapse) => marked.lapse = marked.lapse.filter(RolloutError::is_outage).or(Some(lapse)),
            }
            marked.buffer = Some(buffer).filter(|buffer| !buffer.grounded.is_empty());
        }
        Ok(marked)
    }
}
