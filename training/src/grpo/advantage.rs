//! Turns a group's scores into rewards and advantages.

use crate::mean;
use crate::recipe::Advantage;

/// Rewards closer than this differ only by rounding.
const REWARD_TOLERANCE: f64 = 1e-9;

/// Argus's reward, with a bonus for what verification gained. `before` is the shadow answer's score, if there is one.
pub(super) fn contrastive_reward(after: f64, before: Option<f64>, lambda: f64) -> f64 {
    (after + lambda * (after - before.unwrap_or(after))).clamp(0.0, 1.0)
}

/// Pairs each rollout with its advantage. One with no reward is left out, and does not count as a zero.
pub(super) fn advantages<T>(group: Vec<(T, Option<f64>)>, kind: Advantage) -> Vec<(T, f64)> {
    let rewarded = Vec::from_iter(group.into_iter().filter_map(|(rollout, reward)| Some((rollout, reward?))));
    let baseline = mean(rewarded.iter().map(|(_, reward)| *reward)).unwrap_or(0.0);
    let has_zero_variance = rewarded.iter().all(|(_, reward)| (reward - baseline).abs() < REWARD_TOLERANCE);
    let sum_of_squares: f64 = rewarded.iter().map(|(_, reward)| (reward - baseline).powi(2)).sum();
    let scale = match kind {
        Advantage::Mean => 1.0,
        Advantage::Deviation => (sum_of_squares / (rewarded.len() as f64 - 1.0)).sqrt(),
    };
    let advantage = |reward: f64| if has_zero_variance { 0.0 } else { (reward - baseline) / scale };
    rewarded.into_iter().map(|(rollout, reward)| (rollout, advantage(reward))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verification_earns_a_bonus_only_between_the_ends_of_the_scale() {
        assert_eq!(contrastive_reward(0.5, Some(0.0), 0.5), 0.75);
        assert_eq!(contrastive_reward(0.5, Some(1.0), 0.5), 0.25);
        assert_eq!(contrastive_reward(0.5, None, 0.5), 0.5);
        assert_eq!(
            [contrastive_reward(1.0, Some(0.0), 0.5), contrastive_reward(0.0, Some(1.0), 0.5)],
            [1.0, 0.0]
        );
    }

    #[test]
    fn a_rollout_with_no_reward_leaves_the_baseline_and_the_rest_keep_their_own_advantages() {
        let group = vec![("a", Some(1.0)), ("failed", None), ("b", Some(0.0)), ("c", Some(0.5))];
        assert_eq!(advantages(group.clone(), Advantage::Mean), [("a", 0.5), ("b", -0.5), ("c", 0.0)]);
        assert_eq!(advantages(group, Advantage::Deviation), [("a", 1.0), ("b", -1.0), ("c", 0.0)]);
    }

    #[test]
    fn equal_rewards_give_advantages_of_exactly_zero() {
        for kind in [Advantage::Mean, Advantage::Deviation] {
            for (reward, count) in [(0.35, 8), (0.1, 7), (0.7, 1)] {
                assert_eq!(advantages(vec![((), Some(reward)); count], kind), vec![((), 0.0); count]);
            }
            assert_eq!(advantages(vec![((), Some(0.1 + 0.2)), ((), Some(0.3))], kind), [((), 0.0); 2]);
        }
    }
}
