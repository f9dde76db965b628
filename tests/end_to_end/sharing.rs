//! Exports and experiment folders get shared, so they must not reveal private paths or sealed questions.

use serde_json::json;

use crate::site::{CORPUS, Finish, WithFlags, site_and_server};

#[test]
fn what_is_shared_has_paths_from_the_corpus_and_names_no_skipped_file() {
    let (site, model) = site_and_server();
    site.write("notes/2024/Q3 plan.md", "The wall of topic7 was measured.");
    site.write_bytes("notes/redundancies.pdf", b"%PDF-1.4 cut");
    site.write("questions.jsonl", &json!({"question": "What of topic7?", "answer": "the wall"}).to_string());
    let flags = ["--corpus", "notes", "--model", "scripted", "--base-url", &model.url];
    let outcome = site.command(&["ask", "What of topic7?"]).args(flags).json().to_string();
    let folder = site.path(".").canonicalize().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
    assert!(outcome.contains(&folder) && outcome.contains("redundancies"));

    for format in ["md", "html", "json", "dot"] {
        let exported = site.command(&["export", "last", "--format", format]).text();
        assert!(!exported.contains(&folder) && !exported.contains("redundancies"), "{exported}");
    }
    assert_eq!(site.command(&["export", "last"]).json()["graph"]["evidence"][0]["url"], "2024/Q3 plan.md");

    site.command(&["eval", "questions.jsonl", "--out", "study"]).args(flags).json();
    assert!(site.files_with("study", &folder).is_empty());
    assert!(site.files_with("study", "redundancies").is_empty());
    assert_eq!(site.rows("study/results.jsonl")[0]["cited"][0]["url"], "2024/Q3 plan.md");
}

#[test]
fn a_sealed_question_is_scored_and_stays_out_of_all_that_is_shared() {
    let (site, model) = site_and_server();
    site.write("sealed.csv", "problem,answer,canary\nLTkYmuxmkqcL1A4o/EBcFI5LjHLvY6+f,Djkczrtujes=,bird\n");
    let eval = site.command(&["eval", "sealed.csv", "--out", "study", "--corpus", CORPUS]);
    let comparison = eval.with_model(&model).json();
    assert_eq!(comparison["results"][0]["f1"], 100.0);
    assert!(site.files_with("study", "topic7").is_empty() && site.files_with("study", "the wall").is_empty());
    assert!(site.command(&["show", "last"]).text().contains("topic7"));
    site.command(&["export", "last"]).assert_fails(2, &["must not be published"]);
    assert_eq!(site.command(&["traces"]).text(), "");
}
