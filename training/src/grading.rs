//! Scores for the answers of a group.

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::evolver::RubricRequest;
use corrobora_agents::judge::JudgeRequest;
use corrobora_agents::rollout::{Rollout, RolloutError};
use corrobora_agents::rubric::Rubric;
use corrobora_eval::scoring;
use futures::future::join_all;

use crate::panel::Panel;
use crate::recipe::{Grading, Grpo, Parts};
use crate::rubrics::{self, Buffer, ScoredRubric};
use crate::{long_form, reward};

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub score: f64,
    /// Of a score by rubrics.
    pub parts: Option<Parts>,
}

pub(crate) struct Graded {
    /// For each rollout, its answer's mark and its shadow's score.
    pub marks: Vec<Result<(Mark, Option<f64>), RolloutError>>,
    pub rubrics: Vec<ScoredRubric>,
}

/// An answer or a shadow.
#[derive(Clone, Copy)]
struct Entry<'a> {
    written: &'a CitedAnswer,
    tool_calls: u64,
}

/// The buffer is left as the next step should find it.
pub(crate) async fn grade(
    panel: &Panel<'_>,
    settings: &Grpo,
    rollouts: &[&Rollout],
    buffer: &mut Buffer,
) -> Graded {
    let ends = rollouts.iter().map(|it| Entry { written: &it.end, tool_calls: it.tool_calls });
    let shadows =
        rollouts.iter().filter_map(|it| Some(Entry { written: it.shadow.as_ref()?, tool_calls: 0 }));
    let entries: Vec<Entry> = ends.chain(shadows).collect();
    let (mut marks, rubrics) =
        if settings.reward == Grading::Rubrics && panel.training_context.reward.is_none() {
            let marked = by_rubrics(panel, settings, &entries, rollouts.len(), buffer).await;
            marked.unwrap_or_else(|lapse| (vec![Err(lapse); entries.len()], Vec::new()))
        } else {
            let scores = by_answers(panel, settings.reward, &entries).await.into_iter();
            (scores.map(|score| score.map(|score| Mark { score, parts: None })).collect(), Vec::new())
        };
    let mut of_shadows = marks.split_off(rollouts.len()).into_iter();
    let paired = rollouts.iter().zip(marks).map(|(rollout, mark)| {
        let before = rollout.shadow.as_ref().and_then(|_| of_shadows.next());
        Ok((mark?, before.transpose()?.map(|before| before.score)))
    });
    Graded { marks: paired.collect(), rubrics }
}

async fn by_answers(
    panel: &Panel<'_>,
    grading: Grading,
    entries: &[Entry<'_>],
) -> Vec<Result<f64, RolloutError>> {
    let (question, answers) = (panel.question, || entries.iter().map(|entry| &entry.written.answer));
    let by = |score: fn(&str, &[String]) -> f64| {
        answers().map(|it| Ok(score(&it.short, &question.answers))).collect()
    };
    match (&panel.training_context.reward, grading) {
        (Some(host), _) => {
            join_all(
                entries.iter().map(|it| reward::of_host(&**host, question, it.written)).collect::<Vec<_>>(),
            )
            .await
        }
        (None, Grading::F1) => by(scoring::f1),
        (None, Grading::ExactMatch) => by(scoring::exact_match),
        (None, Grading::Parts) => by(scoring::parts),
        (None, Grading::Judge | Grading::Rubrics) => {
            // An exact match needs no Judge, which could only get it wrong.
            let matters = answers().map(|it| {
                let answer = if it.short.is_empty() { &it.text } else { &it.short }.clone();
                let is_exact = scoring::exact_match(&answer, &question.answers) > 0.0;
                Vec::from_iter(
                    (!is_exact).then(|| JudgeRequest::Answer { accepted: question.answers.clone(), answer }),
                )
            });
            let rulings = panel.rule("judge", matters.collect()).await;
            rulings
                .into_iter()
                .map(|rulings| Ok(rulings?.first().map_or(1.0, |ruling| ruling.score)))
                .collect()
        }
    }
}

/// The first `ends` of the entries are the rollouts' answers, and the rubrics evolve on those.
async fn by_rubrics(
    panel: &Panel<'_>,
    settings: &Grpo,
    entries: &[Entry<'_>],
    ends: usize,
    buffer: &mut Buffer,
) -> Result<(Vec<Result<Mark, RolloutError>>, Vec<ScoredRubric>), RolloutError> {
    let weights = settings.weights.unwrap_or(Parts::usual_weights(panel.training_context.method.approach));
    let (persistent, written) =
        (panel.persistent(buffer).await?, Vec::from_iter(entries.iter().map(|it| it.written)));
    let old = if settings.evolving_rubrics > 0 { buffer.evolving.clone() } else { Vec::new() };
    let known = [&persistent[..], &old].concat();
    let evolved = async {
        let mut new = Vec::new();
        if settings.evolving_rubrics > 0 && ends > 1 {
            let answers = written[..ends].iter().copied().cloned().collect();
            // With no new rubric, the known ones still score every answer alike.
            new = panel
                .write("evolve", RubricRequest::Evolve { known: known.clone(), answers })
                .await
                .unwrap_or_default();
        }
        (rubric_scores(panel, "new", &written, &new).await, new)
    };
    let claims = written
        .iter()
        .map(|it| if weights.citation > 0.0 { JudgeRequest::of_sentences(it) } else { Vec::new() });
    let claims: Vec<_> = claims.collect();
    let (by_known, (by_new, new), rulings) =
        tokio::join!(rubric_scores(panel, "known", &written, &known), evolved, panel.rule("claims", claims));

    let scores: Vec<Result<Vec<f64>, RolloutError>> =
        by_known.into_iter().zip(by_new).map(|(known, new)| Ok([known?, new?].concat())).collect();
    let judged = scores[..ends].iter().zip(&written).filter(|(_, it)| !it.statements.is_empty());
    let rows: Vec<&[f64]> = judged.filter_map(|(scores, _)| scores.as_deref().ok()).collect();
    let sifted = rubrics::sift([&persistent, &old, &new], &rows, settings.evolving_rubrics);
    buffer.evolving = rubrics::survivors(&sifted);

    let marks =
        entries.iter().zip(scores).zip(rulings).map(|((&Entry { written, tool_calls }, scores), rulings)| {
            let parts = Parts {
                rubric: scoring::rubric(known.iter().chain(&new).map(|it| it.weight).zip(scores?)),
                citation: if weights.citation > 0.0 { long_form::citation(written, &rulings?) } else { 0.0 },
                format: long_form::format(written, tool_calls),
                search: long_form::search(tool_calls),
            };
            Ok(Mark { score: parts.weighed_by(weights), parts: Some(parts) })
        });
    Ok((marks.collect(), sifted))
}

/// Unlike a reward, this compares across steps.
pub(crate) async fn by_persistent_rubrics(
    panel: &Panel<'_>,
    written: &CitedAnswer,
    buffer: &mut Buffer,
) -> Result<f64, RolloutError> {
    let rubrics = panel.persistent(buffer).await?;
    let scores = rubric_scores(panel, "known", &[written], &rubrics).await.remove(0)?;
    Ok(scoring::rubric(rubrics.iter().map(|rubric| rubric.weight).zip(scores)))
}

/// For each answer, its score by each rubric. One that the model did not write meets none.
async fn rubric_scores(
    panel: &Panel<'_>,
    place: &str,
    written: &[&CitedAnswer],
    rubrics: &[Rubric],
) -> Vec<Result<Vec<f64>, RolloutError>> {
    let matters = written.iter().map(|it| {
        let asked = if it.statements.is_empty() { &[] } else { rubrics };
        asked
            .iter()
            .map(|rubric| JudgeRequest::Rubric {
                answer: it.answer.text.clone(),
                rubric: rubric.text.clone(),
            })
            .collect()
    });
    let scores = panel.rule(place, matters.collect()).await.into_iter().map(|rulings| {
        let scores = rulings?.into_iter().map(|ruling| ruling.score);
        Ok(scores.chain(std::iter::repeat(0.0)).take(rubrics.len()).collect())
    });
    scores.collect()
}
