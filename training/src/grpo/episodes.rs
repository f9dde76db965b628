//! Turns rewarded rollouts into the episodes that each role learns from.

use super::advantage::advantages;
use crate::batch::Episode;
use crate::recipe::Grpo;

/// A group's calls, indexed by trained role and then by rollout, and each rollout's reward.
type RewardedGroup<T> = (Vec<Vec<Vec<T>>>, Vec<Option<f64>>);

/// The role that writes the answer gets an episode for each rollout. If Readers train, each of their calls is an
/// episode, and these are resampled to the same count, as in MARS.
pub(super) fn from_groups<T: Clone>(
    groups: Vec<RewardedGroup<T>>,
    config: &Grpo,
    rng: &mut fastrand::Rng,
) -> Vec<Vec<Episode<T>>> {
    let to_episodes = |group: Vec<(Vec<T>, Option<f64>)>| {
        let mut group = advantages(group, config.advantage);
        if config.drop_flat_groups && group.iter().all(|(_, advantage)| *advantage == 0.0) {
            group.clear();
        }
        group.into_iter().map(|(calls, advantage)| Episode { advantage, calls })
    };
    let mut author = Vec::new();
    let mut readers = Vec::new();
    for (roles, rewards) in groups {
        let mut roles = roles.into_iter().map(|rollouts| rollouts.into_iter().zip(rewards.iter().copied()));
        author.extend(to_episodes(roles.next().into_iter().flatten().collect()));
        let split = |(calls, reward): (Vec<T>, _)| calls.into_iter().map(move |call| (vec![call], reward));
        readers.extend(to_episodes(roles.flatten().flat_map(split).collect()));
    }
    // Every call is used once before any is used twice.
    rng.shuffle(&mut readers);
    let readers = Vec::from_iter(readers.into_iter().cycle().take(author.len()));
    if config.readers { vec![author, readers] } else { vec![author] }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter stands for a call. Three rollouts have a reward, and one has none.
    fn episodes(reads: [&str; 4]) -> Vec<Vec<(String, f64)>> {
        let calls = |rollouts: [&str; 4]| rollouts.map(|calls| calls.chars().collect()).to_vec();
        let rewards = vec![Some(1.0), Some(0.5), Some(0.0), None];
        let group = (vec![calls(["AA", "B", "C", "D"]), calls(reads)], rewards);
        let flat = (vec![calls(["E"; 4]), calls(["e"; 4])], vec![Some(0.35); 4]);
        let config = Grpo { readers: true, ..Grpo::default() };
        let roles = from_groups(vec![flat, group], &config, &mut fastrand::Rng::with_seed(0));
        let sorted = |role: Vec<Episode<char>>| {
            let mut named =
                Vec::from_iter(role.iter().map(|it| (String::from_iter(&it.calls), it.advantage)));
            named.sort_by(|a, b| a.0.cmp(&b.0));
            named
        };
        roles.into_iter().map(sorted).collect()
    }

    #[test]
    fn readers_share_their_rollouts_reward_have_their_own_baseline_and_match_the_searchers_count() {
        let owned = |all: [(&str, f64); 3]| all.map(|(name, advantage)| (name.to_owned(), advantage));
        let [searcher, many] = &episodes(["aaaaa", "bb", "c", "d"])[..] else { panic!("two roles train") };
        assert_eq!(*searcher, owned([("AA", 0.5), ("B", 0.0), ("C", -0.5)]));
        // The mean over the eight calls is 0.75, and it is taken before any is dropped.
        let expected = owned([("a", 0.25), ("b", -0.25), ("c", -0.75)]);
        assert!(many.len() == 3 && many.iter().all(|it| expected.contains(it)));

        let mut few = episodes(["a", "", "c", "d"]).remove(1);
        assert_eq!(few.len(), 3);
        few.dedup();
        assert_eq!(few, [("a".into(), 0.5), ("c".into(), -0.5)]);
    }
}
