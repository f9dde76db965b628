//! Training whose rollouts are sampled on workers.

use std::process::Command;

use super::*;
use crate::training::{assert_reward_rose, short_world_recipe};

/// Starts two rollout workers. Each gets one thread, since they share the machine.
fn workers(site: &Site, nats: &Nats) -> Vec<Process> {
    let start = |()| {
        let mut command = site.command(&["worker", "--recipe", "recipe.toml", "--slots", "4", "--json"]);
        Process::start(command.args(nats.flags()).env("RAYON_NUM_THREADS", "1"))
    };
    let workers = Vec::from([(); 2].map(start));
    for worker in &workers {
        worker.wait_for(" is ready");
    }
    workers
}

#[test]
#[ignore = "needs nats-server; .ci/run runs it"]
fn a_training_waits_for_workers_outlives_one_and_then_all_and_ends_as_in_one_process() {
    let site = Site::new();
    site.write("recipe.toml", include_str!("../../../training/recipes/smoke-rler.toml"));
    site.train("alone", &[]).json();
    let nats = Nats::start(&site, "");
    let training = Process::start(site.train("spread", &["--json", "--nats-wait", "1s"]).args(nats.flags()));
    training.wait_for("Paused");

    let mut first = workers(&site, &nats);
    first[1].wait_for("Finished");
    first.pop();
    wait_until(|| site.rows("spread/metrics.jsonl").len() >= 3);
    let pauses = || training.stderr.text().matches("Paused").count();
    let earlier = pauses();
    drop(first);
    wait_until(|| pauses() > earlier);

    let _second = workers(&site, &nats);
    training.json();
    assert_eq!(site.training_result("spread"), site.training_result("alone"));
    assert!(!site.read("spread/corrobora.toml").contains("nats"));
}

#[test]
#[ignore = "needs nats-server, and takes minutes; .ci/run runs it"]
fn two_rollout_workers_raise_the_reward_as_one_process_does() {
    let site = Site::new();
    site.write("recipe.toml", &short_world_recipe());
    site.train("out", &["--steps", "0"]).json();
    Command::new("cp").args(["-R", "out", "alone"]).current_dir(site.path("")).text();
    site.train("alone", &["--steps", "3"]).json();

    let nats = Nats::start(&site, "");
    let workers = workers(&site, &nats);
    site.train("out", &["--steps", "30"]).args(nats.flags()).json();
    assert_reward_rose(&site);
    let first_steps = |out, key| column(&site.training_result(out).0[700..703], key);
    for key in ["reward", "loss", "grad_norm"] {
        assert_eq!(first_steps("out", key), first_steps("alone", key));
    }
    for worker in workers {
        worker.signal("TERM");
        assert!(number(&worker.json()["tasks"]) > 30.0);
    }
}
