//! Which workers are accepted, how clients log in to NATS, and the errors when no worker or server is available.

use std::io::Write;
use std::process::Command;

use super::*;
use crate::api::{Api, serve};

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn with_no_worker_or_no_server_the_user_is_told_and_the_run_is_kept() {
    let (site, server) = site_and_server();
    let mut nats = Nats::start(&site, "");
    let mut ask = site.ask(&server, &["-q", "--nats-wait", "2s"]).with(&nats.flags());
    ask.assert_fails(1, &["no worker is connected", "corrobora resume"]);

    let mut resuming = Process::start(&mut site.command(&["resume", "last", "--nats-wait", "5s"]));
    resuming.wait_for("no worker is connected");
    nats.kill();
    let (code, stderr) = resuming.wait();
    assert!(code == Some(1) && stderr.lines().last().unwrap().contains("does not answer"), "{stderr}");
    for command in [&mut site.command(&["resume", "last"]), &mut nats.worker(&server, &[])] {
        command.assert_fails(1, &["cannot connect to the NATS server"]);
    }
    site.ask(&server, &["--nats", "http://127.0.0.1"]).assert_fails(2, &["nats://HOST"]);
    site.command(&["worker", "--corpus", CORPUS]).assert_fails(2, &["--nats URL"]);

    nats.restart();
    let _worker = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!(site.command(&["resume", "last"]).json()["status"], "complete");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_with_another_corpus_model_or_protocol_is_refused_with_the_reason() {
    let (site, server) = site_and_server();
    let nats = Nats::start(&site, "");
    site.write("other.jsonl", &site.read(CORPUS).replacen("northern", "southern", 1));
    let mismatched = [("other.jsonl", "scripted"), (CORPUS, "larger")].map(|(corpus, model)| {
        let mut command =
            site.command(&["worker", "--corpus", corpus, "--model", model, "--base-url", &server.url]);
        Process::ready(command.args(nats.flags()).env("CORROBORA_API_KEY", "stranger"))
    });
    let (mut newer, traffic) = nats.subscribe("corrobora.roll");

    let coordinator = nats.start_coordinator(&server, &[]);
    wait_until(|| traffic.text().contains("profile"));
    let hello = json!({"name": "newer", "profile": {"protocol version": "99"}}).to_string();
    let inbox =
        traffic.text().split("MSG corrobora.roll 1 ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    write!(newer, "PUB {inbox} {}\r\n{hello}\r\n", hello.len()).unwrap();
    coordinator.wait_for("worker newer is refused: its protocol version is 99");
    for (worker, reason) in mismatched.iter().zip(["its corpus is 300 passages", "model is `larger`"]) {
        worker.wait_for(reason);
        coordinator.wait_for(reason);
    }
    let _worker = Process::ready(&mut nats.worker(&server, &[]));
    assert_eq!((&coordinator.json()["status"], server.calls_with_key("stranger")), (&json!("complete"), 0));
}

#[test]
#[ignore = "needs nats-server and openssl; .ci/run runs it"]
fn a_server_may_ask_for_tls_a_certificate_and_a_password_which_is_never_stored() {
    let (site, server) = site_and_server();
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
    nats.worker(&server, &tls[2..]).assert_fails(1, &["--nats-ca"]);
    nats.worker(&server, &tls).assert_fails(1, &["CORROBORA_NATS_PASSWORD"]);

    let login = [("CORROBORA_NATS_USER", "ada"), ("CORROBORA_NATS_PASSWORD", "open/sesame")];
    let _worker = Process::ready(nats.worker(&server, &tls).envs(login));
    let url = format!("tls://ada:open%2Fsesame@{}", nats.address);
    assert_eq!(site.ask(&server, &tls).args(["--nats", &url]).json()["status"], "complete");
    let partial = site.ask(&server, &tls).args(["--nats", &url, "--max-tool-calls", "1"]).json();
    assert_eq!(partial["status"], "partial");
    site.command(&["resume", "last"]).assert_fails(1, &["CORROBORA_NATS_PASSWORD"]);
    let resumed = site.command(&["resume", "last", "--max-tool-calls", "99"]).envs(login).json();
    assert_eq!(resumed["status"], "complete");
    for entry in std::fs::read_dir(site.path("home")).unwrap() {
        let stored = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains("sesame"));
    }
}

#[tokio::test]
#[ignore = "needs nats-server; .ci/run runs it"]
async fn a_servers_queued_runs_use_the_login_that_the_journal_lacks() {
    let (site, server) = site_and_server();
    let nats = Nats::start(&site, "authorization { token: sesame }");
    let variables = [("CORROBORA_NATS_TOKEN", "sesame"), ("CORROBORA_API_KEY", "worker")];
    let _worker = Process::ready(nats.worker(&server, &[]).envs(variables));
    let url = format!("nats://sesame@{}", nats.address);
    let api = Api::start(serve(&site, &server, &[]).env("CORROBORA_NATS", url));
    let ended = api.wait_for_end(&api.ask(7).await).await;
    assert!(ended["status"] == "complete" && server.calls_with_key("worker") > 0, "{ended}");
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_worker_that_may_not_take_tickets_is_not_waited_for() {
    let (site, server) = site_and_server();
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
    worker.wait_for("a request for a task got no answer");
    let mut ask = site.ask(&server, &["-q", "--nats-wait", "5s"]).with(&nats.flags());
    ask.assert_fails(1, &["a request for a task got no answer"]);
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_server_that_leaves_requests_unanswered_is_not_waited_for() {
    let (site, server) = site_and_server();
    // The server drops a message that the user may not publish, and sends no reply.
    let nats = Nats::start(
        &site,
        "no_auth_user: bound
         authorization { users: [{ user: bound, password: b, permissions: { publish: { deny: '$JS.API.>' } } }] }",
    );
    let worker = Process::start(&mut nats.worker(&server, &[]));
    worker.wait_for("this account the right to use it");
}
