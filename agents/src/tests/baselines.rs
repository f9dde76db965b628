//! The baselines, the ablations of Argus, reused steps and checked citations.

use super::*;
use crate::config::ViewMode;
use crate::outcome::Support;

#[tokio::test(start_paused = true)]
async fn every_method_cites_quotes_keeps_to_its_context_and_replays() {
    for approach in [Approach::Rag, Approach::Vote, Approach::Aggregate] {
        let model = Scripted::new(diligent);
        let mut scenario = Scenario::by(approach, 24);
        scenario.config.roles = Roles::all(Profile::Small, 1024);
        let outcome = run_and_replay(&scenario, &model).await;
        assert_eq!((outcome.status, outcome.answer.citations.len()), (Status::Complete, 1), "{approach}");
        let topics = testing::topics();
        for source in &outcome.graph.evidence {
            let page = topics.iter().find(|page| page.url == source.url).unwrap();
            assert!(source.quotes.iter().all(|quote| page.text.contains(quote)));
        }
        assert!(model.largest_request() <= 1024);
    }
}

#[tokio::test(start_paused = true)]
async fn rag_answers_in_one_call_from_whole_passages() {
    let model = Scripted::new(diligent);
    let source = in_memory(&[("Seven", "Topic7 is a wall. It is grey."), ("Eight", "Topic8 is a pier.")]);
    let scenario = Scenario { source, ..Scenario::by(Approach::Rag, 4) };
    let usage = run(&scenario, &model).await.usage;
    let checks = model.prompts("label").len() as u64;
    assert_eq!((usage.model_calls - checks, usage.tool_calls), (1, 1));
    assert!(model.prompts("answer")[0].contains("(Seven): Topic7 is a wall. It is grey.\n"));
}

#[tokio::test(start_paused = true)]
async fn the_majority_outvotes_the_first_searcher_and_keeps_its_own_citations() {
    let model = Scripted::raw(|asked, request| {
        let reply = match (asked.task, request.origin.key.contains("searcher1/")) {
            ("act", false) if !asked.prompt.contains("pier") => {
                json!({"thought": "", "action": {"search": "pier"}})
            }
            ("act", _) => json!({"thought": "", "action": {"give_up": true}}),
            ("compose", true) => {
                json!({"sentences": [{"text": "A wall.", "evidence": ["E1"]}], "short": "wall"})
            }
            ("compose", false) => {
                json!({"sentences": [{"text": "A pier.", "evidence": ["E2"]}], "short": "pier"})
            }
            _ => diligent(asked),
        };
        (SECOND, Ok(reply.to_string()))
    });
    let source = in_memory(&[("Seven", "Topic7 is a wall."), ("Pier", "The pier is long.")]);
    let outcome = run(&Scenario { source, ..Scenario::by(Approach::Vote, 3) }, &model).await;
    assert_eq!((&*outcome.answer.text, &*outcome.graph.evidence[1].title), ("A pier [E2].", "Pier"));
    assert_eq!(Vec::from_iter(outcome.queries.iter().map(|query| query.evidence.len())), [1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn views_differ_only_in_the_structure_that_they_show() {
    let mut shown = Vec::new();
    for view in [ViewMode::Full, ViewMode::Bare, ViewMode::Text] {
        let mut scenario = Scenario::new(2, 0);
        let model = Scripted::new(diligent);
        scenario.config.view = view;
        let graph = run(&scenario, &model).await.graph;
        let prompt = model.prompts("answer").remove(0);
        assert!(graph.claims.iter().all(|claim| prompt.contains(&claim.text)));
        let is_claim_early =
            prompt.find(&graph.claims[0].text) < prompt.find(&graph.evidence.last().unwrap().quotes[0]);
        let marks = ["(supported; for: E1)", "(settled; see: E1)", "C1"].map(|mark| prompt.contains(mark));
        shown.push((marks, is_claim_early));
    }
    assert_eq!(shown, [([true, false, true], true), ([false, true, true], true), ([false; 3], true)]);
}

#[tokio::test(start_paused = true)]
async fn without_readers_a_searcher_sees_whole_results() {
    let mut scenario = Scenario::new(1, 0);
    let model = Scripted::new(diligent);
    scenario.config.without_readers = true;
    let outcome = run(&scenario, &model).await;
    assert_eq!((model.prompts("read").len(), outcome.graph.evidence[0].quotes.len()), (0, 6));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_reuses_steps_makes_fewer_calls_and_ends_as_it_would_alone() {
    for budget in [Cost::UNLIMITED, Cost { tokens: 14_000, ..Cost::UNLIMITED }] {
        let harness = Harness::new().await;
        let model = Scripted::new(diligent);
        let reuse_from = vec![harness.run(&Scenario::by(Approach::Vote, 4), &model).await.unwrap().run_id];
        let alone = Scenario { budget, ..Scenario::by(Approach::Aggregate, 3) };
        let expected = run(&alone, &model).await;
        let before = model.calls();
        let reusing = Scenario { reuse_from: reuse_from.clone(), ..alone };
        let outcome = harness.run(&reusing, &model).await.unwrap();
        assert_eq!(Outcome { run_id: expected.run_id.clone(), ..outcome.clone() }, expected);
        // Only the answer and the check of its one sentence are new calls.
        assert_eq!(model.calls() - before, 2);
        assert_eq!(outcome.status == Status::Complete, budget == Cost::UNLIMITED);

        let usage = &outcome.usage;
        let reused = harness.journal.reused_cost(&outcome.run_id, &reuse_from).await.unwrap();
        let own = usage.roles["navigator"].prompt_tokens + usage.roles["navigator"].completion_tokens;
        assert_eq!(reused.tokens + own, usage.prompt_tokens + usage.completion_tokens);
        harness.journal.delete_run(&reuse_from[0]).await.unwrap();
        assert_eq!(harness.replay(&reusing).await.unwrap(), outcome);
    }
}

#[tokio::test(start_paused = true)]
async fn checked_sentences_are_marked_and_one_that_the_judge_fails_on_is_not_passed() {
    let model = Scripted::new(|asked| match asked.task {
        "answer" => json!({"short": "", "sentences": [
            {"text": "It is a wall.", "evidence": ["E1"]}, {"text": "It is gold.", "evidence": ["E1"]},
            {"text": "It is odd.", "evidence": []},
        ]}),
        "support" => {
            json!({"grade": if asked.prompt.contains("gold") { "unsupported" } else { "supported" }})
        }
        "need" => json!("Sorry."),
        _ => diligent(asked),
    });
    let mut scenario = Scenario::new(1, 0);
    scenario.config.check_citations = true;
    let outcome = run_and_replay(&scenario, &model).await;
    let marked = "It is a wall [E1]. It is gold [E1]. [unsupported] It is odd. [unchecked]";
    assert_eq!(outcome.answer.text, marked);
    let found = Vec::from_iter(outcome.answer.checks.iter().map(|check| check.support));
    assert_eq!(found, [Support::Supported, Support::Unsupported, Support::Unchecked]);
    assert_eq!(outcome.status, Status::Partial);
}
