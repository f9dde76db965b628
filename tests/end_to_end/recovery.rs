//! No run is lost to a kill, a Ctrl-C, a full disk, a spent budget or a shared data folder.

use std::time::Duration;

use corrobora_runtime::journal::{Journal, RunState};

use crate::process::Process;
use crate::server::{Reaction, Server};
use crate::site::{Finish, Site, site_and_server, wait_until};

const KILLS: usize = 50;

/// Counts the model calls that the newest run has recorded. Returns `None` unless that run was interrupted.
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
    let site = Site::new();
    let flags = ["-k", "3", "--seed", "5", "--quiet"];
    let unbroken = site.ask(&server, &flags).json();
    let all_calls = unbroken["usage"]["model_calls"].as_u64().unwrap();
    // Checks are the only calls that outnumber the Searchers.
    let widest_step = server.calls_for_task("label") as u64;

    let mut random = fastrand::Rng::with_seed(1);
    let mut kills = 0;
    for attempt in 0..4 * KILLS {
        let before = format!("sk-before-{attempt}");
        let after = format!("sk-after-{attempt}");
        let process = Process::start(site.ask(&server, &flags).env("CORROBORA_API_KEY", &before));
        let call = random.u64(1..=all_calls);
        wait_until(|| server.calls_with_key(&before) >= call);
        std::thread::sleep(Duration::from_micros(random.u64(..15_000)));
        drop(process);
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

    assert!(site.files_with("home", "sk-before").is_empty(), "a key is in the journal");
}

#[cfg(unix)]
#[test]
fn a_first_ctrl_c_gives_the_answer_so_far_and_a_second_leaves_the_run_to_resume() {
    let server = Server::hanging_if(|asked, call| call.key.split(' ').any(|task| task == asked.task));
    let site = Site::new();
    let unbroken = site.ask(&server, &[]).json();
    let interrupted = |hanging: &str| {
        let process = Process::start(site.ask(&server, &["--json"]).env("CORROBORA_API_KEY", hanging));
        for task in hanging.split(' ') {
            wait_until(|| server.calls().iter().any(|call| call.key == hanging && call.task() == task));
            assert_eq!(site.command(&["runs"]).json()[0]["status"], "running");
            site.command(&["resume", "last"]).assert_fails(1, &["still in progress"]);
            process.signal("INT");
        }
        process
    };

    let partial = interrupted("verify").json();
    assert_eq!(partial["status"], "partial");
    assert_eq!(partial["warnings"][0], "the run was stopped on request");
    assert_eq!(partial["answer"]["citations"][0], "E1");
    assert_eq!(site.command(&["replay", "last"]).json(), partial);
    assert_eq!(site.command(&["resume", "last"]).json()["graph"], unbroken["graph"]);

    assert_eq!(interrupted("verify answer").wait().0, Some(130));
    assert_eq!(site.command(&["resume", "last"]).json()["graph"], unbroken["graph"]);
}

#[cfg(unix)]
#[test]
fn a_run_that_fills_the_disk_says_so_and_resumes_once_there_is_room() {
    let (site, server) = site_and_server();
    let unbroken = site.ask(&server, &["-k", "16"]).json();
    site.command(&["delete", "last"]).text();

    // A limit on file size fails writes as a full disk does, once its signal is ignored.
    let ask = site.ask(&server, &["-k", "16", "--profile", "small", "--quiet"]);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 600; exec \"$0\" \"$@\""]);
    limited.arg(ask.get_program()).args(ask.get_args());
    limited.current_dir(site.path("")).env("CORROBORA_HOME", site.path("home"));
    limited.assert_fails(1, &["cannot use the journal", "corrobora resume"]);
    assert_eq!(site.command(&["resume", "last"]).json()["graph"], unbroken["graph"]);
}

#[test]
fn a_spent_budget_is_stored_with_the_run_until_a_flag_raises_it() {
    let (site, server) = site_and_server();
    assert!(site.ask(&server, &["--max-tool-calls", "2"]).text().starts_with("This answer is partial"));
    assert_eq!(site.command(&["resume", "last"]).json()["usage"]["tool_calls"], 2);
    assert_eq!(site.command(&["resume", "last", "--max-tool-calls", "99"]).json()["status"], "complete");
}

#[test]
fn a_config_file_corrects_a_role_that_was_stored_wrongly() {
    let (site, server) = site_and_server();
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
    let (site, server) = site_and_server();
    let processes = [(); 4].map(|()| Process::start(&mut site.ask(&server, &["-k", "8", "--quiet"])));
    for mut process in processes {
        let (code, stderr) = process.wait();
        assert_eq!(code, Some(0), "{stderr}");
    }
    assert_eq!(site.command(&["runs"]).text().matches(" complete ").count(), 4);
}
