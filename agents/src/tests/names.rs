//! In a corpus, Searchers go on to the documents that their queries and quotes name.

use serde_json::json;

use super::*;
use crate::method::Approach;
use crate::outcome::Status;
use crate::testing::diligent;

const QUESTION: &str = "Where was the builder of Dunmore Mill raised?";
/// The question shares no word with the second, and several with each after it.
const PAGES: [(&str, &str); 5] = [
    ("Dunmore Mill", "Dunmore Mill grinds oats. It has two wheels. Its builder was Ada Keel."),
    ("Ada Keel (engineer)", "She came from Leeds. She made pumps. She died in 1901."),
    ("Tarn Mill", "The builder of this mill was raised in York."),
    ("Holm Mill", "The builder of this mill was raised in Hull."),
    ("Skell Mill", "The builder of this mill was raised in Ely."),
];

fn trial(folder: &tempfile::TempDir) -> Trial {
    let (file, rows) = (folder.path().join("pages.jsonl"), PAGES.iter());
    let rows = rows.map(|(title, text)| json!({"title": title, "url": format!("urn:{title}"), "text": text}));
    std::fs::write(&file, crate::text::joined(rows, "\n")).unwrap();
    let corpus = Corpus::open(&[file], &folder.path().join("indexes")).unwrap();
    corpus.refresh(&|_, _| ()).unwrap();
    Trial { corpus: Some(corpus), ..Trial::about(QUESTION, &[], 0) }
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
    let (folder, model, rig) = (tempfile::tempdir().unwrap(), idle(), Rig::new().await);
    let trial = trial(&folder);
    let outcome = rig.run(&trial, &model).await.unwrap();

    let gists =
        ["Dunmore Mill grinds oats. Its builder was Ada Keel.", "She came from Leeds. She made pumps."];
    assert_eq!((quotes(&outcome), outcome.usage.tool_calls), (gists.map(String::from).into(), 2));
    assert_eq!(model.prompts("read")[0].matches("\n# ").count(), 2);
    assert_eq!(rig.replay(&trial).await.unwrap().graph, outcome.graph);
}

#[tokio::test(start_paused = true)]
async fn following_keeps_within_both_limits_on_tool_calls() {
    let folder = tempfile::tempdir().unwrap();
    let (mut one_each, mut one_in_all) = (trial(&folder), trial(&folder));
    (one_each.method.tool_calls_per_searcher, one_in_all.budget.tool_calls) = (1, 1);
    for trial in [one_each, one_in_all] {
        let outcome = run(&trial, &idle()).await;
        assert_eq!(
            (quotes(&outcome).len(), outcome.usage.tool_calls, outcome.status),
            (1, 1, Status::Complete)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_result_is_read_for_a_report_or_when_names_are_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let (mut report, mut plain) = (trial(&folder), trial(&folder));
    (report.method.report, plain.method.follow_names) = (true, false);
    for (trial, sources) in [(report, 2), (plain, 0)] {
        let model = idle();
        assert_eq!(quotes(&run(&trial, &model).await).len(), sources);
        assert_eq!(model.prompts("read")[0].matches("\n# ").count(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn rag_follows_no_name_but_its_view_ends_with_the_best_pair_too() {
    let (folder, model) = (tempfile::tempdir().unwrap(), idle());
    let mut trial = trial(&folder);
    (trial.question, trial.method.approach) = ("Did Ada Keel work at Dunmore Mill?", Approach::Rag);
    assert_eq!(run(&trial, &model).await.usage.tool_calls, 1);
    let prompt = &model.prompts("answer")[0];
    let sources = Vec::from_iter(prompt.lines().filter(|line| line.contains("): ")));
    assert!(sources[3].contains("(Dunmore Mill)") && sources[4].contains("(Ada Keel"), "{prompt}");
}
