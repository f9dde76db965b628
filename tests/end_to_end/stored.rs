//! Work that release 0.1.0 stored opens whole, and goes on. `tests/stored/README.md` says what it holds.

use std::path::Path;

use corrobora_retrieval::testing::Loopback;
use serde_json::{Value, json};

use crate::server::Server;
use crate::site::{Finish, Site, files_under, passage_server};

const RELEASES: [&str; 2] = ["0.1.0", env!("CARGO_PKG_VERSION")];
/// How the prompt `label` opened in 0.1.0, and no longer does.
const OLD_LABEL: &str = "You check a claim. List the ids";

fn copy(folder: &str, site: &Site, to: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    for file in files_under(&folder) {
        let name = Path::new(to).join(file.strip_prefix(&folder).unwrap());
        site.write_bytes(name.to_str().unwrap(), &std::fs::read(&file).unwrap());
    }
}

fn stored_site() -> Site {
    let site = Site::new();
    copy("tests/stored/0.1.0", &site, "");
    site
}

/// With the model that `recipe.toml` names in its cache.
#[cfg(feature = "train")]
pub fn site_with_tiny_model() -> Site {
    let (site, repository) = (stored_site(), "hub/hub/models--fixture--tiny");
    copy_tiny_model(&site, &format!("{repository}/snapshots/main"));
    site.write(&format!("{repository}/refs/main"), "main");
    site
}

/// With a window that a run's prompts fit in.
#[cfg(feature = "train")]
pub fn copy_tiny_model(site: &Site, folder: &str) {
    copy("policy/testdata/llama", site, folder);
    let config = format!("{folder}/config.json");
    let mut widened = read_json(site, &config);
    widened["max_position_embeddings"] = 8192.into();
    site.write(&config, &widened.to_string());
}

/// The stored work's source, at a new address that `sources.toml` gives.
fn shelf(site: &Site) -> Loopback {
    let shelf = passage_server(|_| "The wall of the mill is 40 metres long. It was measured in 1901.".into());
    site.write(
        "sources.toml",
        &format!(
            "search = 'shelf'\ncache = 'off'\n[services.shelf]\nkind = 'search-r1'\nurl = '{}'",
            shelf.url
        ),
    );
    shelf
}

fn read_json(site: &Site, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(site.path(name)).unwrap()).unwrap()
}

fn label_prompts(model: &Server) -> Vec<bool> {
    let calls = model
        .calls()
        .into_iter()
        .filter(|call| call.body["response_format"]["json_schema"]["name"] == "label");
    calls.map(|call| call.body["messages"][0]["content"].as_str().unwrap().starts_with(OLD_LABEL)).collect()
}

#[test]
fn an_old_journal_opens_whole_and_its_runs_go_on_with_their_own_prompts() {
    let (site, model) = (stored_site(), Server::prompt());
    let (_shelf, complete) = (shelf(&site), read_json(&site, "complete.json"));
    let runs = site.command(&["runs"]).json();
    let ids = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| run["run_id"].as_str().unwrap()));
    assert_eq!(site.command(&["show", ids[3]]).json(), complete);
    for id in &ids {
        assert!(site.command(&["export", id]).text().contains("The wall of the mill is 40 metres long."));
    }
    assert!(site.command(&["traces", ids[3]]).text().contains("40 metres"));

    let flags = ["--config", "sources.toml", "--base-url", &model.url, "--model", "scripted"];
    let resumed = site.command(&["resume", ids[2], "--max-tool-calls", "99"]).args(flags).json();
    assert_eq!(resumed["status"], "complete");
    assert_eq!(
        resumed["warnings"][0],
        format!("this run was made by releases {} of Corrobora", RELEASES.join(" and "))
    );
    assert!(!label_prompts(&model).is_empty() && !label_prompts(&model).contains(&false));
    assert_eq!(site.command(&["replay", ids[2]]).json(), resumed);

    let followed =
        site.command(&["ask", "And when?", "--follows", ids[3], "--search", "shelf"]).args(flags).json();
    assert_eq!(followed["graph"]["evidence"][0]["url"], complete["graph"]["evidence"][0]["url"]);
    assert!(label_prompts(&model).contains(&false), "a new run has this release's prompts");
}

#[test]
fn an_old_experiment_goes_on_with_its_own_prompts_and_says_that_it_spans_releases() {
    let (site, model) = (stored_site(), Server::prompt());
    let (_shelf, old) = (shelf(&site), site.rows("study/ledger.jsonl").pop().unwrap()["trial"].take());
    let eval = |limit, flags: &[&str]| {
        let mut command =
            site.command(&["eval", "questions.jsonl", "--out", "study", "--method", "rag,argus", "-k", "1"]);
        command.args(["--rounds", "0", "--limit", limit, "--config", "sources.toml", "--model", "scripted"]);
        command.args(["--base-url", &model.url]).args(flags);
        command
    };
    site.write("edited/answer.toml", "system = 'Answer.'\nrequest = '{question} {graph}'");
    assert!(eval("1", &["--prompts", "edited"]).error(2).contains("`prompts` has changed"));
    assert_eq!((eval("1", &[]).json()["releases"].take(), model.calls().len()), (json!(["0.1.0"]), 0));
    let kept = site.rows("study/results.jsonl").pop().unwrap();
    assert!(old.as_object().unwrap().iter().all(|(name, value)| kept[name] == *value));

    for limit in ["2", "3"] {
        assert_eq!(eval(limit, &[]).json()["releases"], json!(RELEASES));
    }
    assert!(!label_prompts(&model).is_empty() && !label_prompts(&model).contains(&false));
    assert!(!site.files_with("study/report.html", &RELEASES.join(" and ")).is_empty());
    assert!(eval("3", &["--prompts", "edited"]).error(2).contains("`prompt.answer` has changed"));
}

#[test]
fn an_old_experiment_is_scored_again_from_its_stored_answers_with_or_without_its_journal() {
    for has_journal in [true, false] {
        let (site, model) = (stored_site(), Server::prompt());
        let shelf = shelf(&site);
        if !has_journal {
            std::fs::remove_dir_all(site.path("home")).unwrap();
        }
        let scores = |flags: &[&str], names: [&str; 2]| {
            let mut command = site.command(&["eval", "questions.jsonl", "--out", "study", "--method", "rag"]);
            command.args([
                "--rounds",
                "0",
                "--limit",
                "1",
                "--config",
                "sources.toml",
                "--model",
                "scripted",
            ]);
            let results = command.args(["--base-url", &model.url]).args(flags).json();
            assert_eq!(results["releases"], json!(["0.1.0"]));
            json!([0, 1].map(|row| names.map(|name| &results["results"][row][name])))
        };
        assert_eq!(scores(&[], ["f1", "squad_f1"]), json!([[100.0, 100.0], [100.0, 100.0]]));
        site.write("questions.jsonl", r#"{"question": "What was measured?", "answer": "“Wall”"}"#);
        assert_eq!(scores(&[], ["f1", "squad_f1"]), json!([[100.0, 0.0], [100.0, 0.0]]));
        assert_eq!((model.calls().len(), shelf.calls().len()), (0, 0));

        site.write("questions.jsonl", r#"{"question": "What was measured?", "answer": "the gate"}"#);
        let judged = scores(&["--judge"], ["exact_match", "correct"]);
        assert!(judged[1][0] == 0.0 && judged[1][1].is_number(), "{judged}");
        assert_eq!((model.calls().len(), shelf.calls().len()), (2, 0));
        assert_eq!(site.command(&["runs"]).json().as_array().unwrap().len(), if has_journal { 4 } else { 0 });
    }
}

#[test]
fn an_experiment_takes_what_its_command_leaves_unsaid_from_its_folder() {
    let (site, model) = (stored_site(), Server::prompt());
    let shelf = shelf(&site);
    let eval = |limit| {
        let mut command = site.command(&["eval", "questions.jsonl", "--out", "new", "--limit", limit]);
        command.args(["--config", "sources.toml", "--model", "scripted", "--base-url", &model.url]).json()
    };
    eval("1");
    // As if a release with another default had begun it.
    let mut header = read_json(&site, "new/experiment.json");
    header["snapshot"]["defaults"]["results_per_search"] = 9.into();
    header["terms"]["results_per_search"] = 9.into();
    site.write("new/experiment.json", &header.to_string());
    assert_eq!(eval("2")["questions"], 2);
    assert_eq!(shelf.calls().pop().unwrap().body["topk"], 9);
}

#[cfg(feature = "train")]
#[test]
fn an_old_training_goes_on_from_its_checkpoint_with_its_own_prompts() {
    let site = site_with_tiny_model();
    let (_shelf, old) = (shelf(&site), site.rows("tuning/metrics.jsonl"));
    let train = |steps| {
        site.command(&[
            "train",
            "recipe.toml",
            "--config",
            "sources.toml",
            "--out",
            "tuning",
            "--steps",
            steps,
        ])
        .json()
    };
    let weights = || std::fs::read(site.path("tuning/adapter/adapter_model.safetensors")).unwrap();
    assert_eq!(train("1")["releases"], json!(["0.1.0"]));
    // Its one step of GRPO had no gradient, so the weights are still those of the best step.
    assert_eq!(weights(), std::fs::read(site.path("tuning/best/adapter_model.safetensors")).unwrap());

    let trained = train("2");
    assert_eq!((&trained["steps"], &trained["releases"]), (&json!(3), &json!(RELEASES)));
    assert_eq!(site.rows("tuning/metrics.jsonl")[..2], old);
    assert!(!site.files_with("tuning/adapter/prompts/label.toml", OLD_LABEL).is_empty());
}
