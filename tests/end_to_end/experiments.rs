//! The `eval` command: its scores, its files, and how it handles faults and changed settings.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use crate::experiment_setup::result_column;
use crate::process::Process;
use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site, WithFlags, array, column, number, wait_until};

/// The scripted model always says `the wall`.
const QUESTIONS: &str = "question,answer,urls
What is topic1?,The Wall,https://example.org/1
What is topic2?,north wall,https://example.org/none
What is <script>topic3</script>?,=pier,https://example.org/3
What is topic4?,wall,https://example.org/4
";
const EVERY_METHOD: [&str; 4] = ["--method", "rag,searcher,vote,aggregate,argus", "-k", "1,3"];

fn site() -> Site {
    let site = Site::new();
    site.write("questions.csv", QUESTIONS);
    site
}

fn site_and_server() -> (Site, Server) {
    (site(), Server::prompt())
}

fn eval(site: &Site, server: &Server, flags: &[&str]) -> Command {
    let command = site.command(&["eval", "questions.csv", "--corpus", CORPUS, "--out", "out", "--quiet"]);
    command.with_model(server).with(flags)
}

#[test]
fn methods_are_scored_side_by_side_and_no_call_is_made_twice() {
    let (site, server) = site_and_server();
    let flags = [&EVERY_METHOD[..], &["--ablate", "text-only", "--seeds", "2"]].concat();
    let estimate = eval(&site, &server, &flags).arg("--estimate").json();
    assert_eq!((&estimate["runs"], server.calls().len(), site.path("out").exists()), (&json!(80), 0, false));

    let results = eval(&site, &server, &flags).json();
    assert_eq!(result_column(&results, "k"), json!([1, 1, 1, 3, 1, 3, 1, 3, 1, 3]));
    for result in array(&results["results"]) {
        assert_eq!(result["exact_match"], 50.0, "{result}");
        assert_eq!(result["gold_recall"], 75.0, "{result}");
        assert!((number(&result["f1"]) - 200.0 / 3.0).abs() < 1e-9);
    }
    let duplicates = result_column(&results, "duplicates");
    assert!(number(&duplicates[3]) > 10.0 && duplicates[2] == 0.0);
    let differences = array(&results["differences"]);
    assert!(!differences.is_empty());
    assert!(differences.iter().all(|it| it["interval"] == json!({"low": 0.0, "high": 0.0})));

    let rows = site.rows("out/results.jsonl");
    let calls = server.calls();
    let distinct = std::collections::HashSet::<_>::from_iter(calls.iter().map(|call| call.body.to_string()));
    let charged: u64 = rows.iter().map(|row| row["usage"]["model_calls"].as_u64().unwrap()).sum();
    assert!(distinct.len() == calls.len() && charged > 2 * calls.len() as u64, "{charged} {}", calls.len());
    let estimate_ratio = number(&estimate["model_calls"]) / calls.len() as f64;
    assert!((0.5..2.0).contains(&estimate_ratio), "{estimate_ratio}");

    let run = rows[79]["run_id"].as_str().unwrap();
    assert_eq!(site.command(&["replay", run]).json(), site.command(&["show", run]).json());
    let report = site.read("out/report.html");
    assert!(report.contains(&format!("id=\"run-{run}\"")) && report.contains("&lt;script&gt;topic3"));
    assert!(!report.contains("<script") && report.matches("<svg").count() == 3);
    assert!(site.read("out/summary.csv").lines().nth(1).unwrap().starts_with("rag,1,,8,0,0,50.00,"));

    assert_eq!(eval(&site, &server, &flags).json(), results);
    assert_eq!(server.calls().len(), calls.len());
}

#[test]
fn a_killed_experiment_resumes_to_the_unbroken_scores_and_tokens() {
    let site = site();
    let server = Server::start(|_, _| Reaction::ReplyAfter(Duration::from_millis(5)));
    for calls in [20, 50] {
        let process = Process::start(&mut eval(&site, &server, &EVERY_METHOD));
        wait_until(|| server.calls().len() >= calls);
        drop(process);
    }
    let ledger = std::fs::read(site.path("out/ledger.jsonl")).unwrap();
    site.write_bytes("out/ledger.jsonl", &ledger[..ledger.len() - 9]);
    let resumed = eval(&site, &server, &EVERY_METHOD).json();
    let unbroken = eval(&self::site(), &server, &EVERY_METHOD).json();
    let tokens = |results| column(array(&result_column(results, "costs")), "tokens");
    assert_eq!(array(&tokens(&unbroken)).len(), 8);
    assert_eq!(tokens(&resumed), tokens(&unbroken));
    assert_eq!(result_column(&resumed, "f1"), result_column(&unbroken, "f1"));
}

#[test]
fn a_failed_question_counts_as_wrong_until_resuming_retries_it() {
    let is_refusing = Arc::new(AtomicBool::new(true));
    let refusing = is_refusing.clone();
    let site = site();
    let server = Server::start(move |asked, _| match asked.prompt.contains("What is topic1?") {
        true if refusing.load(Relaxed) => Reaction::Refuse(400, "the content was flagged"),
        _ => Reaction::Reply,
    });
    let result = || {
        let result = eval(&site, &server, &["-k", "1"]).json()["results"][0].take();
        json!([result["runs"], result["failed"], result["exact_match"]])
    };
    assert_eq!(result(), json!([4, 1, 25.0]));
    assert!(site.rows("out/results.jsonl")[0]["problems"][0].as_str().unwrap().contains("flagged"));
    is_refusing.store(false, Relaxed);
    assert_eq!(result(), json!([4, 0, 50.0]));
}

#[test]
fn a_judge_added_later_grades_the_stored_runs_and_its_own_failure_scores_nothing() {
    let (site, server) = site_and_server();
    let judge = Server::start(|asked, _| {
        let is_about = |topic| asked.prompt.contains(&format!("What is {topic}?"));
        Reaction::Send(json!({"grade": match asked.task {
            // The answers to topic1 and topic4 match exactly, so they need no verdict.
            "verdict" if is_about("topic2") => "splendid",
            "verdict" => "not attempted",
            _ => "partly",
        }}))
    });
    let plain = eval(&site, &server, &["--method", "rag"]).json();
    let calls = server.calls().len();
    let flags =
        ["--method", "rag", "--check-citations", "--judge-model", "j", "--judge-base-url", &judge.url];
    let judged = eval(&site, &server, &flags).json();
    let result = &judged["results"][0];
    let percentages = ["correct", "incorrect", "not_attempted"].map(|name| number(&result[name]).round());
    assert_eq!(percentages, [67.0, 0.0, 33.0]);
    assert_eq!((&result["provisional"], &judged["headline"]), (&json!(1), &json!("correct")));
    assert_eq!((&result["citation_precision"], &result["citation_recall"]), (&json!(100.0), &json!(50.0)));
    assert_eq!(server.calls().len(), calls);
    assert_eq!(number(&result["costs"]["tokens"]), number(&plain["results"][0]["costs"]["tokens"]));
}

#[test]
fn long_form_questions_get_a_report_and_its_rubric_score() {
    let site = site();
    let rubrics = json!([{"text": "Long", "weight": 3}, "Brief"]);
    site.write_rows("questions.csv", [json!({"question": "What is topic1?", "rubrics": rubrics})]);
    let server = Server::start(|asked, _| match asked.task {
        "score" => Reaction::Send(json!({"grade": if asked.prompt.contains("Long") { "yes" } else { "no" }})),
        _ => Reaction::Reply,
    });
    let result = eval(&site, &server, &[]).json()["results"][0].take();
    assert_eq!((&result["rubric"], &result["f1"]), (&json!(75.0), &Value::Null));
    assert!(site.rows("out/results.jsonl")[0]["answer"]["text"].as_str().unwrap().contains("## Walls"));
}

#[test]
fn bad_input_and_a_changed_setting_are_refused_before_any_call() {
    let (site, server) = site_and_server();
    site.write("out/report.html", "mine");
    eval(&site, &server, &[]).assert_fails(2, &["its `report.html` would be replaced"]);
    std::fs::remove_file(site.path("out/report.html")).unwrap();
    eval(&site, &server, &["-k", "2,0"]).assert_fails(2, &["-k is 0"]);
    eval(&site, &server, &["--seeds", "0"]).assert_fails(2, &["--seeds"]);
    eval(&site, &server, &["--method", "rag", "--limit", "1"]).json();
    let calls = server.calls().len();
    eval(&site, &server, &["--rounds", "3"]).assert_fails(2, &["`rounds` has changed from 1"]);
    site.write("questions.csv", &format!("{QUESTIONS}What is topic5?,,\n"));
    eval(&site, &server, &[]).assert_fails(2, &["line 6: it has no `answer`"]);
    assert_eq!(server.calls().len(), calls);
}
