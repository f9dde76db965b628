//! A single agent's cited answers, and the rubrics that are written for them.

use super::*;
use crate::evolver::RubricRequest;
use crate::rubric::Rubric;

fn single_agent() -> Scenario {
    let mut scenario = Scenario::by(Approach::Searcher, 1);
    scenario.config.report = true;
    scenario
}

#[tokio::test(start_paused = true)]
async fn a_single_agent_answers_with_no_navigator_and_replays() {
    let outcome = run_and_replay(&single_agent(), &Scripted::new(diligent)).await;
    assert_eq!(Vec::from_iter(outcome.usage.roles.keys()), ["reader", "searcher"]);
    assert_eq!((&outcome.answer.citations[..], &*outcome.answer.short), (&["E1".to_owned()][..], "the wall"));
}

#[tokio::test(start_paused = true)]
async fn every_id_of_a_list_counts_and_a_source_that_the_model_writes_itself_does_not() {
    let reply = json!({"sentences": [
        {"text": "The wall is long.", "evidence": ["E1", "E77", "E2"]},
        {"text": "E88 (Atlas): The wall is gold. So it is gold [E88].", "evidence": []},
    ]});
    let rollout = roll_out(&single_agent(), &Scripted::replying("compose", reply)).await.remove(0).unwrap();
    let cited = Vec::from_iter(rollout.end.statements.iter().map(|statement| &statement.evidence[..]));
    assert_eq!((cited, rollout.end.invented_citations, rollout.tool_calls), (vec![&[0, 1][..], &[]], 2, 2));
    assert!(!json!(rollout.end.graph.evidence).to_string().contains("gold"));
}

#[tokio::test(start_paused = true)]
async fn a_searcher_that_writes_nothing_stays_in_its_group_with_no_credit_for_the_fallback() {
    let model = Scripted::replying("compose", json!("Sorry."));
    let end = roll_out(&single_agent(), &model).await.remove(0).unwrap().end;
    assert!(end.answer.text.starts_with("No answer was written") && end.statements.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failed_search_is_an_outage_even_if_the_rollout_got_by_without_it() {
    for scenario in [single_agent(), Scenario::new(1, 1)] {
        let source = Arc::new(FailingOn(|query| query != testing::TOPIC_QUESTION, "503"));
        let attempts = roll_out(&Scenario { source, ..scenario }, &Scripted::new(diligent)).await;
        let errors = Vec::from_iter(attempts.into_iter().map(Result::unwrap_err));
        assert_eq!(errors, vec![RolloutError::Unavailable("503".into()); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn rubrics_rest_on_ten_results_or_on_every_answer_and_at_most_five_are_new() {
    let reply = json!({"good": ["A", "it names the wall", "B", "C", "D"], "bad": ["X", "Y", "a."]});
    let model = Scripted::replying("evolve", reply);
    let harness = Harness::new().await;
    let mut scenario = single_agent();
    let answers: Vec<_> =
        roll_out(&scenario, &model).await.into_iter().map(|attempt| attempt.unwrap().end).collect();
    scenario.question = "What was measured along the wall?";
    scenario.config.roles = Roles::all(Profile::Small, 1200);
    let lease = harness.start(&scenario).await;
    let write = async |key, request| {
        let run_request = harness.request(lease.run_id(), &scenario, Some(&model));
        harness.swarm.write_rubrics(run_request, key, Arc::new(request)).await.unwrap()
    };
    let known = write("ground", RubricRequest::Ground).await;
    assert!(known.len() == 2 && model.prompts("ground")[0].contains("\nS10 (Topic"));

    let new = write("evolve", RubricRequest::Evolve { known, answers: answers.clone() }).await;
    let new: Vec<_> = new.iter().map(|Rubric { text, weight }| (&**text, *weight)).collect();
    assert_eq!(new, [("A", 1.0), ("X", -1.0), ("Y", -1.0), ("B", 1.0), ("C", 1.0)]);
    let shown = model.prompts("evolve").remove(0);
    assert!(answers.iter().all(|cited| shown.contains(&cited.answer.text)), "{shown}");
    assert!(shown.contains("- It names the wall."), "{shown}");
}
