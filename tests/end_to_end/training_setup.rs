//! What a training learns from, and what it refuses to resume on.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::server::{Reaction, Server};
use crate::site::{Finish, Site, WithFlags, assert_contains};
use crate::stored::copy_tiny_model;

const RECIPE: &str = "
examples = false
research = { k = 1, rounds = 0, tool_calls_per_searcher = 1 }
data = { train = 'train.jsonl', eval = 'eval.jsonl' }
stage = [{ name = 'sft', steps = 3, learning_rate = 0.01, sft = { file = 'lessons.jsonl', batch = 1 } }]
";

fn site() -> Site {
    let site = Site::new();
    copy_tiny_model(&site, "tiny");
    site.write("recipe.toml", RECIPE);
    site.write("notes/mill.md", "Ada Keel built the mill.");
    site.write_rows("train.jsonl", [json!({"question": "Who sold the mill?", "answer": "Bo"})]);
    site.write_rows("eval.jsonl", [json!({"question": "Who built Keel's mill?", "answer": "Ada"})]);
    site.write_rows("lessons.jsonl", [json!({"prompt": "Who?", "completion": "Ada"})]);
    site
}

fn train(site: &Site, model: &str, corpus: &str, steps: &str) -> Command {
    site.train("out", &["--model", model, "--corpus", corpus, "--steps", steps])
}

#[test]
fn it_resumes_on_moved_files_and_not_on_changed_ones() {
    let site = site();
    train(&site, "tiny", "notes", "1").json();
    for (old, new) in [("tiny", "model"), ("notes", "corpus")] {
        std::fs::rename(site.path(old), site.path(new)).unwrap();
    }
    assert_eq!(train(&site, "model", "corpus", "2").json()["steps"], 2);

    let resume = || train(&site, "model", "corpus", "3").with(&["--quiet"]);
    site.alter_last_bytes("model/model.safetensors");
    resume().assert_fails(2, &["model.safetensors"]);
    site.write("corpus/mill.md", "Bo Keel built the mill.");
    resume().assert_fails(2, &["the contents of `corpus` have changed"]);
}

#[test]
fn all_weights_are_trained_in_bf16_and_its_own_files_are_not_searched() {
    let site = site();
    let stderr = train(&site, "tiny", ".", "1").progress();
    assert_contains(&stderr, &["train.jsonl: it holds the answers", "eval.jsonl: it holds the answers"]);
    let config: toml::Table = site.read("out/corrobora.toml").parse().unwrap();
    assert!(
        ["navigator", "searcher", "reader"].iter().all(|role| config[*role]["precision"] == "bf16".into())
    );
    let stderr = train(&site, "tiny", ".", "2").args(["--precision", "int8"]).progress();
    assert_contains(&stderr, &["hides small updates"]);
}

#[test]
fn no_held_out_question_is_trained_on_and_dropped_examples_get_a_warning() {
    let site = site();
    let turn = |role, content| json!({"role": role, "content": content});
    let call = json!({"role": "assistant", "content": null, "tool_calls": [{"name": "search", "arguments": {"q": "mill"}}]});
    let examples = [
        json!({"messages": [turn("user", "Who built Keel's mill?"), turn("assistant", "Ada"), turn("user", "When?"), turn("assistant", "1874")]}),
        json!({"instruction": "Question:Who built Keel’s mill?", "output": "Ada"}),
        json!({"messages": [turn("user", "Who?"), {"role": "assistant", "content": "Nobody", "weight": 0}]}),
        json!({"messages": [turn("user", "Who sold it?"), call, turn("tool", "Bo"), turn("assistant", "Bo did.")]}),
    ];
    site.write_rows("lessons.jsonl", examples);
    let questions = ["Who sold the mill?", "Question: Who built Keel’s mill?"];
    site.write_rows("train.jsonl", questions.map(|question| json!({"question": question, "answer": "Bo"})));

    let stderr = train(&site, "tiny", "notes", "1").progress();
    for warning in [
        "1 of the training questions are held out",
        "2 of the lessons are left out, since they show a held-out question",
        "1 of the lessons are left out, since each reply",
        "1 of the lessons have tool use",
    ] {
        assert_contains(&stderr, &[warning]);
    }
    let [kept] = &site.rows("out/lessons/sft.jsonl")[..] else { panic!("{stderr}") };
    assert_eq!(kept["messages"][1]["tool_calls"][0]["function"]["name"], "search");
    assert!(site.rows("out/metrics.jsonl")[0]["tokens"].as_u64() > Some(50), "the call is in the loss");
}

#[test]
fn a_judge_on_the_teachers_server_keeps_its_limits_and_its_prompts() {
    let site = site();
    // Only the Judge's probe takes longer than the teacher's timeout.
    let server = Server::start(|asked, _| {
        Reaction::ReplyAfter(Duration::from_millis(if asked.task == "need" { 1500 } else { 0 }))
    });
    let binding =
        |name, limits| format!("{name} = {{ model = '{name}', base_url = '{}', {limits} }}\n", server.url);
    let bindings = binding("teacher", "timeout = '1s'")
        + &binding("judge", "timeout = '1min', requests_per_minute = 120");
    let recipe = RECIPE.replace("file = 'lessons.jsonl'", "teacher = 'model', min_f1 = 0.0");
    site.write("recipe.toml", &(bindings + &recipe));
    let started = Instant::now();
    train(&site, "tiny", "notes", "1").json();
    let calls = server.calls();
    assert_eq!(calls.iter().filter(|call| call.body["model"] == "judge").count(), 2, "no probe timed out");
    assert!(started.elapsed() >= Duration::from_millis(500) * (calls.len() as u32 - 1));

    for name in ["judge", "evolve"] {
        let built_in =
            std::fs::read_to_string(format!("{}/agents/prompts/{name}.toml", env!("CARGO_MANIFEST_DIR")));
        site.write(&format!("{name}/{name}.toml"), &built_in.unwrap().replacen("You ", "Kindly, you ", 1));
        let mut resume = train(&site, "tiny", "notes", "2").with(&["--prompts", name, "--quiet"]);
        resume.assert_fails(2, &[&format!("`research.prompt.{name}` has changed")]);
    }
}
