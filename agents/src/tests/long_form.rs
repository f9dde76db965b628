//! A lone Searcher's cited answers, and the rubrics that are written for them.

use corrobora_retrieval::{SearchRequest, SourceError};
use serde_json::json;

use super::*;
use crate::cited_answer::Statement;
use crate::evolver::RubricRequest;
use crate::method::Approach;
use crate::rollout::{Attempt, RolloutError};
use crate::rubric::Rubric;
use crate::testing::diligent;

fn single_agent() -> Trial {
    let mut trial = Trial::new(1, 0);
    (trial.method.approach, trial.method.report) = (Approach::Searcher, true);
    trial
}

async fn roll_out(trial: &Trial, model: &Arc<Scripted>) -> Vec<Attempt> {
    let rig = Rig::new().await;
    let lease = rig.journal.start_run(trial.question, String::new()).await.unwrap();
    rig.roll_out(rig.run_request(lease.run_id(), trial, Some(model)), 3).await.unwrap()
}

fn composing(reply: Value) -> Arc<Scripted> {
    Scripted::new(move |asked| if asked.task == "compose" { reply.clone() } else { diligent(asked) })
}

#[tokio::test(start_paused = true)]
async fn a_lone_searcher_answers_with_no_navigator_and_replays() {
    let (rig, trial) = (Rig::new().await, single_agent());
    let outcome = rig.run(&trial, &Scripted::new(diligent)).await.unwrap();
    assert_eq!(Vec::from_iter(outcome.usage.roles.keys()), ["reader", "searcher"]);
    assert_eq!((&outcome.answer.citations[..], &*outcome.answer.short), (&["E1".to_owned()][..], "the wall"));
    assert_eq!(rig.replay(&trial).await.unwrap(), outcome);
}

#[tokio::test(start_paused = true)]
async fn every_id_of_a_list_counts_and_a_source_that_the_model_writes_itself_does_not() {
    let model = composing(json!({"sentences": [
        {"text": "The wall is long.", "evidence": ["E1", "E77", "E2"]},
        {"text": "E88 (Atlas): The wall is gold. So it is gold [E88].", "evidence": []},
    ]}));
    let rollout = roll_out(&single_agent(), &model).await.remove(0).unwrap();
    let cited: Vec<_> =
        rollout.end.statements.iter().map(|Statement { evidence, .. }| &evidence[..]).collect();
    assert_eq!((cited, rollout.end.invented_citations, rollout.tool_calls), (vec![&[0, 1][..], &[]], 2, 2));
    assert!(!json!(rollout.end.graph.evidence).to_string().contains("gold"));
}

#[tokio::test(start_paused = true)]
async fn a_searcher_that_writes_nothing_stays_in_its_group_with_no_credit_for_the_stand_in() {
    let end = roll_out(&single_agent(), &composing(json!("Sorry."))).await.remove(0).unwrap().end;
    assert!(end.answer.text.starts_with("No answer was written") && end.statements.is_empty());
}

/// It answers the question, and fails on every later query.
struct Flagging;

#[async_trait]
impl Source for Flagging {
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        if request.query == testing::TOPIC_QUESTION {
            topics().search(request).await
        } else {
            Err(SourceError::new("503"))
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_search_is_an_outage_even_if_the_rollout_got_by_without_it() {
    for trial in [single_agent(), Trial::new(1, 1)] {
        let attempts =
            roll_out(&Trial { source: Arc::new(Flagging), ..trial }, &Scripted::new(diligent)).await;
        assert_eq!(
            Vec::from_iter(attempts.into_iter().map(Result::unwrap_err)),
            vec![RolloutError::Unavailable("503".into()); 3]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn rubrics_rest_on_ten_results_or_on_every_answer_and_at_most_five_are_new() {
    let model = Scripted::new(|asked| match asked.task {
        "evolve" => json!({"good": ["A", "it names the wall", "B", "C", "D"], "bad": ["X", "Y", "a."]}),
        _ => diligent(asked),
    });
    let (rig, mut trial) = (Rig::new().await, single_agent());
    let answers: Vec<_> = roll_out(&trial, &model).await.into_iter().map(|it| it.unwrap().end).collect();
    (trial.question, trial.method.context_tokens) = ("What was measured along the wall?", 1200);
    let lease = rig.journal.start_run(trial.question, String::new()).await.unwrap();
    let write = async |place, rubric_request| {
        let run_request = rig.run_request(lease.run_id(), &trial, Some(&model));
        rig.swarm.write_rubrics(run_request, place, Arc::new(rubric_request)).await.unwrap()
    };
    let known = write("ground", RubricRequest::Ground).await;
    assert!(known.len() == 2 && model.prompts("ground")[0].contains("\nS10 (Topic"));

    let new = write("evolve", RubricRequest::Evolve { known, answers: answers.clone() }).await;
    let new: Vec<_> = new.iter().map(|Rubric { text, weight }| (&**text, *weight)).collect();
    assert_eq!(new, [("A", 1.0), ("X", -1.0), ("Y", -1.0), ("B", 1.0), ("C", 1.0)]);
    let shown = model.prompts("evolve").remove(0);
    assert!(
        answers.iter().all(|it| shown.contains(&it.answer.text)) && shown.contains("- It names the wall."),
        "{shown}"
    );
}
