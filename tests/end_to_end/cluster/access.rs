//! Who may work and who may connect, and what the user is told when nobody does.

use std::io::Write;
use std::process::Command;

use super::*;
use crate::api::{Api, serve};

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn with_no_worker_or_no_server_the_user_is_told_and_the_run_is_kept() {
    let (site, server) = (Site::new(), Server::prompt());
    let mut nats = Nats::start(&site, "");
    let said = site.ask(&server, &["-q", "--nats-wait", "2s"]).args(nats.flags()).error(1);
    assert!(said.contains("no worker is connected") && said.contains("corrobora resume"), "{said}");

    let mut resuming = Process::start(&mut site.command(&["resume", "last", "--nats-wait", "5s"]));
    resuming.wait_to_say("no worker is connected");
    nats.kill();
    let (code, said) = resuming.end();
    assert!(code == Some(1) && said.lines().last().unwrap().contains("does not answer"), "{said}");
    for command in [&mut site.command(&["resume", "last"]), &mut nats.worker(&server, &[])] {
        assert!(command.error(1).contains("cannot connect to the NATS server"));
    }
    assert!(site.ask(&server, &["--nats", "http://127.0.0.1"]).error(2).contains("nats://HOST"));
    assert!(site.command(&["worker", "--corpus", CORPUS]).error(2).contains("--nats URL"));

    nats.revive();
    let _worker = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!(site.command(&["resume", "last"]).json()["status"], "complete");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_with_another_corpus_model_or_protocol_is_refused_with_the_reason() {
    let (site, server) = (Site::new(), Server::prompt());
    let nats = Nats::start(&site, "");
    site.write(
        "other.jsonl",
        &std::fs::read_to_string(site.path(CORPUS)).unwrap().replacen("northern", "southern", 1),
    );
    let strangers = [("other.jsonl", "scripted"), (CORPUS, "larger")].map(|(corpus, model)| {
        let mut command =
            site.command(&["worker", "--corpus", corpus, "--model", model, "--base-url", &server.url]);
        Process::ready(command.args(nats.flags()).env("CORROBORA_API_KEY", "stranger"))
    });
    let (mut newer, heard) = nats.subscribe("corrobora.roll");

    let asking = Process::start(site.ask(&server, &["--json", "--nats-wait", "2m"]).args(nats.flags()));
    wait_until(|| heard.text().contains("profile"));
    let greeting = json!({"name": "newer", "profile": {"protocol version": "99"}}).to_string();
    let inbox =
        heard.text().split("MSG corrobora.roll 1 ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    write!(newer, "PUB {inbox} {}\r\n{greeting}\r\n", greeting.len()).unwrap();
    asking.wait_to_say("worker newer is refused: its protocol version is 99");
    for (stranger, reason) in strangers.iter().zip(["its corpus is 300 passages", "model is `larger`"]) {
        stranger.wait_to_say(reason);
        asking.wait_to_say(reason);
    }
    let _worker = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!((&asking.json()["status"], server.calls_with_key("stranger")), (&json!("complete"), 0));
}

#[test]
#[ignore = "needs nats-server and openssl; .ci/run runs it"]
fn a_server_may_ask_for_tls_a_certificate_and_a_password_which_is_never_stored() {
    let (site, server) = (Site::new(), Server::prompt());
    for name in ["server", "client"] {
        let arguments = format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        Command::new("openssl").args(arguments.split(' ')).current_dir(site.path("")).text();
    }
    let nats = Nats::start(
        &site,
        "tls { cert_file: server.pem, key_file: server.key, ca_file: client.pem, verify: true }
         authorization { user: ada, password: 'open/sesame' }",
    );
    let tls = ["--nats-ca", "server.pem", "--nats-certificate", "client.pem", "--nats-key", "client.key"];
    let said = nats.worker(&server, &tls[2..]).error(1);
    assert!(said.contains("--nats-ca"), "{said}");
    let said = nats.worker(&server, &tls).error(1);
    assert!(said.contains("CORROBORA_NATS_PASSWORD"), "{said}");

    let login = [("CORROBORA_NATS_USER", "ada"), ("CORROBORA_NATS_PASSWORD", "open/sesame")];
    let _worker = Process::ready(nats.worker(&server, &tls).envs(login));
    let url = format!("tls://ada:open%2Fsesame@{}", nats.address);
    assert_eq!(site.ask(&server, &tls).args(["--nats", &url]).json()["status"], "complete");
    assert_eq!(
        site.ask(&server, &tls).args(["--nats", &url, "--max-tool-calls", "1"]).json()["status"],
        "partial"
    );
    assert!(site.command(&["resume", "last"]).error(1).contains("CORROBORA_NATS_PASSWORD"));
    assert_eq!(
        site.command(&["resume", "last", "--max-tool-calls", "99"]).envs(login).json()["status"],
        "complete"
    );
    for entry in std::fs::read_dir(site.path("home")).unwrap() {
        let stored = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains("sesame"));
    }
}

#[tokio::test]
#[ignore = "needs nats-server; .ci/run runs it"]
async fn a_servers_queued_runs_use_the_login_that_the_journal_lacks() {
    let (site, server) = (Site::new(), Server::prompt());
    let nats = Nats::start(&site, "authorization { token: sesame }");
    let _worker = Process::ready(
        nats.worker(&server, &[]).env("CORROBORA_NATS_TOKEN", "sesame").env("CORROBORA_API_KEY", "worker"),
    );
    let api = Api::start(
        serve(&site, &server, &[]).env("CORROBORA_NATS", format!("nats://sesame@{}", nats.address)),
    );
    let ended = api.ended(&api.ask(7).await).await;
    assert!(ended["status"] == "complete" && server.calls_with_key("worker") > 0, "{ended}");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_that_may_not_take_tickets_is_not_waited_for() {
    let (site, server) = (Site::new(), Server::prompt());
    let nats = Nats::start(
        &site,
        "no_auth_user: free
         authorization { users: [
             { user: free, password: a },
             { user: bound, password: b, permissions: { publish: { deny: '$JS.API.CONSUMER.MSG.NEXT.>' } } }
         ] }",
    );
    let login = [("CORROBORA_NATS_USER", "bound"), ("CORROBORA_NATS_PASSWORD", "b")];
    let worker = Process::ready(nats.worker(&server, &[]).envs(login));
    worker.wait_to_say("a request for a task got no answer");
    let said = site.ask(&server, &["-q", "--nats-wait", "5s"]).args(nats.flags()).error(1);
    assert!(said.contains("a request for a task got no answer"), "{said}");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_server_that_leaves_requests_unanswered_is_not_waited_for() {
    let (site, server) = (Site::new(), Server::prompt());
    // What a login may not publish is dropped without a reply.
    let nats = Nats::start(
        &site,
        "no_auth_user: bound
         authorization { users: [{ user: bound, password: b, permissions: { publish: { deny: '$JS.API.>' } } }] }",
    );
    let worker = Process::start(&mut nats.worker(&server, &[]));
    worker.wait_to_say("this account the right to use it");
}
