//! A worker, the coordinator or the server dies in mid-run.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

const FLAGS: [&str; 3] = ["-k", "6", "--json"];

/// Workers' last turns wait for the file `cue`, so that each task in hand has some steps in the journal and more to make.
fn holding(site: &Site) -> (Server, Arc<AtomicUsize>) {
    let (cue, held) = (site.path("cue"), Arc::<AtomicUsize>::default());
    let count = held.clone();
    let server = Server::start(move |asked, call| {
        if call.key.starts_with("worker")
            && asked.task == "act"
            && asked.prompt.matches("Searched:").count() == 2
            && !cue.exists()
        {
            count.fetch_add(1, SeqCst);
            return Reaction::ReplyOnCue(cue.clone());
        }
        Reaction::ReplyAfter(Duration::ZERO)
    });
    (server, held)
}

fn refusing(bad_key: &'static str) -> Server {
    Server::start(move |_, call| {
        if call.key == bad_key {
            Reaction::Refuse(401, "bad key")
        } else {
            Reaction::ReplyAfter(Duration::ZERO)
        }
    })
}

/// `mishap` comes with four tasks in hand and two queued. It gives the coordinator that is to finish, and ends with the cue.
fn survives(calls_lost: usize, mishap: impl FnOnce(&Site, &mut Nats, &mut Vec<Process>, Process) -> Process) {
    let site = Site::new();
    // All of them, so that every Searcher finds something.
    site.write(CORPUS, &String::from_iter(topics().iter().map(|document| format!("{}\n", json!(document)))));
    let ((server, held), mut nats) = (holding(&site), Nats::start(&site, ""));
    let unbroken = Process::start(&mut site.ask(&server, &FLAGS)).json();
    let all_calls = server.calls().len();
    let worker = |key| Process::ready(nats.worker(&server, &["--slots", "2"]).env("CORROBORA_API_KEY", key));
    let mut workers = vec![worker("worker1"), worker("worker2")];

    let asking = Process::start(site.ask(&server, &FLAGS).args(nats.flags()).args(["--nats-wait", "2m"]));
    wait_until(|| held.load(SeqCst) == 4);
    let outcome = mishap(&site, &mut nats, &mut workers, asking).json();
    assert_eq!(site.command(&["replay", "last"]).json(), outcome);
    assert_eq!(substance(outcome), substance(unbroken));
    assert!(server.calls().len() <= 2 * all_calls + calls_lost, "a recorded call was made again");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_killed_workers_tasks_go_on_from_the_journal_on_another() {
    survives(2, |site, _, workers, asking| {
        workers.pop();
        site.write("cue", "");
        asking.wait_to_say("fell silent");
        asking
    });
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_that_wakes_after_its_tasks_were_taken_back_adds_nothing() {
    survives(2, |site, _, workers, asking| {
        workers[0].signal("STOP");
        wait_until(|| asking.said.text().matches("fell silent").count() == 2);
        site.write("cue", "");
        workers[0].signal("CONT");
        asking
    });
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_killed_coordinator_resumes_on_the_same_workers() {
    survives(4, |site, _, _, asking| {
        drop(asking);
        site.write("cue", "");
        Process::start(&mut site.command(&["resume", "last", "--json"]))
    });
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_killed_server_is_waited_for_even_if_it_loses_its_disk() {
    for loses_disk in [false, true] {
        // On a slow machine a worker may be back so long before the coordinator that it drops its tasks.
        survives(4, |site, nats, _, asking| {
            nats.kill();
            site.write("cue", "");
            asking.wait_to_say("does not answer");
            if loses_disk {
                std::fs::remove_dir_all(site.path("nats")).unwrap();
            }
            nats.revive();
            asking
        });
    }
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_task_that_kills_every_worker_becomes_a_named_failure() {
    let (site, poison) = (Site::new(), Arc::<Mutex<Option<u64>>>::default());
    // Either Searcher may be the first to act, so the other must find evidence whatever it searches for.
    site.write_topics(usize::MAX);
    let (victims, poisoned) = std::sync::mpsc::channel();
    let server = Server::start(move |asked, call| {
        if asked.task != "act" || *poison.lock().unwrap().get_or_insert(asked.seed) != asked.seed {
            return Reaction::ReplyAfter(Duration::ZERO);
        }
        victims.send(call.key.parse::<usize>().unwrap()).unwrap();
        Reaction::ReplyAfter(Duration::from_secs(3600))
    });
    let nats = Nats::start(&site, "");
    let worker = |key: usize| {
        Process::ready(nats.worker(&server, &["--slots", "1"]).env("CORROBORA_API_KEY", key.to_string()))
    };
    let workers = [0, 1, 2, 3, 4].map(worker);
    let asking =
        Process::start(site.ask(&server, &["-k", "2", "--rounds", "0", "--json"]).args(nats.flags()));
    // The first delivery got as far as the poison, and three more get nowhere.
    for _ in 0..4 {
        workers[poisoned.recv_timeout(Duration::from_secs(120)).unwrap()].signal("KILL");
    }
    let outcome = asking.json();
    assert_eq!((&outcome["status"], &outcome["answer"]["citations"][0]), (&json!("partial"), &json!("E1")));
    let warning = outcome["warnings"][0].as_str().unwrap();
    assert!(warning.contains("task round1/searcher") && warning.contains("3 deliveries"), "{warning}");
    assert_eq!(site.command(&["replay", "last"]).json(), outcome);
    assert_eq!(
        site.command(&["resume", "last", "--nats", ""])
            .env("CORROBORA_API_KEY", "0")
            .args(["--base-url", &Server::prompt().url])
            .json()["status"],
        "complete"
    );
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_with_a_bad_key_hands_its_tasks_back() {
    let (site, server) = (Site::new(), refusing("stale"));
    let nats = Nats::start(&site, "");
    let faulty = Process::ready(nats.worker(&server, &[]).env("CORROBORA_API_KEY", "stale"));
    let asking = Process::start(site.ask(&server, &FLAGS).args(nats.flags()).args(["--nats-wait", "2m"]));
    faulty.wait_to_say("taking no task");
    asking.wait_to_say("bad key");
    let _sound = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!(substance(asking.json()), substance(Process::start(&mut site.ask(&server, &FLAGS)).json()));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_task_that_eight_workers_hand_back_ends_its_run_unspoilt() {
    let (site, server) = (Site::new(), refusing("stale"));
    let (nats, flags) = (Nats::start(&site, ""), ["-k", "1", "--json"]);
    let _faulty =
        [(); 9].map(|()| Process::ready(nats.worker(&server, &[]).env("CORROBORA_API_KEY", "stale")));
    let (code, said) = Process::start(site.ask(&server, &flags).args(nats.flags())).end();
    assert_eq!((code, server.calls_with_key("stale")), (Some(1), 8), "{said}");
    assert!(said.lines().last().unwrap().contains("handed it back"), "{said}");
    let resumed = site.command(&["resume", "last", "--nats", ""]).json();
    assert_eq!(substance(resumed), substance(Process::start(&mut site.ask(&server, &flags)).json()));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_whose_model_falls_silent_hands_its_task_back() {
    let site = Site::new();
    let server = Server::start(|asked, call| {
        let hangs = call.key == "cut-off" && asked.task == "act";
        Reaction::ReplyAfter(Duration::from_secs(if hangs { 3600 } else { 0 }))
    });
    let (nats, flags) = (Nats::start(&site, ""), ["-k", "1", "--json"]);
    let faulty =
        Process::ready(nats.worker(&server, &["--timeout", "1s"]).env("CORROBORA_API_KEY", "cut-off"));
    let asking = Process::start(site.ask(&server, &flags).args(nats.flags()).args(["--nats-wait", "2m"]));
    faulty.wait_to_say("taking no task");
    let _sound = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!(substance(asking.json()), substance(Process::start(&mut site.ask(&server, &flags)).json()));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_hung_coordinator_holds_no_slot_and_goes_on_when_it_wakes() {
    // The other run's Searcher makes four calls too.
    survives(4 + 4, |site, nats, _, asking| {
        asking.signal("STOP");
        site.write("cue", "");
        let mut another = site.ask(&Server::prompt(), &["-k", "1", "--rounds", "0"]);
        let worked = another.args(nats.flags()).env("CORROBORA_HOME", site.path("other")).json();
        assert_eq!(worked["status"], "complete");
        asking.signal("CONT");
        asking
    });
}
