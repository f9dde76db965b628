//! A training survives kills, damaged checkpoints, stops, changes to its recipe and outages of its services.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::process::Process;
use crate::server::{Reaction, Server};
use crate::site::{Finish, Site, array, assert_contains, column, wait_until};

const SMOKE: &str = include_str!("../../training/recipes/smoke-rler.toml");
const KILLS: usize = 20;

fn names_in(site: &Site, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(site.path(folder)).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn killed_at_any_moment_or_with_a_damaged_checkpoint_it_ends_as_an_unbroken_one() {
    let site = Site::new();
    site.write("recipe.toml", SMOKE);
    site.train("unbroken", &[]).json();
    let unbroken = site.training_result("unbroken");
    assert!(unbroken.0.len() == 12 && unbroken.0.iter().all(|row| row["grad_norm"].as_f64() > Some(0.0)));
    assert!(unbroken.0[1..].iter().all(|row| row["lag"] == 1 && row["mismatch"].as_f64() > Some(1e-4)));

    let mut random = fastrand::Rng::with_seed(1);
    let mut kills = 0;
    let is_half_written = |name: &String| name.ends_with(".corrobora-partial");
    while kills < KILLS {
        let mut process = site.train("out", &["-q"]).spawn().unwrap();
        let steps = site.rows("out/metrics.jsonl").len();
        let stale = names_in(&site, "out/checkpoints").iter().any(is_half_written);
        // Kills take turns: at any time after the start, while a checkpoint is written, and soon after a step.
        wait_until(|| {
            let is_time = match kills % 3 {
                0 => true,
                1 if !stale => names_in(&site, "out/checkpoints").iter().any(is_half_written),
                _ => site.rows("out/metrics.jsonl").len() > steps,
            };
            is_time || process.try_wait().unwrap().is_some()
        });
        std::thread::sleep(Duration::from_micros(random.u64(..=[900_000, 0, 30_000][kills % 3])));
        process.kill().unwrap();
        match process.wait().unwrap().code() {
            None => kills += 1,
            code => {
                assert_eq!((code, &site.training_result("out")), (Some(0), &unbroken));
                std::fs::remove_dir_all(site.path("out")).unwrap();
            }
        }
    }
    site.train("out", &[]).json();
    assert_eq!(site.training_result("out"), unbroken);

    let checkpoint = |step: usize| format!("out/checkpoints/step-{step:08}.safetensors");
    let mut bytes = std::fs::read(site.path(&checkpoint(12))).unwrap();
    site.write_bytes(&checkpoint(11), &bytes[..1000]);
    bytes[100_000] ^= 1;
    site.write_bytes(&checkpoint(12), &bytes);
    let progress = site.train("out", &[]).progress();
    assert_contains(&progress, &["step-00000012.safetensors is damaged; going on from that of step 10"]);
    assert_eq!(site.training_result("out"), unbroken);

    for name in names_in(&site, "out/checkpoints") {
        site.write(&format!("out/checkpoints/{name}"), "");
    }
    site.train("out", &[]).assert_fails(2, &["every checkpoint"]);
    assert_eq!(site.training_result("out"), unbroken);
}

#[test]
fn it_keeps_the_newest_and_the_best_and_takes_only_safe_changes() {
    let site = Site::new();
    let recipe = SMOKE.replace("every = 1", "every = 1\ncheckpoints = 2\nruns = 3");
    site.write("recipe.toml", &recipe);
    let best = site.train("out", &["--steps", "7"]).json()["best"].clone();
    let scores: Vec<_> =
        site.rows("out/metrics.jsonl").iter().filter_map(|row| row["eval_score"].as_f64()).collect();
    assert_eq!((scores, &best["step"]), (vec![0.0; 2], &4.into()));
    let kept = [4, 6, 7].map(|step| format!("step-{step:08}.safetensors"));
    assert_eq!(names_in(&site, "out/checkpoints"), kept);
    let runs = site.command(&["runs"]).env("CORROBORA_HOME", site.path("out")).json();
    assert_eq!(array(&runs).len(), 3);
    site.command(&["ask", "Who is Dirbom?", "--config", best["config"].as_str().unwrap()]).json();

    site.write("recipe.toml", &recipe.replace("questions = 2", "questions = 3"));
    site.train("out", &[]).assert_fails(2, &["`stage 1.grpo.questions` has changed from 2"]);
    let changed = recipe.replace("0.003", "0.5").replace("every = 4", "limit = 1") + "ahead = 3";
    site.write("recipe.toml", &changed);
    let stderr = site.train("out", &["--steps", "8"]).progress();
    assert_contains(&stderr, &["`stage 1.learning_rate` has changed from 0.003 to 0.5, from step 8 on"]);
    assert_eq!(site.rows("out/metrics.jsonl")[7]["learning_rate"], 0.5);
    assert!(names_in(&site, "out").iter().any(|name| name.starts_with("best-4-")), "{stderr}");
}

#[test]
fn steps_that_are_not_finite_are_skipped_until_three_in_a_row_end_it() {
    let site = Site::new();
    site.write("recipe.toml", SMOKE);
    site.train("start", &["--steps", "0"]).json();
    let mut weights = std::fs::read(site.path("start/model/model.safetensors")).unwrap();
    weights.last_chunk_mut::<4>().unwrap().copy_from_slice(&f32::NAN.to_le_bytes());
    site.write_bytes("start/model/model.safetensors", &weights);
    let stage = "[[stage]]\nname = 'sft'\nsteps = 9\nlearning_rate = 0.1\nsft = { teacher = 'formats', min_f1 = 0.0 }";
    site.write("recipe.toml", &format!("world = {{ train_questions = 2, eval_questions = 1 }}\n{stage}"));

    site.train("out", &["--model", "start/model", "-q"]).assert_fails(1, &["not finite 3 steps in a row"]);
    assert_eq!(column(&site.rows("out/metrics.jsonl"), "skipped"), serde_json::json!([1, 1, 1]));
    assert!(std::fs::read(site.path("out/model/model.safetensors")).unwrap() == weights);
}

fn http_get(address: &str, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_judges_outage_shows_as_a_pause_and_neither_that_nor_sigterm_changes_the_result() {
    let site = Site::new();
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let judge = Server::start(move |_, _| match switch.load(SeqCst) {
        true => Reaction::Refuse(402, "the quota is spent"),
        false => Reaction::Reply,
    });
    site.write("recipe.toml", &format!("{SMOKE}\n[judge]\nmodel = 'm'\nbase_url = '{}'", judge.url));
    site.train("unbroken", &[]).json();

    let mut daemon = Process::start(&mut site.train("out", &["--listen", "127.0.0.1:0"]));
    let link = daemon.wait_for("Serving http://");
    let get = |path| http_get(link.split_once('/').unwrap().0, path);
    let steps = || site.rows("out/metrics.jsonl").len();
    let start_outage = |after: usize| {
        wait_until(|| steps() > after);
        is_down.store(true, SeqCst);
        wait_until(|| get("/health").contains("paused"));
    };
    start_outage(0);
    let health = get("/health");
    assert_contains(&health, &[" 503 ", "the quota is spent"]);
    site.train("out", &[]).assert_fails(2, &["another training is at work"]);
    is_down.store(false, SeqCst);
    wait_until(|| get("/health").contains(r#""status":"training""#));

    start_outage(steps());
    let metrics = get("/metrics");
    for line in ["paused 1", "pauses_total ", "reward_citation ", "checkpoint_step "] {
        assert_contains(&metrics, &[&format!("\ncorrobora_training_{line}")]);
    }
    daemon.signal("TERM");
    assert_eq!(daemon.wait().0, Some(0));
    assert!(steps() < 12 && site.path("out/model/model.safetensors").exists());

    is_down.store(false, SeqCst);
    site.train("out", &[]).json();
    assert_eq!(site.training_result("out"), site.training_result("unbroken"));
}
