//! A run and its follow-ups search the run's own sources. Only a server with the same sources shows them.

use std::os::unix::fs::PermissionsExt;

use corrobora::Corrobora;
use corrobora_agents::testing::TOPIC_QUESTION;
use serde_json::json;

use crate::api::{Api, reply, serve};
use crate::follow_ups::restating;
use crate::server::Server;
use crate::serving::{HttpServer, listening};
use crate::site::{Finish, Site, WithFlags, array, column, passage_server, site_and_server, wait_until};

#[test]
fn a_follow_up_searches_the_earlier_runs_sources_and_not_the_default_ones() {
    let (site, model) = site_and_server();
    let public = passage_server(|_| "It is public.".into());
    site.ask(&model, &[]).json();
    let follow = |flags: &[&str]| {
        let ask = site.command(&["ask", "And topic9?", "--follows", "last", "--cache", "off"]);
        let mut command = ask.with_model(&model).with(flags);
        command.env("CORROBORA_SEARCH", format!("search-r1={}", public.url)).json()
    };
    assert!(follow(&[])["usage"]["tool_calls"].as_u64().unwrap() > 0 && public.calls().is_empty());
    follow(&["--search", &format!("search-r1={}", public.url)]);
    assert!(!public.calls().is_empty());
}

#[tokio::test]
async fn a_hosts_default_sources_replace_neither_a_resumed_runs_nor_a_follow_ups() {
    let (site, model) = site_and_server();
    let public = passage_server(|_| "It is public.".into());
    site.ask(&model, &["--max-tool-calls", "1"]).json();
    let builder = Corrobora::builder().home(site.path("home")).model("scripted").base_url(&model.url);
    let host = builder.search(format!("search-r1={}", public.url)).max_tool_calls(99).build().await.unwrap();
    let resumed = host.resume("last").await.unwrap();
    let followed = host.following("last").await.unwrap().ask("And topic9?").await.unwrap();
    assert!(resumed.usage.tool_calls > 1 && followed.usage.tool_calls > 0 && public.calls().is_empty());
}

#[test]
fn a_follow_up_drops_a_quote_that_its_file_no_longer_holds() {
    let site = Site::new();
    let model = restating(TOPIC_QUESTION);
    let ask = |flags: &[&str]| {
        site.command(&["ask", TOPIC_QUESTION, "--corpus", "notes"]).with_model(&model).args(flags).json()
    };
    site.write("notes/topic7.txt", "The wall of topic7 was measured at 40 metres.");
    site.write("notes/topic8.txt", "The wall of topic8 was measured at dawn.");
    let first = ask(&[]).to_string();
    assert!(first.contains("40 metres") && first.contains("at dawn"));

    site.write("notes/topic7.txt", "The wall of topic7 was measured at 55 metres.");
    std::fs::remove_file(site.path("notes/topic8.txt")).unwrap();
    let second = ask(&["--follows", "last"]);
    let quotes = column(array(&second["graph"]["evidence"]), "quotes");
    assert_eq!(quotes, json!([["The wall of topic7 was measured at 55 metres."]]));
    assert!(second["warnings"][0].as_str().unwrap().contains("no longer has them"), "{second}");
    assert_eq!(site.command(&["replay", "last"]).json(), second);
}

#[test]
fn a_resumed_run_starts_its_own_script_and_not_the_working_folders() {
    let (site, model) = site_and_server();
    site.write("server.sh", "touch own");
    site.write("other/server.sh", "touch ../other-ran");
    site.ask_the_web(&model, "mcp=sh server.sh", &[]).run();
    std::fs::remove_file(site.path("own")).unwrap();
    site.command(&["resume", "last"]).current_dir(site.path("other")).run();
    assert!(site.path("own").exists() && !site.path("other-ran").exists());
}

#[tokio::test]
async fn a_server_neither_resumes_nor_shows_a_run_over_other_sources() {
    let (site, model) = site_and_server();
    let stuck = Server::hanging_if(|_, _| true);
    site.write("private.txt", "The wall of topic3 was measured in secret.");
    let private = ["--corpus", "private.txt"];
    let finished = format!("/api/runs/{}", site.ask(&model, &private).json()["run_id"].as_str().unwrap());
    let first = Api::start(&mut serve(&site, &stuck, &private));
    let unfinished = first.ask(3).await;
    wait_until(|| !stuck.calls().is_empty());
    drop(first);

    let second = Api::start(&mut serve(&site, &model, &[]));
    let own = second.ask(4).await;
    assert_eq!(second.wait_for_end(&own).await["status"], "complete");
    assert_eq!(reply(second.get("/api/runs")).await.1.as_array().unwrap().len(), 1);
    for route in ["", "/events", "/export", "/passages?url=a"] {
        assert_eq!(reply(second.get(&format!("{finished}{route}"))).await.0, 404);
    }
    let follow_up = json!({"question": "And then?", "follows": finished.rsplit('/').next()});
    assert_eq!(reply(second.post(follow_up)).await.0, 400);
    assert_eq!(site.command(&["runs"]).json()[1]["status"], "interrupted");

    let restarted = Api::start(&mut serve(&site, &model, &private));
    assert_eq!(restarted.wait_for_end(&unfinished).await["status"], "complete");
}

#[tokio::test]
async fn a_server_needs_the_token_in_its_link() {
    let (site, model) = site_and_server();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let status = async |url: String| client.get(url).send().await.unwrap().status().as_u16();
    let page = HttpServer::start(&mut listening("serve", &site, &model, &[]));
    assert_eq!(status(format!("{}/api/runs", page.url)).await, 401);
    assert_eq!(status(format!("{}/api/runs?token={}", page.url, page.token.as_ref().unwrap())).await, 200);

    let tool = HttpServer::start(&mut listening("mcp", &site, &model, &["--quiet"]));
    assert_eq!(status(tool.url.clone()).await, 401);
    assert!(tool.token.is_some() && tool.token != page.token);
}

#[test]
fn only_its_owner_can_read_the_data_folder() {
    let (site, model) = site_and_server();
    let mode = |name| std::fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777;
    let open_up =
        || std::fs::set_permissions(site.path("home"), std::fs::Permissions::from_mode(0o755)).unwrap();
    site.ask(&model, &[]).json();
    assert_eq!([mode("home"), mode("home/journal.sqlite")], [0o700, 0o600]);
    open_up();
    site.command(&["runs"]).json();
    assert_eq!(mode("home"), 0o700);

    // A folder that is also used for other things is not closed to its other users.
    site.write("home/notice.txt", "For everyone.");
    open_up();
    site.command(&["runs"]).json();
    assert_eq!([mode("home"), mode("home/indexes"), mode("home/cache")], [0o755, 0o700, 0o700]);
}
