//! What is deleted is gone, and nothing else is deleted.

use corrobora_retrieval::testing::{Answer, Loopback};
use serde_json::json;

use crate::server::Server;
use crate::site::{Finish, Site};

#[tokio::test]
async fn a_deleted_runs_text_is_in_neither_the_journal_nor_the_cache() {
    let (site, model) = (Site::new(), Server::prompt());
    // Each query has a page of its own.
    let engine = Loopback::start(|call| {
        let host = call.headers["host"].to_str().unwrap();
        match call.parameters.get("q").and_then(|query| query.split(' ').next()) {
            Some(word) => Answer::json(
                json!({"results": [{"url": format!("http://{host}/{word}"), "title": "Walls", "content": "wall"}]}),
            ),
            None if call.path == "/robots.txt" => Answer::new(404, ""),
            None => Answer::page("Walls", &format!("The wall of {} was measured.", &call.path[1..])),
        }
    });
    let ask = |question| {
        let mut command =
            site.command(&["ask", question, "--cache", "on", "--allow-host", "127.0.0.1", "-k", "1"]);
        command.args([
            "--search",
            &format!("searxng={}", engine.url),
            "--model",
            "m",
            "--base-url",
            &model.url,
        ]);
        command.env("CORROBORA_PAGE_SPACING", "0").json()["run_id"].as_str().unwrap().to_owned()
    };
    // Another process keeps the journal open, as a server would.
    let _open = corrobora::Corrobora::builder().home(site.path("home")).build().await.unwrap();
    let (private, other) = (ask("Quillfeather wall?"), ask("Marigold wall?"));
    assert!(site.files_with("home/cache", "Quillfeather").len() >= 2);

    site.command(&["delete", &private]).text();
    assert_eq!(site.files_with("home", "Quillfeather"), [""; 0].map(std::path::PathBuf::from));
    assert!(site.files_with("home/cache", "Marigold").len() >= 2);
    assert_eq!(site.command(&["replay", &other]).json()["question"], "Marigold wall?");
}

#[test]
fn an_age_with_no_unit_or_an_ambiguous_one_is_refused() {
    let (site, model) = (Site::new(), Server::prompt());
    for (settings, problem) in [
        ("keep_runs = 30", "30 has no unit"),
        ("keep_runs = '30'", "30 has no unit"),
        ("keep_runs = 0", "0 has no unit"),
        ("keep_runs = '6m'", "6m is ambiguous"),
        ("cache_expiry = 7", "7 has no unit"),
    ] {
        site.write("keep.toml", settings);
        assert!(site.ask(&model, &["--config", "keep.toml"]).error(2).contains(problem), "{settings}");
    }
    assert!(site.ask(&model, &[]).env("CORROBORA_KEEP_RUNS", "30").error(2).contains("no unit"));
}

#[cfg(feature = "train")]
#[test]
fn training_deletes_no_file_that_it_did_not_make() {
    let (site, shelf) = (
        crate::stored::site_with_tiny_model(),
        crate::site::passage_server(|_| "The wall was measured.".into()),
    );
    let service = format!("search-r1={}", shelf.url);
    let train = |steps| {
        site.command(&["train", "recipe.toml", "--out", "new", "--steps", steps, "--search", &service]).json()
    };
    let beside = ["adapter.old/mine", "best.old/mine", "adapter.partial/mine", "corrobora.toml.partial"];
    beside.iter().for_each(|name| site.write(&format!("new/{name}"), "mine"));
    train("1");
    site.write("new/adapter/README.md", "mine");
    train("2");
    for name in beside.iter().chain(&["adapter/README.md"]) {
        assert_eq!(
            std::fs::read_to_string(site.path(&format!("new/{name}"))).ok().as_deref(),
            Some("mine"),
            "{name}"
        );
    }
}
