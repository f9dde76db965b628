//! Deleting a run removes all of its text, and nothing else is ever deleted.

use corrobora_retrieval::testing::{Answer, Loopback};
use serde_json::json;

use crate::site::{Finish, WithFlags, site_and_server};

#[tokio::test]
async fn a_deleted_runs_text_is_in_neither_the_journal_nor_the_cache() {
    let (site, model) = site_and_server();
    // Each query has a page of its own.
    let engine = Loopback::start(|call| {
        let host = call.headers["host"].to_str().unwrap();
        let result =
            |word| json!({"url": format!("http://{host}/{word}"), "title": "Walls", "content": "wall"});
        match call.parameters.get("q").and_then(|query| query.split(' ').next()) {
            Some(word) => Answer::json(json!({"results": [result(word)]})),
            None if call.path == "/robots.txt" => Answer::new(404, ""),
            None => Answer::page("Walls", &format!("The wall of {} was measured.", &call.path[1..])),
        }
    });
    let ask = |question| {
        let ask = site.command(&["ask", question, "--cache", "on", "--allow-host", "127.0.0.1", "-k", "1"]);
        let mut command = ask.with(&["--search", &format!("searxng={}", engine.url)]).with_model(&model);
        command.env("CORROBORA_PAGE_SPACING", "0").json()["run_id"].as_str().unwrap().to_owned()
    };
    // Another process keeps the journal open, as a server would.
    let _open = corrobora::Corrobora::builder().home(site.path("home")).build().await.unwrap();
    let private = ask("Quillfeather wall?");
    let other = ask("Marigold wall?");
    assert!(site.files_with("home/cache", "Quillfeather").len() >= 2);

    site.command(&["delete", &private]).text();
    assert_eq!(site.files_with("home", "Quillfeather"), Vec::<std::path::PathBuf>::new());
    assert!(site.files_with("home/cache", "Marigold").len() >= 2);
    assert_eq!(site.command(&["replay", &other]).json()["question"], "Marigold wall?");
}

#[test]
fn an_age_with_no_unit_or_an_ambiguous_one_is_refused() {
    let (site, model) = site_and_server();
    for (settings, problem) in [
        ("keep_runs = 30", "30 has no unit"),
        ("keep_runs = '30'", "30 has no unit"),
        ("keep_runs = 0", "0 has no unit"),
        ("keep_runs = '6m'", "6m is ambiguous"),
        ("cache_expiry = 7", "7 has no unit"),
    ] {
        site.write("keep.toml", settings);
        site.ask(&model, &["--config", "keep.toml"]).assert_fails(2, &[problem]);
    }
    site.ask(&model, &[]).env("CORROBORA_KEEP_RUNS", "30").assert_fails(2, &["no unit"]);
}

#[cfg(feature = "train")]
#[test]
fn training_deletes_no_file_that_it_did_not_make() {
    let site = crate::stored::site_with_tiny_model();
    let search_server = crate::site::passage_server(|_| "The wall was measured.".into());
    let service = format!("search-r1={}", search_server.url);
    let train = |steps| site.train("new", &["--steps", steps, "--search", &service]).json();
    let beside = ["adapter.old/mine", "best.old/mine", "adapter.partial/mine", "corrobora.toml.partial"];
    for name in beside {
        site.write(&format!("new/{name}"), "mine");
    }
    train("1");
    site.write("new/adapter/README.md", "mine");
    train("2");
    for name in beside.iter().chain(&["adapter/README.md"]) {
        assert_eq!(site.read(&format!("new/{name}")), "mine", "{name}");
    }
}
