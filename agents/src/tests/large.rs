//! Under the large profile, the model's decisions stand.

use super::*;
use crate::graph::Confidence;

const PAGES: [(&str, &str); 2] = [
    ("mill", "The mill opened in 1874. It was called \"Old Meg\". The mill burned in 1901."),
    ("fire", "The mill burned in 1903."),
];

fn scenario(rounds: usize) -> Scenario {
    Scenario::about("When did the mill burn?", &PAGES, rounds).with_profile(Profile::Large, 32_768)
}

/// Searches once and quotes everything. `replies` replace those for their tasks.
fn model(replies: impl Fn(&Asked) -> Option<Value> + Send + Sync + 'static) -> Arc<Scripted> {
    Scripted::new(move |asked| match (replies(asked), asked.task) {
        (Some(reply), _) => reply,
        (_, "plan") => json!({"questions": ["Find the year of the fire."]}),
        (_, "act") if asked.prompt.contains("Searched:") => json!({"action": {"give_up": true}}),
        (_, "act") => json!({"action": {"search": "mill burned", "purpose": "The year of the fire."}}),
        (_, "read") => json!({"sentences": [1, 2, 3, 4]}),
        _ => diligent(asked),
    })
}

fn weighings(rows: &[(&[&str], &[&str], &str)]) -> Value {
    let rows = rows.iter().zip(1..).map(|((supporting, contradicting, status), id)| {
        json!({"id": id, "supporting": supporting, "contradicting": contradicting, "status": status, "confidence": "low"})
    });
    json!({"statements": Vec::from_iter(rows)})
}

#[tokio::test(start_paused = true)]
async fn a_readers_picks_are_the_quotes_and_it_sees_the_text_unchanged() {
    for (picks, expected) in [(json!([1]), &["The mill opened in 1874."][..]), (json!([]), &[])] {
        let model = model(move |asked| (asked.task == "read").then(|| json!({"sentences": picks})));
        let outcome = run_and_replay(&scenario(0), &model).await;
        assert_eq!(Vec::from_iter(outcome.graph.evidence.iter().flat_map(|source| &source.quotes)), expected);
        let prompt = &model.prompts("read")[0];
        for shown in
            ["\"Old Meg\"", "The year of the fire.", "When did the mill burn?", "# mill, example.org"]
        {
            assert!(prompt.contains(shown), "{prompt}");
        }
        assert_eq!(outcome.profiles["reader"].profile, Profile::Large);
    }
}

#[tokio::test(start_paused = true)]
async fn the_navigator_plans_the_first_query_and_a_missing_fact_is_searched_for() {
    let gaps = json!({"answered": true, "gaps": [{"missing": "Who saw the fire?"}]});
    let model = model(move |asked| (asked.task == "verify").then(|| gaps.clone()));
    let outcome = run(&scenario(1), &model).await;
    assert!(model.prompts("verify")[0].contains("Searched: mill burned. Finding: none"));
    let queries = Vec::from_iter(outcome.queries.iter().map(|query| &*query.text));
    assert_eq!(queries, ["Find the year of the fire.", "Who saw the fire?"]);
}

#[tokio::test(start_paused = true)]
async fn one_call_labels_the_claims_but_cannot_support_a_figure_that_the_quotes_lack() {
    let model = model(|asked| match asked.task {
        "observe" => {
            let claims =
                ["It burned in 1901.", "It opened in 1874.", "It had 40 workers.", "It stood for 27 years."];
            Some(json!({"claims": claims.map(|claim| json!({"claim": claim, "sources": ["S1"]}))}))
        }
        "weigh" if asked.prompt.contains("40 workers") => Some(weighings(&[
            (&["E1"], &["E2"], "contradicted"),
            (&["E1"], &[], "supported"),
            (&["E1"], &[], "supported"),
            (&["E1"], &[], "derived"),
        ])),
        _ => None,
    });
    let Outcome { graph, .. } = run_and_replay(&scenario(0), &model).await;
    let statuses = Vec::from_iter(graph.claims.iter().map(|claim| claim.status));
    use ClaimStatus::{Contradicted, Supported, Unverified};
    assert_eq!(statuses, [Contradicted, Supported, Unverified, Supported]);
    assert_eq!((graph.arcs.len(), graph.claims[0].confidence), (4, Some(Confidence::Low)));
    assert!(model.prompts("answer")[0].contains("C1 (contradicted, low confidence; for: E1; against: E2)"));
}

#[tokio::test(start_paused = true)]
async fn each_sentence_keeps_the_citations_that_bear_on_it() {
    let model = model(|asked| match asked.task {
        "answer" => {
            let texts = [
                "It opened in 1874.",
                "It burned in 1901.",
                "It stood for 27 years.",
                "It was red.",
                "No cause is given.",
            ];
            Some(
                json!({"sentences": texts.map(|text| json!({"text": text, "evidence": ["E1", "E2"]})), "short": "1901"}),
            )
        }
        "weigh" if asked.prompt.contains("It was red") => Some(weighings(&[
            (&["E1"], &[], "supported"),
            (&["E1"], &["E2"], "contradicted"),
            (&["E1"], &[], "derived"),
            (&[], &[], "unverified"),
            (&[], &[], "no_claim"),
        ])),
        _ => None,
    });
    assert_eq!(
        run(&scenario(0), &model).await.answer.text,
        "It opened in 1874 [E1]. It burned in 1901 [E1]. Another source disagrees: “The mill burned in 1903” [E2]. \
         It stood for 27 years [E1]. It was red. [unsupported] No cause is given."
    );
}

#[tokio::test(start_paused = true)]
async fn the_sections_of_a_report_share_their_prompt_up_to_the_heading() {
    let mut scenario = scenario(0);
    scenario.config.report = true;
    let model = model(|_| None);
    run(&scenario, &model).await;
    let prompts = model.prompts("section");
    let starts = Vec::from_iter(prompts.iter().map(|prompt| prompt.split_once("Your section:").unwrap().0));
    assert!(starts.len() == 2 && starts[0] == starts[1] && starts[0].contains("1903"));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_the_model_did_not_write_says_so() {
    let silent = model(|asked| (asked.task == "answer").then(|| json!({})));
    let written = [run(&scenario(0), &silent).await, run(&scenario(0), &model(|_| None)).await];
    assert_eq!(written.map(|outcome| outcome.answer.unwritten), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_report_on_a_tight_budget_still_has_its_sections() {
    let mut scenario =
        Scenario { budget: Cost { tokens: 120_000, ..Cost::UNLIMITED }, ..Scenario::new(32, 1) };
    scenario.config.report = true;
    let scenario = scenario.with_profile(Profile::Large, 131_072);
    let outcome =
        run_and_replay(&scenario, &Scripted::replying("read", json!({"sentences": Vec::from_iter(1..=12)})))
            .await;
    assert_eq!(outcome.shortfalls, ["the token budget was spent"]);
    assert_eq!(outcome.answer.text.matches("\n## ").count(), 2, "{}", outcome.answer.text);
    assert!(outcome.usage.prompt_tokens + outcome.usage.completion_tokens <= 120_000);
}

#[tokio::test(start_paused = true)]
async fn todays_date_supports_a_claim_that_writes_it_out() {
    let mut scenario = scenario(0);
    scenario.config.today = Some("2031-02-03".into());
    let claims =
        json!({"claims": [{"claim": "As of 3 February 2031, the mill has burned.", "sources": ["S1"]}]});
    let outcome =
        run(&scenario, &model(move |asked| (asked.task == "observe").then(|| claims.clone()))).await;
    assert_eq!(outcome.graph.claims[0].status, ClaimStatus::Supported);
}
