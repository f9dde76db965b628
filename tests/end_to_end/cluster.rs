//! Coordinators and workers as real processes, around a real `nats-server`.

mod access;
mod faults;
mod fleet;
#[cfg(feature = "train")]
mod training;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use corrobora_agents::testing::{TOPIC_QUESTION, topics};
use corrobora_retrieval::testing::{Answer, Loopback};
use serde_json::{Value, json};

use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site, wait_until};
use fleet::{Nats, Process};

/// All of an outcome but its id and its times.
fn substance(mut outcome: Value) -> Value {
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
    let (site, server) = (Site::new(), Server::start(|_, _| Reaction::ReplyAfter(Duration::from_millis(10))));
    let nats = Nats::start(&site, "");
    let heard = nats.listen();
    site.configure("input_price = 3\noutput_price = 9");
    let keys = ["sk-first", "sk-second", "sk-third"];
    let _workers = keys.map(|key| {
        Process::ready(
            nats.worker(&server, &["--slots", "2"])
                .env("CORROBORA_API_KEY", key)
                .env("CORROBORA_INPUT_PRICE", "7"),
        )
    });

    for flags in
        [&["-k", "12"][..], &["-k", "4", "--max-tokens", "30000"], &["-k", "4", "--max-tool-calls", "3"]]
    {
        let alone = site.ask(&server, flags).json();
        let calls = server.calls().len();
        let spread = site.ask(&server, flags).args(nats.flags()).json();
        assert_eq!(substance(spread.clone()), substance(alone), "{flags:?}");
        assert_eq!(spread["status"] == "complete", flags.len() == 2, "{flags:?}");
        assert_eq!(spread["usage"]["model_calls"], server.calls().len() - calls);
        assert_eq!(site.command(&["replay", "last"]).json(), spread);
    }
    assert!(keys.iter().all(|key| server.calls_with_key(key) > 0));

    site.write("questions.csv", "question,answer\nWhat is topic1?,the wall\nWhat is topic2?,north wall\n");
    let eval = |out: &str, flags: &[&str]| {
        let mut command =
            site.command(&["eval", "questions.csv", "--corpus", CORPUS, "--out", out, "-k", "1,3"]);
        command.args([
            "--method",
            "rag,searcher,vote,aggregate,argus",
            "--model",
            "scripted",
            "--base-url",
            &server.url,
        ]);
        let (calls, results) = (server.calls().len(), command.args(flags).json()["results"].clone());
        (
            substance(json!([results, site.rows(&format!("{out}/results.jsonl"))])),
            server.calls().len() - calls,
        )
    };
    assert_eq!(eval("spread", &nats.flags()), eval("alone", &[]));

    let heard = heard.text();
    assert!(heard.contains("Survey 0 of topic") && !heard.contains("sk-"));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_copy_of_the_corpus_elsewhere_will_do_and_large_steps_go_through_the_object_store() {
    let (site, server) = (Site::new(), Server::prompt());
    // Little more than one chunk of an object.
    let nats = Nats::start(&site, "max_payload = 140000");
    let heard = nats.listen();
    for folder in ["here", "far/away"] {
        for document in topics().iter().take(300) {
            site.write(&format!("{folder}/{}.txt", document.title), &document.text.repeat(3));
        }
    }
    site.configure(&format!(
        "results_per_search = 200\nfollow_names = false\nmodel = 'm'\nbase_url = '{}'",
        server.url
    ));
    let _worker = Process::ready(site.command(&["worker", "--corpus", "far/away"]).args(nats.flags()));
    let ask = || {
        site.command(&[
            "ask",
            "Which survey measured the wall of topic7?",
            "--corpus",
            "here",
            "-k",
            "1",
            "--rounds",
            "0",
        ])
    };

    let spread = ask().args(nats.flags()).arg("--json").ended();
    assert!(String::from_utf8(spread.stderr).unwrap().contains("Searcher 1 searches"));
    assert_eq!(substance(serde_json::from_slice(&spread.stdout).unwrap()), substance(ask().json()));
    assert!(heard.text().contains("$O.corrobora.C."));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn the_coordinators_rate_limits_hold_over_all_workers() {
    let times = [(); 2].map(|()| Arc::<Mutex<Vec<Instant>>>::default());
    let [searches, calls] = times.clone();
    let engine = Loopback::start(move |_| {
        searches.lock().unwrap().push(Instant::now());
        Answer::json(
            json!({"results": [{"url": "https://example.org/7", "title": "Walls", "content": "The wall of topic7 was measured."}]}),
        )
    });
    let server = Server::start(move |_, _| {
        calls.lock().unwrap().push(Instant::now());
        Reaction::ReplyAfter(Duration::ZERO)
    });
    let site = Site::new();
    let nats = Nats::start(&site, "");
    let shared = format!(
        "search = 'searxng={}'\nopen_results = false\ncache = 'off'\nmodel = 'm'\nbase_url = '{}'",
        engine.url, server.url
    );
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
        site.command(&["ask", TOPIC_QUESTION, "--config", "strict.toml", "-k", "6", "--rounds", "0"])
            .args(nats.flags())
            .json();
        // Lower bounds only, which a slow machine cannot break.
        let times = times.lock().unwrap();
        assert!(times.len() >= 12);
        assert!(
            times
                .iter()
                .enumerate()
                .all(|(earlier, time)| (*time - began).as_secs_f64() >= spacing * earlier as f64),
            "{limit}"
        );
    }
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_run_that_is_stopped_frees_its_workers_and_a_worker_that_is_stopped_finishes_its_tasks() {
    let site = Site::new();
    let cue = site.path("cue");
    let server = Server::start(move |asked, call| match (asked.task, &*call.key) {
        ("act", "worker") => Reaction::ReplyOnCue(cue.clone()),
        _ => Reaction::ReplyAfter(Duration::ZERO),
    });
    let (nats, flags) = (Nats::start(&site, ""), ["-k", "2", "--rounds", "0", "--json"]);
    let worker =
        Process::ready(nats.worker(&server, &["--slots", "2", "--json"]).env("CORROBORA_API_KEY", "worker"));
    let acts = || {
        server
            .calls()
            .iter()
            .filter(|call| {
                call.key == "worker" && call.body["response_format"]["json_schema"]["name"] == "act"
            })
            .count()
    };

    let asking = Process::start(site.ask(&server, &flags).args(nats.flags()));
    wait_until(|| acts() == 2);
    asking.signal("INT");
    let partial = asking.json();
    assert_eq!((&partial["status"], &partial["answer"]["citations"][0]), (&json!("partial"), &json!("E1")));
    assert_eq!(site.command(&["replay", "last"]).json(), partial);

    // It has only two slots, so the first two tasks have been dropped.
    let resuming = Process::start(&mut site.command(&["resume", "last", "--json"]));
    wait_until(|| acts() == 4);
    worker.signal("TERM");
    std::thread::sleep(Duration::from_secs(2));
    site.write("cue", "");
    assert_eq!(worker.json(), json!({"tasks": 2}));
    assert_eq!(resuming.json()["graph"], site.ask(&server, &flags[..4]).json()["graph"]);
}
