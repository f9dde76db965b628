//! Context, budgets and stops.

use tokio::time::Instant;

use super::*;
use crate::outcome::Status;
use crate::testing::diligent;

#[tokio::test(start_paused = true)]
async fn no_request_exceeds_the_context_however_large_the_swarm() {
    for (k, context_tokens) in [1, 8, 64, 256].into_iter().flat_map(|k| [(k, 512), (k, 2048)]) {
        let (mut trial, model) = (Trial::new(k, 1), Scripted::new(diligent));
        (trial.method.context_tokens, trial.method.report) = (context_tokens, true);
        let outcome = run(&trial, &model).await;

        assert_eq!(
            (outcome.status, outcome.queries.len()),
            (Status::Complete, k + 1),
            "{:?}",
            outcome.warnings
        );
        assert!(!outcome.answer.citations.is_empty());
        assert!(model.largest_request() <= context_tokens, "K = {k}");
        assert!(k < 64 || model.prompts("answer")[0].contains("(Left out for room:"));
    }
}

#[tokio::test(start_paused = true)]
async fn sixty_searchers_take_no_longer_than_two() {
    let time = async |k| {
        let started = Instant::now();
        run(&Trial::new(k, 1), &Scripted::new(diligent)).await;
        started.elapsed().as_secs()
    };
    // Each call takes a second. `bench/` takes its critical path from these counts.
    assert_eq!([time(1).await, time(2).await, time(60).await], [15, 16, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_smaller_window_than_the_context_shrinks_the_prompts_and_says_so() {
    let model =
        Scripted::raw(|asked, request| match request.estimated_prompt_tokens() + request.max_tokens {
            ..=600 => (Duration::ZERO, Ok(diligent(asked).to_string())),
            _ => (Duration::ZERO, Err(ModelError::Overflow { window: Some(600) })),
        });
    let outcome = run(&Trial::new(4, 1), &model).await;
    assert_eq!(outcome.status, Status::Complete, "{:?}", outcome.warnings);
    assert!(outcome.warnings.iter().any(|warning| warning.contains("window of 600 tokens")));
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_gives_a_partial_answer_that_replays_and_resumes() {
    let (whole, model) = (Trial::new(8, 1), Scripted::new(diligent));
    let unlimited = run(&whole, &model).await;
    let limited = |budget| Trial { budget, ..whole.clone() };
    for (trial, reason) in [
        (limited(Cost { tokens: 20_000, ..Cost::UNLIMITED }), "the token budget was spent"),
        (limited(Cost { nanos: 25_000_000, ..Cost::UNLIMITED }), "the money budget was spent"),
        (limited(Cost { tool_calls: 5, ..Cost::UNLIMITED }), "the tool call budget was spent"),
        (
            Trial { time_limit: Some(Duration::from_millis(3500)), ..whole.clone() },
            "the time limit was reached",
        ),
    ] {
        let rig = Rig::new().await;
        let outcome = rig.run(&trial, &model).await.unwrap();
        assert_eq!((outcome.status, &outcome.shortfalls[..]), (Status::Partial, &[reason.to_owned()][..]));
        assert_eq!(outcome.answer.citations.len(), 1, "{reason}");
        let usage = &outcome.usage;
        assert!(usage.prompt_tokens + usage.completion_tokens <= trial.budget.tokens);
        assert!(usage.cost * 1e9 <= trial.budget.nanos as f64 && usage.tool_calls <= trial.budget.tool_calls);
        assert_eq!(rig.replay(&trial).await.unwrap(), outcome);

        let resumed = rig.resume(&whole, &model).await.unwrap();
        assert_eq!((resumed.status, &resumed.graph), (Status::Complete, &unlimited.graph), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_outcome_does_not_depend_on_which_searcher_finishes_first() {
    let outcome_with = async |shuffle: u64, budget| {
        let model = Scripted::raw(move |asked, _| {
            let latency = fastrand::Rng::with_seed(asked.seed ^ shuffle).u64(1..5000);
            (Duration::from_millis(latency), Ok(diligent(asked).to_string()))
        });
        let outcome = run(&Trial { budget, ..Trial::new(8, 2) }, &model).await;
        (outcome.graph, outcome.answer, outcome.warnings, outcome.usage.prompt_tokens)
    };
    for budget in [Cost::UNLIMITED, Cost { tokens: 40_000, tool_calls: 11, ..Cost::UNLIMITED }] {
        let first = outcome_with(0, budget).await;
        for shuffle in 1..4 {
            assert_eq!(outcome_with(shuffle << 32, budget).await, first);
        }
    }
}
