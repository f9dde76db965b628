//! `mcp`, as the official Python client sees it.

use std::time::Duration;

use serde_json::json;

use crate::server::{Reaction, Server};
use crate::serving::{Serving, TOKEN, client, listening};
use crate::site::{CORPUS, Finish, Site};

#[test]
#[ignore = "needs TEST_PYTHON, a Python with the `mcp` package"]
fn the_official_client_researches_and_cancels_over_stdio_and_http() {
    let site = Site::new();
    let model = Server::start(|asked, _| {
        Reaction::ReplyAfter(Duration::from_secs(3600 * u64::from(asked.prompt.contains("slowly"))))
    });
    let http = Serving::start(listening("mcp", &site, &model, &[]).env("CORROBORA_TOKEN", TOKEN));
    let flags = ["--corpus", CORPUS, "--model", "scripted", "--base-url", &model.url];
    client(
        &site,
        "mcp/client.py",
        &[&[&*http.url, TOKEN, env!("CARGO_BIN_EXE_corrobora")], &flags[..]].concat(),
    );

    // For each transport and revision: a question, its follow-up, and a call that is cancelled.
    let runs = site.command(&["runs"]).json();
    let statuses = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| &run["status"]));
    assert_eq!(json!(statuses), json!(["interrupted", "complete", "complete"].repeat(4)));
}

#[tokio::test]
async fn strangers_other_sites_and_wrong_settings_are_refused() {
    let (site, model) = (Site::new(), Server::prompt());
    let http = Serving::start(listening("mcp", &site, &model, &[]).env("CORROBORA_TOKEN", TOKEN));
    let post = || reqwest::Client::builder().no_proxy().build().unwrap().post(&http.url);
    assert_eq!(post().send().await.unwrap().status(), 401);
    assert_eq!(
        post().bearer_auth(TOKEN).header("origin", "http://other.example").send().await.unwrap().status(),
        403
    );

    let (input, _held_open) = std::io::pipe().unwrap();
    assert!(site.command(&["mcp", "--corpus", "nowhere"]).stdin(input).error(2).contains("does not exist"));
}
