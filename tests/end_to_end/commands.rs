//! Each command, when all is well.

use serde_json::json;

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site};

#[test]
fn a_run_is_listed_shown_replayed_without_its_corpus_and_deleted() {
    let (site, server) = (Site::new(), Server::prompt());
    let asked = site.ask(&server, &["-k", "3"]).json();
    assert_eq!((&asked["status"], &asked["answer"]["citations"]), (&json!("complete"), &json!(["E1"])));
    assert_eq!(asked["usage"]["model_calls"], server.calls().len());
    assert_eq!(asked["graph"]["arcs"][0], json!({"from": "E1", "to": "C1", "sign": 1}));

    let id = asked["run_id"].as_str().unwrap();
    let newer = site.ask(&server, &["--rounds", "0"]).json();
    let runs = site.command(&["runs"]).json();
    assert_eq!(
        [&runs[0]["run_id"], &runs[1]["run_id"], &runs[1]["status"]],
        [&newer["run_id"], &json!(id), &json!("complete")]
    );

    std::fs::remove_file(site.path(CORPUS)).unwrap();
    let calls = server.calls().len();
    for command in ["show", "replay", "resume", "export"] {
        assert_eq!(site.command(&[command, &id[..8]]).json(), asked, "{command}");
    }
    for (format, opening) in [("md", "# What is"), ("html", "<!doctype html>"), ("dot", "digraph")] {
        let exported = site.command(&["export", id, "--format", format]).ended();
        assert!(exported.stdout.starts_with(opening.as_bytes()), "{format}");
    }
    assert_eq!(server.calls().len(), calls);

    assert_eq!(site.command(&["delete", id]).json(), json!([id]));
    assert_eq!(site.command(&["delete", "--older-than", "1d"]).json(), json!([]));
    assert_eq!(site.command(&["runs"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn the_answer_goes_to_standard_output_with_its_quotes_and_progress_to_standard_error() {
    let (site, server) = (Site::new(), Server::prompt());
    site.write("notes/Q3 plan.md", "# Plan\n\nWe will survey topic7 in July.");
    let mut ask = site.command(&["ask", "When is topic7 surveyed?", "--corpus", "notes", "--model", "m"]);
    let output = ask.args(["--base-url", &server.url]).ended();
    let (answer, progress) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(answer.contains("Sources\n  [E1] Plan\n       file://"), "{answer}");
    assert!(answer.contains("/notes/Q3%20plan.md\n       > We will survey topic7 in July.\n"), "{answer}");
    assert!(
        progress.contains("Searcher 1 searches: When is topic7 surveyed?")
            && progress.contains("Gap, a fact is missing")
    );
}

#[test]
fn flags_outrank_variables_which_outrank_the_file() {
    let (site, server) = (Site::new(), Server::prompt());
    site.configure(&format!(
        "corpus = '{CORPUS}'\nk = 3\nrounds = 0\nmodel = 'm'\nbase_url = '{}'",
        server.url
    ));
    let searchers = |command: &mut std::process::Command| command.json()["queries"].as_array().unwrap().len();
    let ask = || site.command(&["ask", "What of topic7?"]);
    assert_eq!(searchers(&mut ask()), 3);
    assert_eq!(searchers(ask().env("CORROBORA_K", "4")), 4);
    assert_eq!(searchers(ask().env("CORROBORA_K", "4").args(["-k", "5"])), 5);
}

#[test]
fn a_role_has_its_own_server_prompt_and_prices() {
    let (site, main, readers) = (Site::new(), Server::prompt(), Server::prompt());
    site.write("mine/read.toml", "system = 'Choose well.'\nrequest = '{sentences} {purpose}'");
    let reader = format!(
        "[reader]\nmodel = 'small'\nbase_url = '{}'\ninput_price = 1000000\noutput_price = 0",
        readers.url
    );
    site.configure(&format!("prompts = 'mine'\n{reader}"));
    let usage = &site.ask(&main, &[]).env("CORROBORA_API_KEY", "for-main-only").json()["usage"];

    assert_eq!(usage["roles"]["reader"]["model_calls"], readers.calls_with_key(""));
    assert!(
        readers.calls().iter().all(
            |call| call.body["model"] == "small" && call.body["messages"][0]["content"] == "Choose well."
        )
    );
    assert_eq!(usage["cost"].as_f64(), usage["roles"]["reader"]["prompt_tokens"].as_f64());
    let shown = site.command(&["show", "last"]).text();
    assert!(shown.lines().any(|line| line.starts_with("reader ")
        && line.contains(&format!("{:.4}", usage["cost"].as_f64().unwrap()))));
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
    let (site, server) = (Site::new(), Server::prompt());
    let doctor =
        |corpus| site.command(&["doctor", "--corpus", corpus, "--model", "m", "--base-url", &server.url]);
    let checks = doctor(CORPUS).json();
    assert_eq!(
        (checks.as_array().unwrap().len(), &checks[2]["detail"]),
        (5, &json!("files: 1, passages: 300, skipped: 0"))
    );
    let output = doctor("nowhere").ended();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stdout).unwrap().contains("FAILED corpus"));
}

#[test]
fn a_retention_setting_deletes_old_runs_as_new_ones_start() {
    let (site, server) = (Site::new(), Server::prompt());
    let runs_after_asking = |keep| {
        site.ask(&server, &[]).env("CORROBORA_KEEP_RUNS", keep).json();
        site.command(&["runs"]).json().as_array().unwrap().len()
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
    let (site, model) = (Site::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/policy/testdata/llama"));
    let speeds = site.command(&["bench", "--model", model, "--tokens", "40"]).json();
    for work in ["prefill", "decode_1", "decode_8", "train"] {
        assert!(speeds[work].as_f64().unwrap() > 0.0, "{work}");
    }
    assert!(speeds["device"].as_str().unwrap().starts_with("int8 on "));

    site.write("sample.txt", "The mill at Ulvay burned in 1901, and was never rebuilt.");
    let sample = site.path("sample.txt");
    let doctor = [
        "doctor",
        "--model",
        model,
        "--device",
        "cpu",
        "--precision",
        "bf16",
        "--sample",
        sample.to_str().unwrap(),
    ];
    let checks = site.command(&doctor).json();
    assert!(checks[0]["detail"].as_str().unwrap().contains("bf16 on "));
    assert_eq!((&checks[3]["subject"], &checks[3]["ok"]), (&"gradient".into(), &true.into()));

    for (flags, advice) in [
        (&["--tokens", "9999"][..], "4 to 502 tokens"),
        (&["--device", "wgpu", "--precision", "int8"], "set precision to one of [f32]"),
        #[cfg(not(feature = "cuda"))]
        (&["--device", "cuda"], "--features cuda"),
    ] {
        let said = site.command(&[&["bench", "--quiet", "--model", model], flags].concat()).error(2);
        assert!(said.contains(advice), "{said}");
    }
}

#[cfg(feature = "local")]
#[test]
fn a_role_gets_its_adapter_and_a_wrong_one_is_named() {
    let (site, data) = (Site::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/policy/testdata"));
    let [llama, qwen, adapter] = ["llama", "qwen3", "adapter"].map(|name| format!("{data}/{name}"));
    site.write("roles.toml", &format!("[reader]\nadapter = '{adapter}'"));
    let config = site.path("roles.toml");
    let checks = site.command(&["doctor", "--model", &llama, "--config", config.to_str().unwrap()]).json();
    let is_adapted =
        |at: usize| checks[at]["detail"].as_str().unwrap().contains("adapter (embedded) replied");
    assert_eq!((is_adapted(3), is_adapted(4), &checks[4]["subject"]), (false, true, &"reader".into()));

    let server = Server::prompt();
    for (flags, advice) in [
        (&["--adapter", "nowhere"][..], "as PEFT saves it"),
        (&["--adapter", &adapter, "--model", &qwen], "it was trained on policy/testdata/llama"),
        (&["--adapter", &adapter, "--model", "a", "--base-url", &server.url], "load it into the server"),
    ] {
        let said = site.command(&[&["ask", "Why?", "--quiet", "--corpus", CORPUS], flags].concat()).error(2);
        assert!(said.contains(advice), "{said}");
    }
}
