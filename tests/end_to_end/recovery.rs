//! Killed, interrupted, starved and sharing a folder: no run is lost.

use std::time::Duration;

use corrobora_runtime::journal::{Journal, RunState};

use crate::server::{Call, Reaction, Server};
use crate::site::{Finish, Site, wait_until};

const KILLS: usize = 50;

/// The model calls that the newest run has recorded, if it was interrupted.
fn recorded_calls(site: &Site) -> Option<u64> {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let journal = Journal::open(&site.path("home")).await.unwrap();
        let run = journal.find_run("last").await.unwrap().record;
        let totals = journal.totals(&run.id).await.unwrap();
        (run.state == RunState::Interrupted).then(|| totals.iter().map(|role| role.model_calls).sum())
    })
}

#[test]
fn killed_at_any_moment_a_run_resumes_to_the_same_graph_and_repeats_only_calls_in_flight() {
    let server = Server::start(|asked, _| Reaction::ReplyAfter(Duration::from_millis(2 + asked.seed % 10)));
    let (site, flags) = (Site::new(), ["-k", "3", "--seed", "5", "--quiet"]);
    let unbroken = site.ask(&server, &flags).json();
    let all_calls = unbroken["usage"]["model_calls"].as_u64().unwrap();
    // Checks are the only calls that outnumber the Searchers.
    let is_check = |call: &&Call| call.body["response_format"]["json_schema"]["name"] == "label";
    let widest_step = server.calls().iter().filter(is_check).count() as u64;

    let (mut moments, mut kills) = (fastrand::Rng::with_seed(1), 0);
    for attempt in 0..4 * KILLS {
        let (before, after) = (format!("sk-before-{attempt}"), format!("sk-after-{attempt}"));
        let mut process = site.ask(&server, &flags).env("CORROBORA_API_KEY", &before).spawn().unwrap();
        let call = moments.u64(1..=all_calls);
        wait_until(|| server.calls_with_key(&before) >= call);
        std::thread::sleep(Duration::from_micros(moments.u64(..15_000)));
        process.kill().unwrap();
        process.wait().unwrap();
        let Some(recorded) = recorded_calls(&site) else { continue };

        let resumed = site.command(&["resume", "last"]).env("CORROBORA_API_KEY", &after).json();
        assert_eq!((&resumed["graph"], &resumed["answer"]), (&unbroken["graph"], &unbroken["answer"]));
        assert_eq!(server.calls_with_key(&after), all_calls - recorded, "a recorded call was made again");
        assert!(server.calls_with_key(&before) - recorded <= widest_step, "a finished call was not recorded");
        kills += 1;
        if kills == KILLS {
            break;
        }
    }
    assert_eq!(kills, KILLS);

    for file in std::fs::read_dir(site.path("home"))
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok())
    {
        assert!(!String::from_utf8_lossy(&file).contains("sk-before"), "a key is in the journal");
    }
}

#[cfg(unix)]
#[test]
fn a_first_ctrl_c_gives_the_answer_so_far_and_a_second_leaves_the_run_to_resume() {
    let server = Server::start(|asked, call| {
        let hangs = call.key.split(' ').any(|task| task == asked.task);
        Reaction::ReplyAfter(Duration::from_secs(if hangs { 3600 } else { 0 }))
    });
    let site = Site::new();
    let unbroken = site.ask(&server, &[]).json();
    let interrupted = |hanging: &str| {
        let process = site.ask(&server, &["--json"]).env("CORROBORA_API_KEY", hanging).spawn().unwrap();
        for task in hanging.split(' ') {
            let is_hanging = |call: &crate::server::Call| {
                call.key == hanging && call.body["response_format"]["json_schema"]["name"] == task
            };
            wait_until(|| server.calls().iter().any(is_hanging));
            assert_eq!(site.command(&["runs"]).json()[0]["status"], "running");
            assert!(site.command(&["resume", "last"]).error(1).contains("still in progress"));
            std::process::Command::new("sh")
                .args(["-c", &format!("kill -INT {}", process.id())])
                .status()
                .unwrap();
        }
        process.wait_with_output().unwrap()
    };

    let partial: serde_json::Value = serde_json::from_slice(&interrupted("verify").stdout).unwrap();
    assert_eq!(partial["status"], "partial");
    assert_eq!(
        (&partial["warnings"][0], &partial["answer"]["citations"][0]),
        (&"the run was stopped on request".into(), &"E1".into())
    );
    assert_eq!(site.command(&["replay", "last"]).json(), partial);
    assert_eq!(site.command(&["resume", "last"]).json()["graph"], unbroken["graph"]);

    assert_eq!(interrupted("verify answer").status.code(), Some(130));
    assert_eq!(site.command(&["resume", "last"]).json()["graph"], unbroken["graph"]);
}

#[cfg(unix)]
#[test]
fn a_run_that_fills_the_disk_says_so_and_resumes_once_there_is_room() {
    let (site, server) = (Site::new(), Server::prompt());
    let unbroken = site.ask(&server, &["-k", "16"]).json();
    site.command(&["delete", "last"]).text();

    // A limit on file size fails writes as a full disk does, once its signal is ignored.
    let ask = site.ask(&server, &["-k", "16", "--quiet"]);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 600; exec \"$0\" \"$@\""])
        .arg(ask.get_program())
        .args(ask.get_args());
    let said = limited.current_dir(site.path("")).env("CORROBORA_HOME", site.path("home")).error(1);
    assert!(said.contains("cannot use the journal") && said.contains("corrobora resume"), "{said}");
    assert_eq!(site.command(&["resume", "last"]).json()["graph"], unbroken["graph"]);
}

#[test]
fn a_spent_budget_is_stored_with_the_run_until_a_flag_raises_it() {
    let (site, server) = (Site::new(), Server::prompt());
    assert!(site.ask(&server, &["--max-tool-calls", "2"]).text().starts_with("This answer is partial"));
    assert_eq!(site.command(&["resume", "last"]).json()["usage"]["tool_calls"], 2);
    assert_eq!(site.command(&["resume", "last", "--max-tool-calls", "99"]).json()["status"], "complete");
}

#[test]
fn a_config_file_mends_a_role_that_was_stored_wrongly() {
    let (site, server) = (Site::new(), Server::prompt());
    let refusing = Server::start(|_, _| Reaction::Refuse(404, "no such model"));
    let reader_at = |server: &Server| format!("[reader]\nmodel = 'small'\nbase_url = '{}'", server.url);
    site.configure(&reader_at(&refusing));
    site.ask(&server, &["--quiet"]).error(1);

    site.configure(&reader_at(&server));
    site.command(&["resume", "last", "--quiet"]).error(1);
    assert_eq!(site.command(&["resume", "last", "--config", "corrobora.toml"]).json()["status"], "complete");
}

#[test]
fn processes_that_start_together_share_a_new_data_folder() {
    let (site, server) = (Site::new(), Server::prompt());
    let processes: Vec<_> =
        (0..4).map(|_| site.ask(&server, &["-k", "8", "--quiet"]).spawn().unwrap()).collect();
    for output in processes.into_iter().map(|process| process.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(site.command(&["runs"]).text().matches(" complete ").count(), 4);
}
