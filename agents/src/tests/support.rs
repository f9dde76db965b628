//! What makes an arc, a dispute and a citation.

use super::*;
use crate::outcome::GapKind;

const QUESTION: &str = "When was the mill opened?";
const CLAIM: &str = "The mill opened in 1874.";

/// Quotes the first `quoted` sentences, states the claim, and labels everything "supported" with this probability.
fn stating(claim: &'static str, quoted: u32, probability: f32) -> Arc<Scripted> {
    let model = Scripted::new(move |asked| match asked.task {
        "read" => json!({"facts": "Some.", "sentences": Vec::from_iter(1..=quoted)}),
        "act" => json!({"thought": "So.", "action": {"answer": claim, "sources": ["S1"]}}),
        "observe" => json!({"claims": []}),
        "label" | "settle" => json!({"status": "supported"}),
        "confirm" => json!({"answer": "No"}),
        "verify" => {
            json!({"thought": "So.", "answered": false, "gaps": [{"unverified": "C1", "question": "Who else says so of the mill?"}]})
        }
        _ => json!({"sentences": [{"text": claim, "evidence": asked.ids("evidence")}], "short": "1874"}),
    });
    model.probability.set(probability).unwrap();
    model
}

fn signs(outcome: &Outcome) -> Vec<i8> {
    outcome.graph.arcs.iter().map(|arc| arc.sign).collect()
}

#[tokio::test(start_paused = true)]
async fn a_claim_stays_unverified_while_the_model_is_unsure() {
    let scenario = Scenario::about(QUESTION, &[("guide", "In 1874 the town saw its mill at work.")], 1);

    let sure = run(&scenario, &stating(CLAIM, 1, 0.999)).await;
    assert_eq!((sure.graph.claims[0].status, signs(&sure)), (ClaimStatus::Supported, vec![1]));
    assert_eq!(sure.answer.text, "The mill opened in 1874 [E1].");

    let unsure = run(&scenario, &stating(CLAIM, 1, 0.97)).await;
    assert_eq!((unsure.graph.claims[0].status, signs(&unsure)), (ClaimStatus::Unverified, vec![]));
    assert_eq!(unsure.answer.text, "The mill opened in 1874 [E1]. [unverified]");
    assert_eq!(unsure.queries[1].gap.as_ref().unwrap().kind, GapKind::Unverified);
}

#[tokio::test(start_paused = true)]
async fn an_unsure_model_cannot_make_a_quote_support_its_negation_or_a_further_clause() {
    let status = async |quote, claim| {
        let model = stating(claim, 1, 0.5);
        run(&Scenario::about(QUESTION, &[("guide", quote)], 0), &model).await.graph.claims[0].status
    };
    assert_eq!(status("In 1874 the mill opened.", CLAIM).await, ClaimStatus::Supported);
    assert_eq!(status("The mill hadn't opened in 1874.", CLAIM).await, ClaimStatus::Unverified);
    assert_eq!(status(CLAIM, "The mill never opened in 1874.").await, ClaimStatus::Unverified);
    let extended = "The mill opened in 1874, and it was sold.";
    assert_eq!(status(CLAIM, extended).await, ClaimStatus::Unverified);
}

#[tokio::test(start_paused = true)]
async fn two_sources_that_disagree_do_not_support_a_sentence_between_them() {
    let pages = [
        ("Orrin Mill", "Orrin Mill opened in 1874."),
        ("Walks", "Orrin Mill opened in 1902, the miller says."),
    ];
    let model = stating("Orrin Mill opened in 1874, the miller says.", 2, 0.97);
    let text = run(&Scenario::about("When was Orrin Mill opened?", &pages, 0), &model).await.answer.text;
    let (sentence, dissent) = text.split_once("Another source disagrees").unwrap();
    assert!(sentence.contains("[un") && !sentence.contains("[E2]") && dissent.contains("[E2]"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_quote_that_is_the_claim_needs_no_call() {
    let model = stating(CLAIM, 1, 0.5);
    let outcome = run(&Scenario::about(QUESTION, &[("guide", CLAIM)], 0), &model).await;
    assert_eq!((outcome.graph.claims[0].status, model.prompts("label").len()), (ClaimStatus::Supported, 0));
}

#[tokio::test(start_paused = true)]
async fn a_figure_that_the_reader_passed_over_is_quoted_and_disputes_the_claim() {
    let pages = [
        ("Orrin Mill", "Orrin Mill opened in 1874."),
        ("Valley walks", "Orrin Mill, now a cafe, opened in 1902."),
    ];
    let model = stating("Orrin Mill opened in 1874.", 1, 0.999);
    let outcome = run(&Scenario::about("When was Orrin Mill opened?", &pages, 0), &model).await;
    assert_eq!((outcome.graph.claims[0].status, signs(&outcome)), (ClaimStatus::Contradicted, vec![1, -1]));
    let dissent = "Another source disagrees: “Orrin Mill, now a cafe, opened in 1902” [E2].";
    assert!(outcome.answer.text.ends_with(dissent));
}

#[tokio::test(start_paused = true)]
async fn a_figure_in_other_units_or_about_another_thing_is_no_dispute() {
    let claim = "Orrin Mill is 18 metres tall.";
    for other in ["Orrin Mill is 59 feet tall.", "Skell Mill is 12 metres tall."] {
        let scenario = Scenario::about("How tall is Orrin Mill?", &[("guide", claim), ("leaflet", other)], 0);
        let outcome = run(&scenario, &stating(claim, 2, 0.999)).await;
        assert_eq!((outcome.graph.evidence.len(), signs(&outcome)), (2, vec![1]), "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_sure_model_settles_a_dispute() {
    let pages = [("guide", CLAIM), ("register", CLAIM), ("postcard", "The mill opened in 1902.")];
    for (probability, status) in [(0.7, ClaimStatus::Contradicted), (0.999, ClaimStatus::Supported)] {
        let model = stating(CLAIM, 3, probability);
        let outcome = run(&Scenario::about(QUESTION, &pages, 0), &model).await;
        assert_eq!((outcome.graph.claims[0].status, signs(&outcome).iter().sum::<i8>()), (status, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn copies_of_one_article_do_not_outvote_a_source_that_disagrees() {
    let article = "The great mill at the head of the harbour burned down in the year 1901.";
    let other = "The great mill at the head of the harbour burned down in the year 1903.";
    let model = Scripted::new(move |asked| match asked.task {
        "read" => json!({"facts": "The mill burned.", "sentences": [1, 2, 3]}),
        "observe" => json!({"claims": [{"claim": article, "sources": ["S1", "S2", "S3"]}]}),
        "label" if asked.prompt.contains("1903") => json!({"status": "contradicted"}),
        _ => diligent(asked),
    });
    let pages = [("a", article), ("b", article), ("c", other)];
    let Outcome { graph, .. } =
        run_and_replay(&Scenario::about("When did the mill burn?", &pages, 0), &model).await;
    assert_eq!(
        Vec::from_iter(graph.evidence.iter().map(|source| source.copy_of.as_deref())),
        [None, Some("E1"), None]
    );
    assert_eq!((graph.claims[0].status, model.prompts("settle").len()), (ClaimStatus::Contradicted, 0));
    assert!(model.prompts("answer")[0].contains("a copy of E1"));
}
