//! A training that is killed, damaged, stopped, changed and cut off from its services.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::server::{Reaction, Server};
use crate::site::{Finish, Site, wait_until};

const SMOKE: &str = include_str!("../../training/recipes/smoke-rler.toml");
const KILLS: usize = 20;

fn train(site: &Site, out: &str) -> Command {
    site.command(&["train", "recipe.toml", "--out", out])
}

fn names_in(site: &Site, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(site.path(folder)).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn said_by(command: &mut Command) -> String {
    let ended = command.ended();
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(ended.status.success(), "{said}");
    said
}

#[test]
fn killed_at_any_moment_or_with_a_damaged_checkpoint_it_ends_as_an_unbroken_one() {
    let site = Site::new();
    site.write("recipe.toml", SMOKE);
    train(&site, "unbroken").json();
    let unbroken = site.training_result("unbroken");
    assert!(unbroken.0.len() == 12 && unbroken.0.iter().all(|row| row["grad_norm"].as_f64() > Some(0.0)));
    assert!(unbroken.0[1..].iter().all(|row| row["lag"] == 1 && row["mismatch"].as_f64() > Some(1e-4)));

    let (mut moments, mut kills) = (fastrand::Rng::with_seed(1), 0);
    let is_half_written = |name: &String| name.ends_with(".corrobora-partial");
    while kills < KILLS {
        let (mut process, steps) =
            (train(&site, "out").arg("-q").spawn().unwrap(), site.rows("out/metrics.jsonl").len());
        let stale = names_in(&site, "out/checkpoints").iter().any(is_half_written);
        // In turn: at any time from its start, while a checkpoint is written, and soon after a step.
        wait_until(|| {
            let is_time = match kills % 3 {
                0 => true,
                1 if !stale => names_in(&site, "out/checkpoints").iter().any(is_half_written),
                _ => site.rows("out/metrics.jsonl").len() > steps,
            };
            is_time || process.try_wait().unwrap().is_some()
        });
        std::thread::sleep(Duration::from_micros(moments.u64(..=[900_000, 0, 30_000][kills % 3])));
        process.kill().unwrap();
        match process.wait().unwrap().code() {
            None => kills += 1,
            code => {
                assert_eq!((code, &site.training_result("out")), (Some(0), &unbroken));
                std::fs::remove_dir_all(site.path("out")).unwrap();
            }
        }
    }
    train(&site, "out").json();
    assert_eq!(site.training_result("out"), unbroken);

    let checkpoint = |step: usize| format!("out/checkpoints/step-{step:08}.safetensors");
    let mut bytes = std::fs::read(site.path(&checkpoint(12))).unwrap();
    site.write_bytes(&checkpoint(11), &bytes[..1000]);
    bytes[100_000] ^= 1;
    site.write_bytes(&checkpoint(12), &bytes);
    let said = said_by(&mut train(&site, "out"));
    assert!(said.contains("step-00000012.safetensors is damaged; going on from that of step 10"), "{said}");
    assert_eq!(site.training_result("out"), unbroken);

    names_in(&site, "out/checkpoints")
        .iter()
        .for_each(|name| site.write(&format!("out/checkpoints/{name}"), ""));
    assert!(train(&site, "out").error(2).contains("every checkpoint"));
    assert_eq!(site.training_result("out"), unbroken);
}

#[test]
fn it_keeps_the_newest_and_the_best_and_takes_only_safe_changes() {
    let (site, recipe) = (Site::new(), SMOKE.replace("every = 1", "every = 1\ncheckpoints = 2\nruns = 3"));
    site.write("recipe.toml", &recipe);
    let best = train(&site, "out").args(["--steps", "7"]).json()["best"].clone();
    let scores: Vec<_> =
        site.rows("out/metrics.jsonl").iter().filter_map(|row| row["eval_score"].as_f64()).collect();
    assert_eq!((scores, &best["step"]), (vec![0.0; 2], &4.into()));
    assert_eq!(
        names_in(&site, "out/checkpoints"),
        [4, 6, 7].map(|step| format!("step-{step:08}.safetensors"))
    );
    assert_eq!(
        site.command(&["runs"]).env("CORROBORA_HOME", site.path("out")).json().as_array().unwrap().len(),
        3
    );
    site.command(&["ask", "Who is Dirbom?", "--config", best["config"].as_str().unwrap()]).json();

    site.write("recipe.toml", &recipe.replace("questions = 2", "questions = 3"));
    assert!(train(&site, "out").error(2).contains("`stage 1.grpo.questions` has changed from 2"));
    site.write(
        "recipe.toml",
        &(recipe.replace("0.003", "0.5").replace("every = 4", "limit = 1") + "ahead = 3"),
    );
    let said = said_by(train(&site, "out").args(["--steps", "8"]));
    assert!(said.contains("`stage 1.learning_rate` has changed from 0.003 to 0.5, from step 8 on"), "{said}");
    assert_eq!(site.rows("out/metrics.jsonl")[7]["learning_rate"], 0.5);
    assert!(names_in(&site, "out").iter().any(|name| name.starts_with("best-4-")), "{said}");
}

#[test]
fn steps_that_are_not_finite_are_skipped_until_three_in_a_row_end_it() {
    let site = Site::new();
    site.write("recipe.toml", SMOKE);
    train(&site, "start").args(["--steps", "0"]).json();
    let mut weights = std::fs::read(site.path("start/model/model.safetensors")).unwrap();
    weights.last_chunk_mut::<4>().unwrap().copy_from_slice(&f32::NAN.to_le_bytes());
    site.write_bytes("start/model/model.safetensors", &weights);
    let stage = "[[stage]]\nname = 'sft'\nsteps = 9\nlearning_rate = 0.1\nsft = { teacher = 'formats', min_f1 = 0.0 }";
    site.write("recipe.toml", &format!("world = {{ train_questions = 2, eval_questions = 1 }}\n{stage}"));

    let said = train(&site, "out").args(["--model", "start/model", "-q"]).error(1);
    assert!(said.contains("not finite 3 steps in a row"), "{said}");
    assert_eq!(Vec::from_iter(site.rows("out/metrics.jsonl").iter().map(|row| &row["skipped"])), [1; 3]);
    assert!(std::fs::read(site.path("out/model/model.safetensors")).unwrap() == weights);
}

/// It does not outlive a test that fails.
struct Daemon(Child, String);

impl Daemon {
    fn start(site: &Site, out: &str) -> Self {
        let mut process = train(site, out).args(["--listen", "127.0.0.1:0"]).spawn().unwrap();
        let line = BufReader::new(process.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self(process, line.split('/').nth(2).unwrap().to_owned())
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut reply) = (std::net::TcpStream::connect(&self.1).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).map(|_| reply).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_judges_outage_pauses_it_in_plain_view_and_neither_that_nor_sigterm_changes_the_result() {
    let (site, is_down) = (Site::new(), Arc::new(AtomicBool::new(false)));
    let switch = is_down.clone();
    let judge = Server::start(move |_, _| match switch.load(SeqCst) {
        true => Reaction::Refuse(402, "the quota is spent"),
        false => Reaction::ReplyAfter(Duration::ZERO),
    });
    site.write("recipe.toml", &format!("{SMOKE}\n[judge]\nmodel = 'm'\nbase_url = '{}'", judge.url));
    train(&site, "unbroken").json();

    let mut daemon = Daemon::start(&site, "out");
    let steps = || site.rows("out/metrics.jsonl").len();
    let fall = |daemon: &Daemon, after: usize| {
        wait_until(|| steps() > after);
        is_down.store(true, SeqCst);
        wait_until(|| daemon.get("/health").contains("paused"));
    };
    fall(&daemon, 0);
    let health = daemon.get("/health");
    assert!(health.contains(" 503 ") && health.contains("the quota is spent"), "{health}");
    assert!(train(&site, "out").error(2).contains("another training is at work"));
    is_down.store(false, SeqCst);
    wait_until(|| daemon.get("/health").contains(r#""status":"training""#));

    fall(&daemon, steps());
    let metrics = daemon.get("/metrics");
    for line in ["paused 1", "pauses_total ", "reward_citation ", "checkpoint_step "] {
        assert!(metrics.contains(&format!("\ncorrobora_training_{line}")), "{metrics}");
    }
    assert!(Command::new("kill").arg(daemon.0.id().to_string()).status().unwrap().success());
    assert_eq!(daemon.0.wait().unwrap().code(), Some(0));
    assert!(steps() < 12 && site.path("out/model/model.safetensors").exists());

    is_down.store(false, SeqCst);
    train(&site, "out").json();
    assert_eq!(site.training_result("out"), site.training_result("unbroken"));
}
