//! The metrics that describe a step's groups.

use std::sync::atomic::Ordering::Relaxed;

use corrobora_policy::Sample;

use super::{ScoredGroup, ScoredRollout, advantage, rewards};
use crate::mean;
use crate::metrics::Scalars;
use crate::recipe::{Grpo, RewardParts};
use crate::reward::judge_client::ReplyCounts;
use crate::reward::rubrics::RubricFate;

/// A mean over no values is left out.
pub(super) fn summarise(groups: &[ScoredGroup], config: &Grpo) -> Scalars {
    let rollouts = || groups.iter().flat_map(|group| &group.rollouts);
    let rollout_mean = |value: fn(&ScoredRollout) -> f64| mean(rollouts().flatten().map(value));
    let parts = || rollouts().flatten().filter_map(|it| it.score.parts);
    let part_mean = |value: fn(RewardParts) -> f64| mean(parts().map(value));
    let rubric_count = |fates: &[RubricFate]| {
        let scored = groups.iter().filter(|group| !group.rubrics.is_empty());
        mean(scored.map(|group| group.rubrics.iter().filter(|it| fates.contains(&it.fate)).count() as f64))
    };
    let reply_metrics = |counts: fn(&ScoredGroup) -> &ReplyCounts| {
        let answered = groups.iter().map(|it| counts(it).answered.load(Relaxed)).sum::<usize>() as f64;
        let usable = groups.iter().map(|it| counts(it).usable.load(Relaxed)).sum::<usize>() as f64;
        (answered > 0.0).then(|| (answered, usable / answered)).unzip()
    };
    let (judge_rulings, judge_usable) = reply_metrics(|group| &group.judge_replies);
    let has_zero_variance = |group: &ScoredGroup| {
        let rewards = rewards(&group.rollouts).into_iter().map(|reward| ((), reward)).collect();
        advantage::advantages(rewards, config.advantage).iter().all(|((), advantage)| *advantage == 0.0)
    };
    let calls = groups.iter().flat_map(|group| &group.calls).flatten().flatten();
    let metrics = [
        ("reward", rollout_mean(|it| it.reward)),
        ("reward_rubric", part_mean(|it| it.rubric)),
        ("reward_citation", part_mean(|it| it.citation)),
        ("reward_format", part_mean(|it| it.format)),
        ("reward_search", part_mean(|it| it.search)),
        ("score_after", rollout_mean(|it| it.score.value)),
        ("score_before", rollout_mean(|it| it.shadow_score.unwrap_or(it.score.value))),
        ("follow_ups", rollout_mean(|it| it.follow_ups as f64)),
        ("tool_calls", rollout_mean(|it| it.tool_calls as f64)),
        ("entropy", mean(calls.flat_map(Sample::logprobs).map(|&logprob| -f64::from(logprob)))),
        ("flat_groups", mean(groups.iter().map(|group| f64::from(has_zero_variance(group))))),
        ("ungraded", mean(rollouts().map(|rollout| f64::from(rollout.is_err())))),
        ("rubrics_added", rubric_count(&[RubricFate::Added])),
        ("rubrics_dropped", rubric_count(&[RubricFate::Dropped])),
        ("rubrics_rejected", rubric_count(&[RubricFate::Rejected])),
        ("rubrics_evolving", rubric_count(&[RubricFate::Added, RubricFate::Kept])),
        ("judge_rulings", judge_rulings),
        ("judge_usable", judge_usable),
        ("evolver_usable", reply_metrics(|group| &group.evolver_replies).1),
        ("seconds_rollouts", mean(groups.iter().map(|group| group.rollout_time.as_secs_f64()))),
        ("seconds_grading", mean(groups.iter().map(|group| group.grading_time.as_secs_f64()))),
    ];
    metrics.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
