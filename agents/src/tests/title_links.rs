//! In a corpus, Searchers go on to the documents that their queries and quotes name.

use super::*;

const QUESTION: &str = "Where was the builder of Dunmore Mill raised?";
/// The question shares no word with the second, and several with each after it.
const PAGES: [(&str, &str); 5] = [
    ("Dunmore Mill", "Dunmore Mill grinds oats. It has two wheels. Its builder was Ada Keel."),
    ("Ada Keel (engineer)", "She came from Leeds. She made pumps. She died in 1901."),
    ("Tarn Mill", "The builder of this mill was raised in York."),
    ("Holm Mill", "The builder of this mill was raised in Hull."),
    ("Skell Mill", "The builder of this mill was raised in Ely."),
];

fn scenario(folder: &tempfile::TempDir) -> Scenario {
    let file = folder.path().join("pages.jsonl");
    let rows =
        PAGES.map(|(title, text)| json!({"title": title, "url": format!("urn:{title}"), "text": text}));
    std::fs::write(&file, crate::text::join(rows, "\n")).unwrap();
    let corpus = Corpus::open(&[file], &folder.path().join("indexes")).unwrap();
    corpus.refresh(&|_, _| ()).unwrap();
    Scenario { corpus: Some(corpus), ..Scenario::about(QUESTION, &[], 0) }
}

/// Its Reader picks nothing, and its Searcher answers as soon as it may.
fn idle() -> Arc<Scripted> {
    Scripted::new(|asked| match asked.task {
        "read" => json!({"facts": "Nothing.", "sentences": []}),
        "act" if asked.field("answer").is_some() => {
            json!({"thought": "", "action": {"answer": "In Leeds.", "sources": ["S1"]}})
        }
        "act" => json!({"thought": "", "action": {"give_up": true}}),
        _ => diligent(asked),
    })
}

fn quotes(outcome: &Outcome) -> Vec<String> {
    outcome.graph.evidence.iter().map(|source| source.quotes.join(" ")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_name_in_a_quote_leads_to_its_document_and_replays() {
    let folder = tempfile::tempdir().unwrap();
    let model = idle();
    let outcome = run_and_replay(&scenario(&folder), &model).await;

    let gists =
        ["Dunmore Mill grinds oats. Its builder was Ada Keel.", "She came from Leeds. She made pumps."];
    assert_eq!((quotes(&outcome), outcome.usage.tool_calls), (gists.map(String::from).into(), 2));
    assert_eq!(model.prompts("read")[0].matches("\n# ").count(), 2);
}

#[tokio::test(start_paused = true)]
async fn following_keeps_within_both_limits_on_tool_calls() {
    let folder = tempfile::tempdir().unwrap();
    let mut one_each = scenario(&folder);
    let mut one_in_all = scenario(&folder);
    one_each.config.tool_calls_per_searcher = 1;
    one_in_all.budget.tool_calls = 1;
    for scenario in [one_each, one_in_all] {
        let outcome = run(&scenario, &idle()).await;
        assert_eq!((quotes(&outcome).len(), outcome.usage.tool_calls), (1, 1));
        assert_eq!(outcome.status, Status::Complete);
    }
}

#[tokio::test(start_paused = true)]
async fn every_result_is_read_for_a_report_or_when_names_are_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = scenario(&folder);
    let mut plain = scenario(&folder);
    report.config.report = true;
    plain.config.follow_names = false;
    for (scenario, sources) in [(report, 2), (plain, 0)] {
        let model = idle();
        assert_eq!(quotes(&run(&scenario, &model).await).len(), sources);
        assert_eq!(model.prompts("read")[0].matches("\n# ").count(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn rag_follows_no_name_but_its_view_ends_with_the_best_pair_too() {
    let folder = tempfile::tempdir().unwrap();
    let model = idle();
    let mut scenario = scenario(&folder);
    scenario.question = "Did Ada Keel work at Dunmore Mill?";
    scenario.config.approach = Approach::Rag;
    assert_eq!(run(&scenario, &model).await.usage.tool_calls, 1);
    let prompt = &model.prompts("answer")[0];
    let sources = Vec::from_iter(prompt.lines().filter(|line| line.contains("): ")));
    assert!(sources[3].contains("(Dunmore Mill)") && sources[4].contains("(Ada Keel"), "{prompt}");
}
