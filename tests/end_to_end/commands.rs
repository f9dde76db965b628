//! Each command in normal use.

use serde_json::json;

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site, WithFlags, array, assert_contains, column, number, site_and_server};

#[test]
fn a_run_is_listed_shown_replayed_without_its_corpus_and_deleted() {
    let (site, server) = site_and_server();
    let asked = site.ask(&server, &["-k", "3"]).json();
    assert_eq!((&asked["status"], &asked["answer"]["citations"]), (&json!("complete"), &json!(["E1"])));
    assert_eq!(asked["usage"]["model_calls"], server.calls().len());
    assert_eq!(asked["graph"]["arcs"][0], json!({"from": "E1", "to": "C1", "sign": 1}));

    let id = asked["run_id"].as_str().unwrap();
    let newer = site.ask(&server, &["--rounds", "0"]).json();
    let runs = site.command(&["runs"]).json();
    assert_eq!(column(array(&runs), "run_id"), json!([newer["run_id"], id]));
    assert_eq!(runs[1]["status"], "complete");

    std::fs::remove_file(site.path(CORPUS)).unwrap();
    let calls = server.calls().len();
    for command in ["show", "replay", "resume", "export"] {
        assert_eq!(site.command(&[command, &id[..8]]).json(), asked, "{command}");
    }
    for (format, opening) in [("md", "# What is"), ("html", "<!doctype html>"), ("dot", "digraph")] {
        assert!(site.command(&["export", id, "--format", format]).text().starts_with(opening), "{format}");
    }
    assert_eq!(server.calls().len(), calls);

    assert_eq!(site.command(&["delete", id]).json(), json!([id]));
    assert_eq!(site.command(&["delete", "--older-than", "1d"]).json(), json!([]));
    assert_eq!(site.run_count(), 1);
}

#[test]
fn the_answer_goes_to_standard_output_with_its_quotes_and_progress_to_standard_error() {
    let (site, server) = site_and_server();
    site.write("notes/Q3 plan.md", "# Plan\n\nWe will survey topic7 in July.");
    let ask = site.command(&["ask", "When is topic7 surveyed?", "--corpus", "notes"]);
    let (answer, progress) = ask.with_model(&server).stdout_and_stderr();
    assert_contains(&answer, &["Sources\n  [E1] Plan\n       file://"]);
    assert_contains(&answer, &["/notes/Q3%20plan.md\n       > We will survey topic7 in July.\n"]);
    assert_contains(&progress, &["Searcher 1 searches: When is topic7 surveyed?", "Gap, a fact is missing"]);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let (site, server) = site_and_server();
    site.configure(&format!("corpus = '{CORPUS}'\nk = 3\nrounds = 0\n{}", server.settings()));
    let searchers = |command: &mut std::process::Command| command.json()["queries"].as_array().unwrap().len();
    let ask = || site.command(&["ask", "What of topic7?"]);
    assert_eq!(searchers(&mut ask()), 3);
    assert_eq!(searchers(ask().env("CORROBORA_K", "4")), 4);
    assert_eq!(searchers(ask().env("CORROBORA_K", "4").args(["-k", "5"])), 5);
}

#[test]
fn a_role_has_its_own_server_prompt_and_prices() {
    let (site, main) = site_and_server();
    let readers = Server::prompt();
    site.write("mine/read.toml", "system = 'Choose well.'\nrequest = '{sentences} {purpose}'");
    let reader = format!("[reader]\nmodel = 'small'\nbase_url = '{}'", readers.url);
    site.configure(&format!("prompts = 'mine'\n{reader}\ninput_price = 1000000\noutput_price = 0"));
    let usage = &site.ask(&main, &[]).env("CORROBORA_API_KEY", "for-main-only").json()["usage"];

    assert_eq!(usage["roles"]["reader"]["model_calls"], readers.calls_with_key(""));
    for call in readers.calls() {
        assert_eq!(call.body["model"], "small");
        assert_eq!(call.body["messages"][0]["content"], "Choose well.");
    }
    let cost = number(&usage["cost"]);
    assert!(cost > 0.0 && cost == number(&usage["roles"]["reader"]["prompt_tokens"]));
    let shown = site.command(&["show", "last"]).text();
    assert!(shown.lines().any(|line| line.starts_with("reader ") && line.contains(&format!("{cost:.4}"))));
}

#[test]
fn search_follows_changes_to_the_files() {
    let site = Site::new();
    let search = || site.command(&["search", "sluice", "--corpus", "notes"]).json();
    site.write("notes/a.txt", "The mill.");
    assert_eq!(search(), json!([]));
    site.write("notes/a.txt", "The sluice gate.");
    assert_eq!(search()[0]["text"], "The sluice gate.");
}

#[test]
fn doctor_tries_each_part_and_fails_if_one_does() {
    let (site, server) = site_and_server();
    let doctor = |corpus| site.command(&["doctor", "--corpus", corpus]).with_model(&server);
    let checks = doctor(CORPUS).json();
    assert_eq!(array(&checks).len(), 5);
    assert_eq!(checks[2]["detail"], "files: 1, passages: 300, skipped: 0");
    let output = doctor("nowhere").run();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stdout).unwrap().contains("FAILED corpus"));
}

#[test]
fn a_retention_setting_deletes_old_runs_as_new_ones_start() {
    let (site, server) = site_and_server();
    let runs_after_asking = |keep| {
        site.ask(&server, &[]).env("CORROBORA_KEEP_RUNS", keep).json();
        site.run_count()
    };
    assert_eq!(["30d", "30d", "0s"].map(runs_after_asking), [1, 2, 1]);
}

#[cfg(feature = "local")]
#[test]
fn an_embedded_model_with_random_weights_still_gives_typed_replies() {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/policy/testdata/llama");
    let checks = Site::new().command(&["doctor", "--model", model]).json();
    assert!(checks[3]["detail"].as_str().unwrap().contains("(embedded) replied"));
}

#[cfg(feature = "local")]
#[test]
fn the_engine_is_measured_and_compared_with_f32() {
    let site = Site::new();
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/policy/testdata/llama");
    let speeds = site.command(&["bench", "--model", model, "--tokens", "40"]).json();
    for work in ["prefill", "decode_1", "decode_8", "train"] {
        assert!(speeds[work].as_f64().unwrap() > 0.0, "{work}");
    }
    assert!(speeds["device"].as_str().unwrap().starts_with("int8 on "));

    site.write("sample.txt", "The mill at Ulvay burned in 1901, and was never rebuilt.");
    let doctor = site.command(&["doctor", "--model", model, "--sample", "sample.txt"]);
    let checks = doctor.with(&["--device", "cpu", "--precision", "bf16"]).json();
    assert!(checks[0]["detail"].as_str().unwrap().contains("bf16 on "));
    assert_eq!((&checks[3]["subject"], &checks[3]["ok"]), (&"gradient".into(), &true.into()));

    for (flags, advice) in [
        (&["--tokens", "9999"][..], "4 to 502 tokens"),
        (&["--device", "wgpu", "--precision", "int8"], "set precision to one of [f32]"),
        #[cfg(not(feature = "cuda"))]
        (&["--device", "cuda"], "--features cuda"),
    ] {
        site.command(&["bench", "--quiet", "--model", model]).args(flags).assert_fails(2, &[advice]);
    }
}

#[cfg(feature = "local")]
#[test]
fn a_role_gets_its_adapter_and_a_wrong_one_is_named() {
    let site = Site::new();
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/policy/testdata");
    let [llama, qwen, adapter] = ["llama", "qwen3", "adapter"].map(|name| format!("{data}/{name}"));
    site.write("roles.toml", &format!("[reader]\nadapter = '{adapter}'"));
    let checks = site.command(&["doctor", "--model", &llama, "--config", "roles.toml"]).json();
    let is_adapted =
        |at: usize| checks[at]["detail"].as_str().unwrap().contains("adapter (embedded) replied");
    assert_eq!((is_adapted(3), is_adapted(4), &checks[4]["subject"]), (false, true, &"reader".into()));

    let server = Server::prompt();
    for (flags, advice) in [
        (&["--adapter", "nowhere"][..], "as PEFT saves it"),
        (&["--adapter", &adapter, "--model", &qwen], "it was trained on policy/testdata/llama"),
        (&["--adapter", &adapter, "--model", "a", "--base-url", &server.url], "load it into the server"),
    ] {
        site.command(&["ask", "Why?", "--quiet", "--corpus", CORPUS]).args(flags).assert_fails(2, &[advice]);
    }
}
