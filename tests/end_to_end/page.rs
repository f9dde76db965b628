//! The web page, tested in a real browser.

#![cfg(feature = "train")]

use serde_json::json;

use crate::server::{Reaction, Server};
use crate::serving::{HttpServer, TOKEN, listening, run_python};
use crate::site::Site;

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

#[test]
#[ignore = "needs Chromium, and TEST_PYTHON, a Python with the `playwright` package"]
fn a_browser_asks_watches_and_opens_a_citation_and_markup_stays_text() {
    let site = Site::new();
    let text = format!("The pump{MARKUP} leaks at its seal.\n\nNobody has quoted this line.");
    site.write_rows("pump.jsonl", [json!({"url": "javascript:alert(3)", "title": MARKUP, "text": text})]);
    let metrics = (1..=3).map(|step| json!({"step": step, "stage": MARKUP, "loss": 4 - step, "kl": 0}));
    site.write_rows("tuning/metrics.jsonl", metrics);
    let rubric = json!({"text": MARKUP, "weight": 1, "fate": "added", "mean": 0.5, "deviation": 0.25});
    site.write_rows("tuning/rubrics.jsonl", [json!({"step": 3, "question": "Why?", "rubrics": [rubric]})]);

    let answer_cue = site.path("answer");
    let never = site.path("never");
    let model = Server::start(move |asked, _| match asked.task {
        _ if asked.prompt.contains("in vain") => Reaction::Refuse(401, "the quota is spent"),
        "answer" => Reaction::ReplyWhenExists(answer_cue.clone()),
        "verify" if asked.prompt.contains("slowly") => Reaction::ReplyWhenExists(never.clone()),
        "observe" if asked.prompt.contains("pump") => {
            Reaction::Send(json!({"claims": [{"claim": "The pump never leaks.", "sources": ["S1"]}]}))
        }
        "label" if asked.prompt.contains("never leaks") => Reaction::Send(json!({"status": "contradicted"})),
        _ => Reaction::Reply,
    });
    let mut command = listening("serve", &site, &model, &["--corpus", "pump.jsonl", "--training", "tuning"]);
    let serving = HttpServer::start(command.env("CORROBORA_TOKEN", TOKEN));
    run_python(&site, "page/browse.py", &[&serving.url, TOKEN, MARKUP]);
}
