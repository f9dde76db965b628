//! The HTTP API of `serve`, from a client's side.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::process::Process;
use crate::server::{Reaction, Server};
use crate::serving::{HttpServer, TOKEN, listening};
use crate::site::{CORPUS, Finish, Site, array, assert_contains, site_and_server};

pub struct Api {
    serving: HttpServer,
    client: reqwest::Client,
}

pub fn serve(site: &Site, model: &Server, flags: &[&str]) -> Command {
    listening("serve", site, model, flags)
}

impl Api {
    pub fn start(command: &mut Command) -> Self {
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(120)).build().unwrap();
        Self { serving: HttpServer::start(command), client }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.serving.url));
        match &self.serving.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn post(&self, body: Value) -> RequestBuilder {
        self.request(Method::POST, "/api/runs").json(&body)
    }

    /// Submits a question, and returns its run's path.
    pub async fn ask(&self, topic: usize) -> String {
        let (code, body) =
            reply(self.post(json!({"question": format!("What of topic{topic}?"), "k": 1}))).await;
        assert_eq!(code, 202, "{body}");
        format!("/api/runs/{}", body["run_id"].as_str().unwrap())
    }

    /// Reads a run's events, each with its id, until the run ends.
    async fn events(&self, run: &str, last_seen: &str) -> Vec<(String, Value)> {
        let request = self.get(&format!("{run}/events")).header("last-event-id", last_seen);
        let text = request.send().await.unwrap().text().await.unwrap();
        let event = |block: &str| {
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            Some((field("id: ")?.to_owned(), serde_json::from_str(field("data: ")?).unwrap()))
        };
        text.split("\n\n").filter_map(event).collect()
    }

    pub async fn wait_for_end(&self, run: &str) -> Value {
        self.events(run, "").await.pop().unwrap().1["run"].take()
    }
}

pub async fn reply(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

async fn poll_until(mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < Duration::from_secs(120), "timed out");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_run_is_submitted_streamed_and_fetched_as_the_openapi_document_describes() {
    let (site, model) = site_and_server();
    let api = Api::start(&mut serve(&site, &model, &["-k", "3"]));
    let run = api.ask(7).await;
    let events = api.events(&run, "").await;
    let (_, outcome) = reply(api.get(&run)).await;
    assert_eq!(events[0].1["type"], "started");
    let (_, dispatched) = events.iter().find(|(_, event)| event["type"] == "dispatched").unwrap();
    assert_eq!(array(&dispatched["queries"]).len(), 1);
    assert_eq!(events.last().unwrap().1, json!({"type": "ended", "run": outcome}));
    assert_eq!(outcome, site.command(&["show", "last"]).json());
    assert!(model.calls().iter().all(|call| call.body["model"] == "scripted"));

    assert_eq!(api.events(&run, &events[2].0).await, events[3..]);
    assert_eq!(api.events(&run, "of-an-earlier-server-3").await, events);
    assert_eq!(reply(api.get(&format!("{run}/events")).header("last-event-id", "end")).await.0, 204);
    assert_eq!(reply(api.request(Method::DELETE, &run)).await, (200, outcome.clone()));
    let metrics = api.get("/metrics").send().await.unwrap().text().await.unwrap();
    assert_contains(&metrics, &["corrobora_runs_ended_total{status=\"complete\"} 1\n"]);

    let (_, openapi) = reply(api.get("/openapi.json")).await;
    let (_, listed) = reply(api.get("/api/runs")).await;
    let keys = |object: &Value| json!(Vec::from_iter(object.as_object().unwrap().keys()));
    let graph = &outcome["graph"];
    for (name, value) in [
        ("Outcome", &outcome),
        ("Summary", &listed[0]),
        ("Answer", &outcome["answer"]),
        ("Usage", &outcome["usage"]),
        ("Query", &outcome["queries"][0]),
        ("Evidence", &graph["evidence"][0]),
        ("Claim", &graph["claims"][0]),
        ("Arc", &graph["arcs"][0]),
    ] {
        let mut required = value.clone();
        // The results of release 0.1.0 lack this field.
        required.as_object_mut().unwrap().retain(|key, _| key != "profiles");
        assert_eq!(openapi["components"]["schemas"][name]["required"], keys(&required));
    }
    let request = &openapi["components"]["schemas"]["Asking"];
    assert_eq!(request["required"], json!(["question"]));
    assert_eq!(request["properties"]["rounds"]["type"], "integer");
    for path in openapi["paths"].as_object().unwrap().keys() {
        let asked = api.get(&path.replace("/api/runs/{id}", &run).replace("{id}", "0")).query(&[("url", "")]);
        assert_eq!(reply(asked).await.0, if path == "/api/trainings/{id}" { 404 } else { 200 }, "{path}");
    }
    let exported = api.get(&format!("{run}/export?format=dot")).send().await.unwrap().text().await.unwrap();
    assert_eq!(exported, site.command(&["export", "last", "--format", "dot"]).text());
}

#[tokio::test]
async fn a_full_queue_answers_429_and_cancelling_ends_a_queued_or_running_run() {
    let site = Site::new();
    let model = Server::hanging_if(|asked, _| asked.task == "verify");
    let api = Api::start(&mut serve(&site, &model, &["--jobs", "1", "--queue", "1"]));
    let running = api.ask(7).await;
    poll_until(async || model.calls_for_task("verify") > 0).await;
    let queued = api.ask(8).await;
    let refused = api.post(json!({"question": "One more?"})).send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers().contains_key("retry-after")), (429, true));
    let (_, listed) = reply(api.get("/api/runs")).await;
    let statuses = listed.as_array().unwrap().iter().map(|run| json!([run["status"], run["queued"]]));
    assert_eq!(Value::from_iter(statuses), json!([["running", true], ["running", false]]));

    for run in [&queued, &running] {
        reply(api.request(Method::DELETE, run)).await;
        assert_eq!(api.wait_for_end(run).await["status"], "partial");
    }
    assert_eq!(api.wait_for_end(&running).await["answer"]["citations"], json!(["E1"]));
    api.ask(9).await;
}

#[tokio::test]
async fn a_killed_server_finishes_its_200_runs_and_no_others_without_repeating_a_call() {
    let site = Site::new();
    let first = Server::hanging_if(|asked, _| asked.task == "answer");
    let second = Server::prompt();
    let other_run = Process::start(&mut site.ask(&first, &[]));
    let answers = || first.calls().iter().filter(|call| call.body.to_string().contains("\"short\"")).count();
    poll_until(async || answers() == 1).await;
    drop(other_run);
    let earlier = first.calls().len();

    let api = Api::start(&mut serve(&site, &first, &["--rounds", "0"]));
    let runs = join_all((0..200).map(|topic| api.ask(topic))).await;
    poll_until(async || answers() == 1 + 32).await;
    drop(api);

    let api = Api::start(&mut serve(&site, &second, &[]));
    let mut calls = 0;
    for (topic, ended) in join_all(runs.iter().map(|run| api.wait_for_end(run))).await.iter().enumerate() {
        assert_eq!(ended["status"], "complete");
        assert_eq!(ended["graph"]["evidence"][0]["title"], format!("Topic{topic}"));
        calls += ended["usage"]["model_calls"].as_u64().unwrap() as usize;
    }
    assert_eq!(first.calls().len() - earlier - 32 + second.calls().len(), calls);
    assert_eq!(reply(api.get("/api/runs?limit=999")).await.1[200]["status"], "interrupted");
}

#[tokio::test]
async fn a_run_that_fails_or_cannot_begin_says_why() {
    let site = Site::new();
    let model = Server::start(|_, _| Reaction::Refuse(401, "no such key"));
    let api = Api::start(&mut serve(&site, &model, &[]));
    for cause in ["no such key", "does not exist"] {
        let ended = api.wait_for_end(&api.ask(7).await).await;
        assert!(ended["status"] == "failed" && ended["error"].as_str().unwrap().contains(cause), "{ended}");
        let _ = std::fs::remove_file(site.path(CORPUS));
    }
    serve(&site, &model, &[]).assert_fails(2, &["does not exist"]);
}

#[tokio::test]
async fn bad_requests_other_origins_and_wrong_tokens_are_refused() {
    let (site, model) = site_and_server();
    let mut command = serve(&site, &model, &["--host", "Desk.example"]);
    let api = Api::start(command.env("CORROBORA_TOKEN", TOKEN));
    let list = || api.get("/api/runs");
    for (request, code, words) in [
        (api.post(json!({"question": "Why?", "corpus": "notes"})), 400, "unknown field `corpus`"),
        (api.post(json!({"question": "Why?", "base_url": model.url})), 400, "unknown field `base_url`"),
        (api.post(json!({"question": " "})), 400, "empty"),
        (api.post(json!({"question": "Why?", "k": 65})), 400, "1 to 64"),
        (api.post(json!({"question": "Why?", "rounds": 11})), 400, "0 to 10"),
        (api.post(json!({"question": "Why?", "follows": "f00"})), 400, "no run matches"),
        (api.get("/api/runs/f00/export?format=pdf"), 400, "md, html, json or dot"),
        (api.get("/api/runs/f00/passages?url=notes"), 404, "no run"),
        (api.get("/").header("host", "other.example"), 403, "--host"),
        (api.post(json!("Why?")), 400, "send JSON"),
        (api.get("/api/runs?limit=all"), 400, "whole number"),
        (api.get("/api/runs/last"), 404, "no run"),
        (api.request(Method::PUT, "/api/runs"), 405, "openapi.json"),
        (list().header("host", "other.example"), 403, "--host"),
        (list().header("origin", "http://other.example"), 403, "origin"),
        (list().header("origin", "null"), 403, "origin"),
        (list().header("origin", &api.serving.url), 200, ""),
        (list().header("host", "desk.example").header("origin", "https://desk.example"), 200, ""),
    ] {
        let (status, body) = reply(request.bearer_auth(TOKEN)).await;
        assert_eq!(status, code, "{body}");
        assert_contains(body["error"].as_str().unwrap_or_default(), &[words]);
    }
    for request in [list(), api.get("/api/trainings"), api.get("/metrics").bearer_auth("wrong")] {
        assert_eq!(reply(request).await.0, 401);
    }
    for path in ["/health", "/", "/page/main.js"] {
        assert_eq!(reply(api.get(path)).await.0, 200);
    }
    assert!(model.calls().is_empty());
    command.env("CORROBORA_TOKEN", "short").assert_fails(2, &["at least 16"]);
    let mut open = site.command(&["serve", "--corpus", CORPUS, "--listen", "0.0.0.0:0"]);
    open.assert_fails(2, &["set CORROBORA_TOKEN"]);
}
