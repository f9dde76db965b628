//! All of an experiment's runs share one set-up, none searches the answers, and its outputs hold them all.

use std::process::Command;

use serde_json::{Value, json};

use crate::server::Server;
use crate::site::{Finish, Site, WithFlags, array, assert_contains, column, passage_server};

fn site() -> Site {
    let site = Site::new();
    let questions = "question,answer\nHow long is the wall?,2.5\nHow high is the wall?,the wall\n";
    site.write("questions.csv", questions);
    site.write("notes/wall.md", "The wall is long and high.");
    site
}

fn site_and_server() -> (Site, Server) {
    (site(), Server::prompt())
}

fn eval(site: &Site, server: &Server, flags: &[&str]) -> Command {
    site.command(&["eval", "questions.csv", "--out", "out"]).with_model(server).with(flags)
}

pub fn result_column(results: &Value, name: &str) -> Value {
    column(array(&results["results"]), name)
}

#[test]
fn a_corpus_is_identified_by_its_contents() {
    let (site, server) = site_and_server();
    let results = eval(&site, &server, &["--corpus", "notes"]).json();
    std::fs::rename(site.path("notes"), site.path("moved")).unwrap();
    site.write_bytes("moved/photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02");
    let again = || eval(&site, &server, &["--corpus", "moved"]);
    assert_eq!(again().json(), results);

    site.write("moved/wall.md", "The wall is long and wide.");
    for flag in ["--quiet", "--estimate"] {
        again().arg(flag).assert_fails(2, &["the contents of `corpus` have changed", "wall.md"]);
    }
}

#[test]
fn another_search_service_under_the_same_name_is_refused() {
    let (site, server) = site_and_server();
    let [first, second] = [(); 2].map(|()| passage_server(|_| "The wall is long.".into()));
    let searching = |url: &str| {
        let mut command = eval(&site, &server, &["--search", &format!("search-r1={url}"), "--quiet"]);
        command.env_remove("CORROBORA_CACHE");
        command
    };
    let results = searching(&first.url).json();
    searching(&second.url).assert_fails(2, &["`services.search-r1.address` has changed"]);
    assert_eq!(searching(&first.url).json(), results);
}

#[cfg(feature = "train")]
#[test]
fn an_embedded_model_is_identified_by_its_weights() {
    let site = site();
    crate::stored::copy_tiny_model(&site, "tiny");
    let flags = ["--corpus", "notes", "--method", "rag", "--limit", "1", "--model", "tiny", "--quiet"];
    let eval = || site.command(&["eval", "questions.csv", "--out", "out"]).with(&flags);
    eval().run();
    assert_eq!(site.rows("out/results.jsonl").len(), 1);
    site.alter_last_bytes("tiny/model.safetensors");
    eval().assert_fails(2, &["`navigator.model` have changed", "model.safetensors"]);
}

#[test]
fn the_answer_key_and_earlier_results_are_never_searched_and_skipped_files_are_named() {
    let (site, server) = site_and_server();
    site.write("questions.csv", "question,answer\nHow long is the wall?,Zanzibar\n");
    site.write("notes/copy.txt", "question,answer\nHow long is the wall?,Zanzibar\n");
    site.write("notes/broken.pdf", "%PDF-1.4 and no more");
    eval(&site, &server, &["--corpus", ".", "--method", "rag"]).json();
    std::fs::rename(site.path("out"), site.path("earlier")).unwrap();

    let progress = eval(&site, &server, &["--corpus", ".", "--method", "rag"]).progress();
    assert_contains(&progress, &["questions.csv: it holds the answers", "copy.txt: it holds"]);
    assert_contains(&progress, &["earlier: they hold", "broken.pdf"]);
    let results = eval(&site, &server, &["--corpus", ".", "-k", "1"]).json();
    assert_eq!(result_column(&results, "runs"), json!([1, 1]));
    let prompts = json!(Vec::from_iter(server.calls().into_iter().map(|call| call.body))).to_string();
    assert!(prompts.contains("long and high") && !prompts.contains("Zanzibar"));
    eval(&self::site(), &server, &["--corpus", "questions.csv", "-q"]).assert_fails(2, &["the answers"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_commands_own_log_and_settings_are_no_part_of_its_corpus() {
    let (site, server) = site_and_server();
    for concurrency in [4, 8] {
        site.configure(&format!("concurrency = {concurrency}"));
        site.write("piped.log", "");
        let log = std::fs::File::options().create(true).append(true).open(site.path("run.log")).unwrap();
        assert!(eval(&site, &server, &["--corpus", "."]).stderr(log).run().status.success());
    }
}

#[test]
fn a_corrected_answer_keeps_the_other_scores_without_the_journal() {
    let (site, server) = site_and_server();
    let scores = |answer| {
        let questions = format!("question,answer,urls\nWhat is topic1?,{answer},https://example.org/1");
        site.write("questions.csv", &questions);
        let results = eval(&site, &server, &["--corpus", crate::site::CORPUS, "--method", "rag"]).json();
        std::fs::remove_dir_all(site.path("home")).unwrap();
        json!([result_column(&results, "f1"), result_column(&results, "gold_recall")])
    };
    assert_eq!([scores("gate"), scores("wall")], [json!([[0.0], [100.0]]), json!([[100.0], [100.0]])]);
}

#[test]
fn the_outputs_hold_all_that_the_folder_has_run() {
    let (site, server) = site_and_server();
    let run = |flags: &[&str]| eval(&site, &server, &["--corpus", "notes"]).args(flags).json();
    run(&["-k", "3"]);
    run(&["--method", "rag"]);
    let results = run(&["-k", "1", "--limit", "1"]);
    assert_eq!(result_column(&results, "k"), json!([1, 3, 1]));
    assert_eq!(result_column(&results, "questions"), json!([1, 2, 2]));
    let rows = site.rows("out/results.jsonl");
    assert_eq!(column(&rows, "release"), json!(vec![env!("CARGO_PKG_VERSION"); 5]));
    assert_eq!(site.read("out/summary.csv").lines().count(), 4);
    for row in &rows {
        assert!(!site.files_with("out/report.html", row["run_id"].as_str().unwrap()).is_empty());
    }

    // A question that leaves the file leaves the table, and its runs stay among the results.
    site.write("questions.csv", "question,answer\nHow long is the wall?,2.5\n");
    assert_eq!(result_column(&run(&["-k", "1"]), "questions"), json!([1, 1, 1]));
    assert_eq!(site.rows("out/results.jsonl").len(), 5);
}

#[test]
fn squad_scores_are_reported_beside_the_stricter_ones() {
    let site = site();
    let server = Server::replying_to(
        "answer",
        json!({"sentences": [{"text": "It is 25.", "evidence": []}], "short": "25"}),
    );
    let results = eval(&site, &server, &["--corpus", "notes", "--method", "rag", "--limit", "1"]).json();
    let scores = ["exact_match", "f1", "squad_exact_match", "squad_f1"]
        .map(|name| result_column(&results, name)[0].take());
    assert_eq!(json!(scores), json!([0.0, 0.0, 100.0, 100.0]));
}

#[test]
fn an_answer_that_is_a_quoted_url_or_an_interval_is_scored_whole() {
    for answer in ["https://example.org/forms/wall_(2019)?lang=en", "the interval [2, 7]"] {
        let site = site();
        site.write("notes/wall.md", &format!("The wall's height is given by {answer}. It is old."));
        site.write_rows("questions.csv", [json!({"question": "How high is the wall?", "answer": answer})]);
        let server = Server::replying_to(
            "answer",
            json!({"sentences": [{"text": answer, "evidence": ["E1"]}], "short": answer}),
        );
        let results = eval(&site, &server, &["--corpus", "notes", "--method", "rag"]).json();
        assert_eq!(result_column(&results, "exact_match"), json!([100.0]), "{answer}");
    }
}

#[test]
fn a_judges_edited_prompt_or_another_judge_is_refused_even_after_a_run_without_one() {
    let (site, server) = site_and_server();
    let run = |flags: &[&str]| {
        eval(&site, &server, &["--corpus", "notes", "--method", "rag", "--quiet"]).with(flags)
    };
    run(&["--judge-model", "first"]).json();
    assert_eq!(run(&[]).json()["headline"], "f1");
    let rows = site.rows("out/results.jsonl");
    assert!(rows.len() == 2 && rows.iter().all(|row| row["correct"].is_number()));
    site.write("edited/verdict.toml", "system = 'Be kind.'\nrequest = '{question} {accepted} {answer}'");
    run(&["--judge-model", "first", "--prompts", "edited"])
        .assert_fails(2, &["`prompt.verdict` has changed"]);
    run(&["--judge-model", "second"]).assert_fails(2, &["`judge.model` has changed"]);
}

#[test]
fn the_default_model_gives_no_verdicts_and_those_that_it_gave_make_way_for_a_stronger_judges() {
    const DEFAULT: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
    let (site, server) = site_and_server();
    let judged =
        |model| eval(&site, &server, &["--corpus", "notes", "--method", "rag", "--judge-model", model]);
    let verdicts =
        || server.calls().iter().filter(|call| call.body.to_string().contains("Accepted: 2.5")).count();
    judged("first").json();
    // Make it look as if the default model had given the verdicts.
    let header = site.read("out/experiment.json");
    site.write("out/experiment.json", &header.replace("\"first\"", &json!(DEFAULT).to_string()));

    let stderr = judged(DEFAULT).progress();
    assert_contains(&stderr, &["`correct` is not reported"]);
    let rows = site.rows("out/results.jsonl");
    assert!(rows.len() == 2 && rows.iter().all(|row| row["correct"].is_null()));
    assert_eq!(verdicts(), 1);
    assert_eq!(judged("strong").json()["headline"], "correct");
}
