//! Which profile and context a run takes, and what steers it.

use std::process::Command;

use serde_json::{Value, json};

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site, WithFlags, assert_contains, site_and_server};

/// Asks with no profile set.
fn ask(site: &Site, server: &Server, flags: &[&str]) -> Command {
    let mut command = site.ask(server, flags);
    command.env_remove("CORROBORA_PROFILE");
    command
}

fn profiles(outcome: &Value) -> [&str; 3] {
    ["navigator", "searcher", "reader"].map(|role| outcome["profiles"][role]["profile"].as_str().unwrap())
}

#[test]
fn the_profile_follows_each_roles_model_unless_it_is_set_and_the_run_says_which_it_took() {
    let (site, server) = site_and_server();
    assert_contains(&ask(&site, &server, &[]).text(), &["; large profile with 32768 tokens of context"]);
    assert_eq!([server.calls_for_task("weigh") > 0, server.calls_for_task("label") > 0], [true, false]);
    assert_eq!(profiles(&ask(&site, &server, &["--profile", "small"]).json()), ["small"; 3]);
    assert!(server.calls_for_task("label") > 0);

    site.configure("[reader]\nmodel = 'tiny:0.5b'\n[searcher]\ncontext_tokens = 9000");
    let outcome = ask(&site, &server, &[]).json();
    assert_eq!(profiles(&outcome), ["large", "large", "small"]);
    assert_eq!(outcome["profiles"]["searcher"]["context_tokens"], 9000);
    assert_eq!(site.command(&["replay", "last"]).json(), outcome);
}

#[test]
fn the_date_the_instructions_and_the_language_reach_the_writer() {
    let (site, server) = site_and_server();
    let today = || humantime::format_rfc3339(std::time::SystemTime::now()).to_string()[..10].to_owned();
    let before = today();
    ask(&site, &server, &["--instructions", "Write for masons.", "--language", "Welsh"]).json();
    let answer = server.calls().into_iter().find(|call| call.task() == "answer").unwrap();
    let system = answer.body["messages"][0]["content"].as_str().unwrap();
    assert_contains(system, &["Write for masons.", "Welsh"]);
    assert!(system.contains(&before) || system.contains(&today()), "{system}");

    let long = "Prefer stone. ".repeat(400);
    ask(&site, &server, &["--profile", "small", "--instructions", &long])
        .assert_fails(2, &["instructions", "--context-tokens"]);
}

#[test]
fn a_long_russian_question_fits_the_small_profiles_context() {
    let (site, server) = site_and_server();
    let question =
        format!("topic7: {}", "Какие измерения проводились вдоль северной стены старой гавани? ".repeat(10));
    let mut command =
        site.command(&["ask", &question, "--corpus", CORPUS, "--profile", "small"]).with_model(&server);
    assert_eq!(command.json()["status"], "complete");
}

#[test]
fn a_run_that_wrote_no_answer_prints_its_evidence_and_exits_with_1() {
    let output = ask(&Site::new(), &Server::replying_to("answer", json!({})), &[]).run();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stdout), &["No answer was written", "Sources"]);
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["wrote no answer", "corrobora resume"]);
}
