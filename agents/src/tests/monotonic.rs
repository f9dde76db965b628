//! More context, more Searchers or more picks never give less evidence.

use std::collections::BTreeSet;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SUBJECTS: [&str; 6] = ["mill", "ferry", "bridge", "chapel", "quarry", "harbour"];

/// Each sentence ends with its worth, from 0 to 99.
fn documents(seed: u64) -> Vec<Document> {
    let mut rng = Rng::with_seed(seed);
    let mut document = |number: usize| {
        let subject = SUBJECTS[number % SUBJECTS.len()];
        let sentences = (0..rng.usize(1..60)).map(|line| {
            let filler = "and the old stone wall ".repeat(rng.usize(..5));
            format!("Record {number}-{line} tells of the {subject} {filler}with worth {}.", rng.u8(..100))
        });
        Document::new(format!("https://example.org/{number}"), "Records", crate::text::join(sentences, " "))
    };
    (0..18).map(&mut document).collect()
}

/// Picks every sentence whose worth is below `greed`, and makes a claim of every quote, as far as the schema allows.
fn reply(asked: &Asked, greed: usize) -> Value {
    let most =
        |field: &str| asked.field(field).and_then(|list| list["maxItems"].as_u64()).unwrap_or(0) as usize;
    match asked.task {
        "plan" => json!({"questions": SUBJECTS[..most("questions")]}),
        "act" if !asked.prompt.contains("Searched:") => {
            let query = asked.prompt.lines().next().unwrap().trim_start_matches("Question: ");
            json!({"action": {"search": query, "purpose": query}})
        }
        "act" => json!({"action": {"give_up": true}}),
        "read" => {
            let picks = asked.prompt.lines().filter_map(|line| {
                let (number, text) = line.strip_prefix('[')?.split_once("] ")?;
                let worth: usize = text.rsplit_once(' ')?.1.trim_end_matches('.').parse().ok()?;
                number.parse::<usize>().ok().filter(|_| worth < greed)
            });
            json!({"facts": "", "sentences": Vec::from_iter(picks.take(most("sentences")))})
        }
        "observe" => {
            let claims = asked.prompt.lines().filter(|line| line.starts_with('S')).flat_map(|line| {
                let (label, quotes) = line.split_once("): ").unwrap();
                quotes
                    .split_inclusive('.').filter(|quote| quote.len() > 1)
                    .map(|quote| json!({"claim": quote.trim_start_matches(['"', ' ']), "sources": [label.split(' ').next()]}))
            });
            json!({"claims": Vec::from_iter(claims.take(most("claims")))})
        }
        _ => diligent(asked),
    }
}

/// Returns the quotes, and the number of claims.
fn evidence(
    profile: Profile,
    seed: u64,
    context_tokens: usize,
    k: usize,
    greed: usize,
) -> (BTreeSet<String>, usize) {
    let source = Arc::new(InMemorySource::new(documents(seed)));
    let scenario = Scenario { question: "What of the town?", source, ..Scenario::new(k, 0) };
    let model = Scripted::new(move |asked| reply(asked, greed));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let Outcome { graph, shortfalls, .. } =
        runtime.block_on(run(&scenario.with_profile(profile, context_tokens), &model));
    assert_eq!(shortfalls, [""; 0]);
    (graph.evidence.into_iter().flat_map(|source| source.quotes).collect(), graph.claims.len())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn under_the_large_profile(seed: u64, context in 2048..12_000usize, times in 2..16usize, k in 1..4usize, greed in 10..50usize) {
        let (quotes, claims) = evidence(Profile::Large, seed, context, k, greed);
        prop_assert!(!quotes.is_empty());
        for (context, k, greed) in [(context * times, k, greed), (context, k + 2, greed), (context, k, greed * 2)] {
            let (more_quotes, more_claims) = evidence(Profile::Large, seed, context, k, greed);
            prop_assert!(more_quotes.is_superset(&quotes));
            // The model makes a claim of each quote, and none is lost.
            prop_assert_eq!((claims, more_claims), (quotes.len(), more_quotes.len()));
        }
    }

    /// A small model's replies are short, so its calls hold no more than they do in the default context.
    #[test]
    fn under_the_small_profile(seed: u64, context in 4097..64_000usize, k in 2..4usize, greed in 10..100usize) {
        let (quotes, claims) = evidence(Profile::Small, seed, 4096, k, greed);
        prop_assert!(!quotes.is_empty());
        for (context, k) in [(context, k), (4096, k + 2)] {
            let (more_quotes, more_claims) = evidence(Profile::Small, seed, context, k, greed);
            prop_assert!(more_quotes.is_superset(&quotes) && more_claims >= claims);
        }
    }
}
