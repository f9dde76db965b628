//! Scores a group's answers, against the accepted answers or against rubrics.
//!
//! A rollout's shadow is the answer that it would have given before verification. It is scored like an answer.

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::evolver::RubricRequest;
use corrobora_agents::judge::JudgeRequest;
use corrobora_agents::rollout::{Rollout, RolloutError};
use corrobora_agents::rubric::Rubric;
use corrobora_eval::metrics;
use futures::future::join_all;

use super::judge_client::JudgeClient;
use super::rubrics::{self, RubricBuffer, ScoredRubric};
use super::{custom_score, long_form};
use crate::recipe::{Grpo, RewardKind, RewardParts};

#[derive(Clone, Copy)]
pub(crate) struct Score {
    pub value: f64,
    /// Only a score by rubrics has parts.
    pub parts: Option<RewardParts>,
}

/// Returns the scores of each rollout's answer and shadow, and the rubrics that were used.
/// It leaves the buffer as the next step should find it.
pub(crate) async fn score_group(
    client: &JudgeClient<'_>,
    config: &Grpo,
    rollouts: &[&Rollout],
    buffer: &mut RubricBuffer,
) -> (Vec<Result<(Score, Option<f64>), RolloutError>>, Vec<ScoredRubric>) {
    let shadows = rollouts.iter().filter_map(|it| it.shadow.as_ref());
    let answers: Vec<&CitedAnswer> = rollouts.iter().map(|it| &it.end).chain(shadows).collect();
    let (mut scores, rubrics) = if config.reward == RewardKind::Rubrics && client.run.context.reward.is_none()
    {
        let scored = score_long_answers(client, config, &answers, rollouts, buffer).await;
        scored.unwrap_or_else(|error| (vec![Err(error); answers.len()], Vec::new()))
    } else {
        let values = score_short_answers(client, config.reward, &answers).await.into_iter();
        (values.map(|value| Ok(Score { value: value?, parts: None })).collect(), Vec::new())
    };
    let mut shadow_scores = scores.split_off(rollouts.len()).into_iter();
    let paired = rollouts.iter().zip(scores).map(|(rollout, score)| {
        let shadow_score = rollout.shadow.as_ref().and_then(|_| shadow_scores.next());
        Ok((score?, shadow_score.transpose()?.map(|it| it.value)))
    });
    (paired.collect(), rubrics)
}

async fn score_short_answers(
    client: &JudgeClient<'_>,
    kind: RewardKind,
    answers: &[&CitedAnswer],
) -> Vec<Result<f64, RolloutError>> {
    let question = client.run.question;
    if let Some(reward) = &client.run.context.reward {
        return join_all(Vec::from_iter(answers.iter().map(|it| custom_score(&**reward, question, it))))
            .await;
    }
    let metric = match kind {
        RewardKind::F1 => metrics::f1,
        RewardKind::ExactMatch => metrics::exact_match,
        RewardKind::Parts => metrics::parts,
        RewardKind::Judge | RewardKind::Rubrics => {
            let mut lists = Vec::new();
            for CitedAnswer { answer, .. } in answers {
                let answer = if answer.short.is_empty() { &answer.text } else { &answer.short }.clone();
                // An exact match needs no Judge, which could only get it wrong.
                let is_exact = metrics::exact_match(&answer, &question.answers) > 0.0;
                let request = JudgeRequest::Answer { accepted: question.answers.clone(), answer };
                lists.push(if is_exact { Vec::new() } else { vec![request] });
            }
            let results = client.judge("judge", lists).await.into_iter();
            return results.map(|judgements| Ok(judgements?.first().map_or(1.0, |it| it.score))).collect();
        }
    };
    answers.iter().map(|it| Ok(metric(&it.answer.short, &question.answers))).collect()
}

/// `answers` has the rollouts' own answers and then their shadows. The rubrics evolve on the former only.
async fn score_long_answers(
    client: &JudgeClient<'_>,
    config: &Grpo,
    answers: &[&CitedAnswer],
    rollouts: &[&Rollout],
    buffer: &mut RubricBuffer,
) -> Result<(Vec<Result<Score, RolloutError>>, Vec<ScoredRubric>), RolloutError> {
    let weights = config.weights.unwrap_or(RewardParts::default_weights(client.run.context.method.approach));
    let persistent = client.persistent_rubrics(buffer).await?;
    let old = if config.evolving_rubrics > 0 { buffer.evolving.clone() } else { Vec::new() };
    let known = [&persistent[..], &old].concat();
    let evolve = async {
        let mut new = Vec::new();
        if config.evolving_rubrics > 0 && rollouts.len() > 1 {
            let answers = rollouts.iter().map(|it| it.end.clone()).collect();
            let request = RubricRequest::Evolve { known: known.clone(), answers };
            // If the evolver fails, the known rubrics still score every answer on equal terms.
            new = client.write_rubrics("evolve", request).await.unwrap_or_default();
        }
        (rubric_scores(client, "new", answers, &new).await, new)
    };
    let scores_citations = weights.citation > 0.0;
    let claims =
        answers.iter().map(|it| if scores_citations { JudgeRequest::of_sentences(it) } else { vec![] });
    let judge_claims = client.judge("claims", claims.collect());
    let (by_known, (by_new, new), judgements) =
        tokio::join!(rubric_scores(client, "known", answers, &known), evolve, judge_claims);

    let rows: Vec<Result<Vec<f64>, RolloutError>> =
        by_known.into_iter().zip(by_new).map(|(known, new)| Ok([known?, new?].concat())).collect();
    let judged = rows.iter().zip(rollouts).filter(|(_, rollout)| !rollout.end.statements.is_empty());
    let judged: Vec<&[f64]> = judged.filter_map(|(row, _)| row.as_deref().ok()).collect();
    let scored_rubrics = rubrics::select([&persistent, &old, &new], &judged, config.evolving_rubrics);
    buffer.evolving = rubrics::survivors(&scored_rubrics);

    let scores = rows.into_iter().zip(judgements).enumerate().map(|(at, (row, judgements))| {
        let tool_calls = rollouts.get(at).map_or(0, |rollout| rollout.tool_calls);
        let parts = RewardParts {
            rubric: metrics::rubric(known.iter().chain(&new).map(|it| it.weight).zip(row?)),
            citation: if scores_citations { long_form::citation(answers[at], &judgements?) } else { 0.0 },
            format: long_form::format(answers[at], tool_calls),
            search: long_form::search(tool_calls),
        };
        Ok(Score { value: parts.weighted_sum(weights), parts: Some(parts) })
    });
    Ok((scores.collect(), scored_rubrics))
}

/// Unlike a reward, this score can be compared across steps.
pub(crate) async fn persistent_rubric_score(
    client: &JudgeClient<'_>,
    answer: &CitedAnswer,
    buffer: &mut RubricBuffer,
) -> Result<f64, RolloutError> {
    let rubrics = client.persistent_rubrics(buffer).await?;
    let scores = rubric_scores(client, "known", &[answer], &rubrics).await.remove(0)?;
    Ok(metrics::rubric(rubrics.iter().map(|rubric| rubric.weight).zip(scores)))
}

/// Returns each answer's score by each rubric. A blank answer scores 0 by all of them, with no call.
async fn rubric_scores(
    client: &JudgeClient<'_>,
    key: &str,
    answers: &[&CitedAnswer],
    rubrics: &[Rubric],
) -> Vec<Result<Vec<f64>, RolloutError>> {
    let mut lists = Vec::new();
    for CitedAnswer { answer, statements, .. } in answers {
        let request =
            |it: &Rubric| JudgeRequest::Rubric { answer: answer.text.clone(), rubric: it.text.clone() };
        lists.push(if statements.is_empty() { Vec::new() } else { rubrics.iter().map(request).collect() });
    }
    let rows = client.judge(key, lists).await.into_iter().map(|judgements| {
        let scores = judgements?.into_iter().map(|judgement| judgement.score);
        Ok(scores.chain(std::iter::repeat(0.0)).take(rubrics.len()).collect())
    });
    rows.collect()
}
