//! Coordinators and workers as real processes, around a real `nats-server`.

mod access;
mod faults;
mod nats;
#[cfg(feature = "train")]
mod training;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use corrobora_agents::testing::{TOPIC_QUESTION, topics};
use corrobora_retrieval::testing::{Answer, Loopback};
use serde_json::{Value, json};

use crate::process::Process;
use crate::server::{Reaction, Server};
use crate::site::{
    CORPUS, Finish, Site, WithFlags, array, assert_contains, column, number, site_and_server, wait_until,
};
use nats::Nats;

/// Removes the fields of an outcome that differ between equal runs: its id and its timings.
fn comparable(mut outcome: Value) -> Value {
    fn strip(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|key, _| key != "run_id" && !key.contains("seconds"));
            fields.values_mut().for_each(strip);
        } else if let Some(items) = value.as_array_mut() {
            items.iter_mut().for_each(strip);
        }
    }
    strip(&mut outcome);
    outcome
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn ask_and_eval_on_three_workers_give_what_one_process_does_and_no_key_crosses() {
    let site = Site::new();
    let server = Server::start(|_, _| Reaction::ReplyAfter(Duration::from_millis(10)));
    let nats = Nats::start(&site, "");
    let traffic = nats.listen();
    site.configure("input_price = 3\noutput_price = 9");
    let keys = ["sk-first", "sk-second", "sk-third"];
    let _workers = keys.map(|key| {
        let mut command = nats.worker(&server, &["--slots", "2"]);
        Process::ready(command.env("CORROBORA_API_KEY", key).env("CORROBORA_INPUT_PRICE", "7"))
    });

    for flags in
        [&["-k", "12"][..], &["-k", "4", "--max-tokens", "30000"], &["-k", "4", "--max-tool-calls", "3"]]
    {
        let alone = site.ask(&server, flags).json();
        let calls = server.calls().len();
        let distributed = site.ask(&server, flags).args(nats.flags()).json();
        assert_eq!(comparable(distributed.clone()), comparable(alone), "{flags:?}");
        assert_eq!(distributed["status"] == "complete", flags.len() == 2, "{flags:?}");
        assert_eq!(distributed["usage"]["model_calls"], server.calls().len() - calls);
        assert_eq!(site.command(&["replay", "last"]).json(), distributed);
    }
    assert!(keys.iter().all(|key| server.calls_with_key(key) > 0));

    site.write("questions.csv", "question,answer\nWhat is topic1?,the wall\nWhat is topic2?,north wall\n");
    let eval = |out: &str, flags: &[&str]| {
        let calls = server.calls().len();
        let command = site.command(&["eval", "questions.csv", "--corpus", CORPUS, "--out", out, "-k", "1,3"]);
        let methods = ["--method", "rag,searcher,vote,aggregate,argus"];
        let summary = command.with_model(&server).args(methods).args(flags).json();
        let rows = site.rows(&format!("{out}/results.jsonl"));
        assert!(!rows.is_empty());
        (comparable(json!([array(&summary["results"]), rows])), server.calls().len() - calls)
    };
    assert_eq!(eval("spread", &nats.flags()), eval("alone", &[]));

    let traffic = traffic.text();
    assert!(traffic.contains("Survey 0 of topic") && !traffic.contains("sk-"));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_copy_of_the_corpus_elsewhere_will_do_and_large_steps_go_through_the_object_store() {
    let (site, server) = site_and_server();
    // The limit is little more than one chunk of the object store.
    let nats = Nats::start(&site, "max_payload = 140000");
    let traffic = nats.listen();
    for folder in ["here", "far/away"] {
        for document in topics().iter().take(300) {
            site.write(&format!("{folder}/{}.txt", document.title), &document.text.repeat(3));
        }
    }
    site.configure(&format!("results_per_search = 200\nfollow_names = false\n{}", server.settings()));
    let _worker = Process::ready(site.command(&["worker", "--corpus", "far/away"]).args(nats.flags()));
    let question = "Which survey measured the wall of topic7?";
    let ask = || site.command(&["ask", question, "--corpus", "here", "-k", "1", "--rounds", "0"]);

    let (distributed, progress) = ask().args(nats.flags()).arg("--json").stdout_and_stderr();
    assert_contains(&progress, &["Searcher 1 searches"]);
    assert_eq!(comparable(serde_json::from_str(&distributed).unwrap()), comparable(ask().json()));
    assert!(traffic.text().contains("$O.corrobora.C."));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn the_coordinators_rate_limits_hold_over_all_workers() {
    let times = [(); 2].map(|()| Arc::<Mutex<Vec<Instant>>>::default());
    let [searches, calls] = times.clone();
    let engine = Loopback::start(move |_| {
        searches.lock().unwrap().push(Instant::now());
        let text = "The wall of topic7 was measured.";
        Answer::json(
            json!({"results": [{"url": "https://example.org/7", "title": "Walls", "content": text}]}),
        )
    });
    let server = Server::start(move |_, _| {
        calls.lock().unwrap().push(Instant::now());
        Reaction::Reply
    });
    let site = Site::new();
    let nats = Nats::start(&site, "");
    let search = format!("search = 'searxng={}'\nopen_results = false\ncache = 'off'", engine.url);
    let shared = format!("{search}\n{}", server.settings());
    site.write("lax.toml", &format!("{shared}\n[services.searxng]\nrequests_per_minute = 60000"));
    let _workers = [(); 3].map(|()| {
        Process::ready(site.command(&["worker", "--config", "lax.toml", "--slots", "2"]).args(nats.flags()))
    });

    let limits = [
        ("[services.searxng]\nrequests_per_minute = 150", 0.4),
        ("requests_per_minute = 300\n[services.searxng]\nrequests_per_minute = 60000", 0.2),
    ];
    for ((limit, spacing), times) in limits.into_iter().zip(&times) {
        site.write("strict.toml", &format!("{shared}\n{limit}"));
        times.lock().unwrap().clear();
        let began = Instant::now();
        let ask =
            site.command(&["ask", TOPIC_QUESTION, "--config", "strict.toml", "-k", "6", "--rounds", "0"]);
        ask.with(&nats.flags()).json();
        // Only lower bounds are checked, since a slow machine cannot break those.
        let times = times.lock().unwrap();
        assert!(times.len() >= 12);
        for (index, time) in times.iter().enumerate() {
            assert!((*time - began).as_secs_f64() >= spacing * index as f64, "{limit}");
        }
    }
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_run_that_is_stopped_frees_its_workers_and_a_worker_that_is_stopped_finishes_its_tasks() {
    let site = Site::new();
    let cue = site.path("cue");
    let server = Server::start(move |asked, call| match (asked.task, &*call.key) {
        ("act", "worker") => Reaction::ReplyWhenExists(cue.clone()),
        _ => Reaction::Reply,
    });
    let nats = Nats::start(&site, "");
    let flags = ["-k", "2", "--rounds", "0"];
    let worker = nats.start_worker(&server, "worker", &["--slots", "2", "--json"]);
    let acts = || server.calls().iter().filter(|call| call.key == "worker" && call.task() == "act").count();

    let coordinator = nats.start_coordinator(&server, &flags);
    wait_until(|| acts() == 2);
    coordinator.signal("INT");
    let partial = coordinator.json();
    assert_eq!((&partial["status"], &partial["answer"]["citations"][0]), (&json!("partial"), &json!("E1")));
    assert_eq!(site.command(&["replay", "last"]).json(), partial);

    // The worker has only two slots, so the first two tasks have been dropped.
    let resuming = Process::start(&mut site.command(&["resume", "last", "--json"]));
    wait_until(|| acts() == 4);
    worker.signal("TERM");
    std::thread::sleep(Duration::from_secs(2));
    site.write("cue", "");
    assert_eq!(worker.json(), json!({"tasks": 2}));
    assert_eq!(resuming.json()["graph"], site.ask(&server, &flags).json()["graph"]);
}
