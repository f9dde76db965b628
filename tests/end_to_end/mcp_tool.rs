//! The `mcp` command, tested with the official Python client.

use serde_json::json;

use crate::server::Server;
use crate::serving::{HttpServer, TOKEN, listening, run_python};
use crate::site::{CORPUS, Finish, Site, array, column, site_and_server};

#[test]
#[ignore = "needs TEST_PYTHON, a Python with the `mcp` package"]
fn the_official_client_researches_and_cancels_over_stdio_and_http() {
    let site = Site::new();
    let model = Server::hanging_if(|asked, _| asked.prompt.contains("slowly"));
    let http = HttpServer::start(listening("mcp", &site, &model, &[]).env("CORROBORA_TOKEN", TOKEN));
    let mut arguments = vec![&*http.url, TOKEN, env!("CARGO_BIN_EXE_corrobora")];
    arguments.extend(["--corpus", CORPUS, "--model", "scripted", "--base-url", &model.url]);
    run_python(&site, "mcp/client.py", &arguments);

    // Each transport and protocol revision makes three runs: a question, its follow-up and a cancelled call.
    let runs = site.command(&["runs"]).json();
    assert_eq!(column(array(&runs), "status"), json!(["interrupted", "complete", "complete"].repeat(4)));
}

#[tokio::test]
async fn missing_tokens_other_origins_and_wrong_settings_are_refused() {
    let (site, model) = site_and_server();
    let http = HttpServer::start(listening("mcp", &site, &model, &[]).env("CORROBORA_TOKEN", TOKEN));
    let post = || reqwest::Client::builder().no_proxy().build().unwrap().post(&http.url);
    assert_eq!(post().send().await.unwrap().status(), 401);
    let cross_origin = post().bearer_auth(TOKEN).header("origin", "http://other.example");
    assert_eq!(cross_origin.send().await.unwrap().status(), 403);

    let (input, _held_open) = std::io::pipe().unwrap();
    site.command(&["mcp", "--corpus", "nowhere"]).stdin(input).assert_fails(2, &["does not exist"]);
}
