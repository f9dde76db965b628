//! A worker, the coordinator or the server dies in mid-run.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

const FLAGS: [&str; 2] = ["-k", "6"];

/// Starts a model that holds each worker's last turn until the file `cue` exists, and counts the held calls. Every
/// running task then has some steps in the journal and more to make.
fn holding(site: &Site) -> (Server, Arc<AtomicUsize>) {
    let cue = site.path("cue");
    let held = Arc::<AtomicUsize>::default();
    let count = held.clone();
    let server = Server::start(move |asked, call| {
        let is_last_turn = asked.task == "act" && asked.prompt.matches("Searched:").count() == 2;
        if call.key.starts_with("worker") && is_last_turn && !cue.exists() {
            count.fetch_add(1, SeqCst);
            return Reaction::ReplyWhenExists(cue.clone());
        }
        Reaction::Reply
    });
    (server, held)
}

fn refusing(bad_key: &'static str) -> Server {
    Server::start(move |_, call| match call.key == bad_key {
        true => Reaction::Refuse(401, "bad key"),
        false => Reaction::Reply,
    })
}

/// Calls `fault` while four tasks are running and two are queued, and checks that the outcome is unchanged. `fault`
/// must write the file `cue`, and return the coordinator that will finish the run.
fn assert_survives(
    calls_lost: usize,
    fault: impl FnOnce(&Site, &mut Nats, &mut Vec<Process>, Process) -> Process,
) {
    let site = Site::new();
    // The corpus has all the topics, so that every Searcher finds something.
    site.write_topics(usize::MAX);
    let (server, held) = holding(&site);
    let mut nats = Nats::start(&site, "");
    let unbroken = site.ask(&server, &FLAGS).json();
    let all_calls = server.calls().len();
    let worker = |key| nats.start_worker(&server, key, &["--slots", "2"]);
    let mut workers = vec![worker("worker1"), worker("worker2")];

    let coordinator = nats.start_coordinator(&server, &FLAGS);
    wait_until(|| held.load(SeqCst) == 4);
    let outcome = fault(&site, &mut nats, &mut workers, coordinator).json();
    assert_eq!(site.command(&["replay", "last"]).json(), outcome);
    assert_eq!(comparable(outcome), comparable(unbroken));
    assert!(server.calls().len() <= 2 * all_calls + calls_lost, "a recorded call was made again");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_killed_workers_tasks_go_on_from_the_journal_on_another() {
    assert_survives(2, |site, _, workers, coordinator| {
        workers.pop();
        site.write("cue", "");
        coordinator.wait_for("fell silent");
        coordinator
    });
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_that_wakes_after_its_tasks_were_taken_back_adds_nothing() {
    assert_survives(2, |site, _, workers, coordinator| {
        workers[0].signal("STOP");
        wait_until(|| coordinator.stderr.text().matches("fell silent").count() == 2);
        site.write("cue", "");
        workers[0].signal("CONT");
        coordinator
    });
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_killed_coordinator_resumes_on_the_same_workers() {
    assert_survives(4, |site, _, _, coordinator| {
        drop(coordinator);
        site.write("cue", "");
        Process::start(&mut site.command(&["resume", "last", "--json"]))
    });
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_killed_server_is_waited_for_even_if_it_loses_its_disk() {
    for loses_disk in [false, true] {
        // On a slow machine a worker may be back so long before the coordinator that it drops its tasks.
        assert_survives(4, |site, nats, _, coordinator| {
            nats.kill();
            site.write("cue", "");
            coordinator.wait_for("does not answer");
            if loses_disk {
                std::fs::remove_dir_all(site.path("nats")).unwrap();
            }
            nats.restart();
            coordinator
        });
    }
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_task_that_kills_every_worker_becomes_a_named_failure() {
    let site = Site::new();
    let poison = Arc::<Mutex<Option<u64>>>::default();
    // Either Searcher may be the first to act, so the other must find evidence whatever it searches for.
    site.write_topics(usize::MAX);
    let (victims, poisoned) = std::sync::mpsc::channel();
    let server = Server::start(move |asked, call| {
        if asked.task != "act" || *poison.lock().unwrap().get_or_insert(asked.seed) != asked.seed {
            return Reaction::Reply;
        }
        victims.send(call.key.parse::<usize>().unwrap()).unwrap();
        Reaction::ReplyAfter(Duration::from_secs(3600))
    });
    let nats = Nats::start(&site, "");
    let worker = |key: usize| nats.start_worker(&server, &key.to_string(), &["--slots", "1"]);
    let workers = [0, 1, 2, 3, 4].map(worker);
    let coordinator = nats.start_coordinator(&server, &["-k", "2", "--rounds", "0"]);
    // The first delivery makes progress up to the fatal call, and three more make none.
    for _ in 0..4 {
        workers[poisoned.recv_timeout(Duration::from_secs(120)).unwrap()].signal("KILL");
    }
    let outcome = coordinator.json();
    assert_eq!((&outcome["status"], &outcome["answer"]["citations"][0]), (&json!("partial"), &json!("E1")));
    let warning = outcome["warnings"][0].as_str().unwrap();
    assert_contains(warning, &["task round1/searcher", "3 deliveries"]);
    assert_eq!(site.command(&["replay", "last"]).json(), outcome);
    let mut resume = site.command(&["resume", "last", "--nats", "", "--base-url", &Server::prompt().url]);
    assert_eq!(resume.env("CORROBORA_API_KEY", "0").json()["status"], "complete");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_with_a_bad_key_hands_its_tasks_back() {
    let site = Site::new();
    let server = refusing("stale");
    let nats = Nats::start(&site, "");
    let faulty = nats.start_worker(&server, "stale", &[]);
    let coordinator = nats.start_coordinator(&server, &FLAGS);
    faulty.wait_for("taking no task");
    coordinator.wait_for("bad key");
    let _healthy = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!(comparable(coordinator.json()), comparable(site.ask(&server, &FLAGS).json()));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_task_that_eight_workers_hand_back_ends_its_run_unspoilt() {
    let site = Site::new();
    let server = refusing("stale");
    let nats = Nats::start(&site, "");
    let flags = ["-k", "1"];
    let _faulty = [(); 9].map(|()| nats.start_worker(&server, "stale", &[]));
    let (code, stderr) = Process::start(site.ask(&server, &flags).args(nats.flags())).wait();
    assert_eq!((code, server.calls_with_key("stale")), (Some(1), 8), "{stderr}");
    assert!(stderr.lines().last().unwrap().contains("handed it back"), "{stderr}");
    let resumed = site.command(&["resume", "last", "--nats", ""]).json();
    assert_eq!(comparable(resumed), comparable(site.ask(&server, &flags).json()));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_whose_model_falls_silent_hands_its_task_back() {
    let site = Site::new();
    let server = Server::hanging_if(|asked, call| call.key == "cut-off" && asked.task == "act");
    let nats = Nats::start(&site, "");
    let flags = ["-k", "1"];
    let faulty = nats.start_worker(&server, "cut-off", &["--timeout", "1s"]);
    let coordinator = nats.start_coordinator(&server, &flags);
    faulty.wait_for("taking no task");
    let _healthy = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!(comparable(coordinator.json()), comparable(site.ask(&server, &flags).json()));
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_hung_coordinator_holds_no_slot_and_goes_on_when_it_wakes() {
    // The other run's Searcher makes four calls too.
    assert_survives(4 + 4, |site, nats, _, coordinator| {
        coordinator.signal("STOP");
        site.write("cue", "");
        let mut another = site.ask(&Server::prompt(), &["-k", "1", "--rounds", "0"]);
        let worked = another.args(nats.flags()).env("CORROBORA_HOME", site.path("other")).json();
        assert_eq!(worked["status"], "complete");
        coordinator.signal("CONT");
        coordinator
    });
}
