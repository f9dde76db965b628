//! Rollouts on workers.

use std::process::Command;

use super::*;
use crate::training::{assert_reward_rose, short_world_recipe};

/// On one thread each, since they share the machine.
fn workers(site: &Site, nats: &Nats) -> Vec<Process> {
    let start = |()| {
        let mut command = site.command(&["worker", "--recipe", "recipe.toml", "--slots", "4", "--json"]);
        Process::start(command.args(nats.flags()).env("RAYON_NUM_THREADS", "1"))
    };
    let workers = Vec::from([(); 2].map(start));
    workers.iter().for_each(|worker| worker.wait_to_say(" is ready"));
    workers
}

fn train(site: &Site, out: &str) -> Command {
    site.command(&["train", "recipe.toml", "--out", out, "--json"])
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_training_waits_for_workers_outlives_one_and_then_all_and_ends_as_in_one_process() {
    let site = Site::new();
    site.write("recipe.toml", include_str!("../../../training/recipes/smoke-rler.toml"));
    train(&site, "alone").text();
    let nats = Nats::start(&site, "");
    let training = Process::start(train(&site, "spread").args(nats.flags()).args(["--nats-wait", "1s"]));
    training.wait_to_say("Paused");

    let mut first = workers(&site, &nats);
    first[1].wait_to_say("Finished");
    first.pop();
    wait_until(|| site.rows("spread/metrics.jsonl").len() >= 3);
    let pauses = || training.said.text().matches("Paused").count();
    let earlier = pauses();
    drop(first);
    wait_until(|| pauses() > earlier);

    let _second = workers(&site, &nats);
    training.json();
    assert_eq!(site.training_result("spread"), site.training_result("alone"));
    assert!(!std::fs::read_to_string(site.path("spread/corrobora.toml")).unwrap().contains("nats"));
}

#[test]
#[ignore = "needs nats-server, and takes minutes; .ci/run runs it"]
fn two_rollout_workers_raise_the_reward_as_one_process_does() {
    let site = Site::new();
    site.write("recipe.toml", &short_world_recipe());
    train(&site, "out").args(["--steps", "0"]).text();
    Command::new("cp").args(["-R", "out", "alone"]).current_dir(site.path("")).text();
    train(&site, "alone").args(["--steps", "3"]).text();

    let nats = Nats::start(&site, "");
    let workers = workers(&site, &nats);
    train(&site, "out").args(["--steps", "30"]).args(nats.flags()).text();
    assert_reward_rose(&site);
    let first_steps = |out| {
        Vec::from_iter(
            site.training_result(out).0[700..703]
                .iter()
                .map(|row| [&row["reward"], &row["loss"], &row["grad_norm"]].map(Value::clone)),
        )
    };
    assert_eq!(first_steps("out"), first_steps("alone"));
    let groups = workers.into_iter().map(|worker| {
        worker.signal("TERM");
        worker.json()["tasks"].as_u64().unwrap()
    });
    assert!(groups.min() > Some(30));
}
