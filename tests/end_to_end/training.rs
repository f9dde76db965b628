//! Training, on a world and a policy small enough to take seconds.

use std::collections::BTreeSet;

use corrobora::{Attempt, Corrobora, Event, Reward, Training, async_trait};
use serde_json::{Value, json};

use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site, WithFlags, array, assert_contains, column, number, site_and_server};

const WORLD: &str = "
[research]
k = 1
tool_calls_per_searcher = 1
results_per_search = 3
[world]
train_questions = 40
eval_questions = 4
";
const WARM_START: &str = "
[world.policy]
layers = 1
width = 64
[[stage]]
name = 'warm-start'
steps = 120
learning_rate = 0.01
sft = { teacher = 'formats', min_f1 = 0.0 }
";
const GRPO: &str = "
[[stage]]
name = 'grpo'
steps = 4
learning_rate = 0.003
[stage.grpo]
questions = 2
rollouts = 4
";

/// Trains a model that knows the world's formats, in `start/model`.
fn warm_start(site: &Site) {
    site.write("start.toml", &[WORLD, WARM_START].concat());
    site.command(&["train", "start.toml", "--out", "start"]).json();
}

/// This reward differs between answers even when all are wrong, and fails on some.
struct ArbitraryReward;

#[async_trait]
impl Reward for ArbitraryReward {
    async fn score(&self, attempt: &Attempt) -> Result<f64, Box<dyn std::error::Error + Send + Sync>> {
        // The graph is included so that equal answers seldom all fail, which would pause the training.
        let text = json!([attempt.answer.text, attempt.graph]).to_string();
        match text.bytes().map(usize::from).sum::<usize>() % 10 {
            0 => Err("unreadable".into()),
            tenths => Ok(tenths as f64 / 10.0),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_training_that_is_stopped_in_each_stage_ends_as_an_unbroken_one() {
    let site = Site::new();
    site.write("recipe.toml", &[WORLD, WARM_START, GRPO, "updates = 3"].concat());
    let corrobora = Corrobora::builder().home(site.path("home")).build().await.unwrap();
    let training = |out| Training::new(site.path("recipe.toml"), site.path(out)).reward(ArbitraryReward);
    let unbroken = corrobora.train(training("unbroken")).await.unwrap();

    let mut stopped = corrobora.train(training("broken"));
    while !matches!(stopped.next_event().await.unwrap(), Event::Trained { step: 30, .. }) {}
    stopped.stop();
    assert!(!stopped.await.unwrap().is_finished);
    assert_eq!(corrobora.train(training("broken").steps(2)).await.unwrap().steps, 122);
    // Imitate a killed process, which leaves rows from after the checkpoint and a partly written last row.
    let written = site.read("broken/metrics.jsonl");
    site.write("broken/metrics.jsonl", &(written + "{\"step\": 123, \"loss\": 9}\n{\"ste"));
    let resumed = corrobora.train(training("broken")).await.unwrap();

    assert_eq!((resumed.steps, resumed.eval_score.unwrap()), (unbroken.steps, unbroken.eval_score.unwrap()));
    let weights =
        |trained: &corrobora::Trained| std::fs::read(trained.weights.join("model.safetensors")).unwrap();
    assert!(weights(&resumed) == weights(&unbroken));
    let [unbroken, broken] = ["unbroken", "broken"].map(|out| site.rows(&format!("{out}/metrics.jsonl")));
    for key in ["step", "loss"] {
        assert_eq!(column(&broken, key), column(&unbroken, key));
    }
    for key in ["reward", "kl"] {
        assert_eq!(column(&broken[120..], key), column(&unbroken[120..], key));
    }

    assert!(site.read("broken/curves.svg").contains("grpo: reward"));
    let scored = unbroken.iter().filter(|row| row["eval_score"].is_number());
    let scored = Value::from_iter(scored.map(|row| json!([row["stage"], row["step"]])));
    assert_eq!(scored, json!([["warm-start", 120], ["grpo", 124]]));
    for key in ["grad_norm", "kl", "clipped", "mismatch", "ungraded", "follow_ups"] {
        assert!(unbroken[120..].iter().any(|row| row[key].as_f64() > Some(0.0)), "{key}");
    }
}

#[test]
fn a_judge_grades_an_adapter_that_ask_then_runs_and_one_that_refuses_all_trains_nothing() {
    let (site, judge) = site_and_server();
    let broken = Server::start(|_, _| Reaction::Refuse(400, "no"));
    warm_start(&site);
    let train = |judge: &Server, out| {
        let tables = format!("[lora]\nrank = 2\nalpha = 4\n[judge]\nmodel = 'm'\nbase_url = '{}'", judge.url);
        site.write("recipe.toml", &[WORLD, &tables, GRPO, "reward = 'judge'\nahead = 0"].concat());
        site.train(out, &["--model", "start/model", "--quiet"])
    };
    let trained = train(&judge, "out").json();
    assert!(judge.calls_for_task("judge") > 0);
    let metrics = site.rows("out/metrics.jsonl");
    assert!(metrics.iter().any(|row| row["grad_norm"].as_f64() > Some(0.0)));
    assert!(metrics.iter().all(|row| number(&row["mismatch"]) < 1e-4 && row["ungraded"] == 0.0));

    // The adapter names its base model and carries its prompts, which this policy needs.
    let question = site.rows("out/world/eval.jsonl")[0]["question"].as_str().unwrap().to_owned();
    let corpus = ["--corpus", "out/world/corpus.jsonl", "-k", "1"];
    site.command(&["ask", &question, "--adapter", "out/adapter"]).args(corpus).json();
    assert!(site.command(&["traces", "last"]).text().contains(r#"{"role":"system","content":"read"}"#));
    site.command(&["ask", &question, "--config", trained["config"].as_str().unwrap()]).json();
    site.write("start/mine.toml", "model = './model'");
    site.command(&["ask", &question, "--config", "start/mine.toml"]).args(corpus).json();

    train(&broken, "refused").assert_fails(1, &["no rollout of step 1 got a reward"]);
}

#[test]
fn sft_examples_come_from_a_model_a_journal_or_a_file_and_only_from_correct_runs() {
    let (site, server) = site_and_server();
    warm_start(&site);
    let row = |topic, answer| json!({"question": format!("What of topic{topic}?"), "answer": answer});
    site.write_rows("train.jsonl", [row(1, "wall"), row(2, "gate"), row(3, "wall")]);
    site.write_rows("eval.jsonl", [row(3, "wall")]);
    let examples = |out: &str, source: &str| {
        let teacher = format!("[teacher]\nmodel = 'm'\nbase_url = '{}'", server.url);
        let stage = format!("[[stage]]\nname = 'sft'\nsteps = 1\nlearning_rate = 1e-4\nsft = {{ {source} }}");
        site.write("recipe.toml", &format!("{WORLD}\n{teacher}\n{stage}"));
        let data = ["--data", "train.jsonl", "--eval-data", "eval.jsonl"];
        site.train(out, &["--corpus", CORPUS, "--model", "start/model"]).args(data).json();
        site.rows(&format!("{out}/lessons/sft.jsonl"))
    };
    let topics_in = |examples: &[Value]| {
        let observations = Vec::from_iter(examples.iter().filter(|example| example["task"] == "observe"));
        let text =
            Value::from_iter(observations.iter().map(|example| example["messages"].clone())).to_string();
        BTreeSet::from_iter((1..=3).filter(|topic| text.contains(&format!("What of topic{topic}?"))))
    };
    let of_model = examples("of-model", "teacher = 'model'");
    assert_eq!(topics_in(&of_model), [1].into());

    for topic in 1..=3 {
        let question = format!("What of topic{topic}?");
        site.command(&["ask", &question, "--corpus", CORPUS]).with_model(&server).json();
    }
    assert_eq!(topics_in(&examples("of-journal", "journal = 'home', min_f1 = 0.0")), [1, 2].into());

    site.write("traces.jsonl", &site.command(&["traces"]).text());
    let of_file = examples("of-file", "file = 'traces.jsonl', roles = ['searcher']");
    assert!(!of_file.is_empty() && of_file.iter().all(|example| example["task"] == "act"));
    assert!(!json!(of_file).to_string().contains("What of topic3?"));
}

#[test]
fn the_gold_teacher_takes_the_second_hop_through_the_real_actors() {
    let site = Site::new();
    let recipe =
        [WORLD, WARM_START].concat().replace("teacher = 'formats', min_f1 = 0.0", "teacher = 'gold'");
    site.write("recipe.toml", &recipe);
    site.train("out", &["--steps", "1"]).json();
    let examples = site.rows("out/lessons/warm-start.jsonl");
    let count = |task: &str, text: &str| {
        examples.iter().filter(|it| it["task"] == task && it["messages"].to_string().contains(text)).count()
    };
    let two_hop = count("answer", " of the ");
    assert!(two_hop >= 5 && count("verify", "missing") >= two_hop, "{two_hop}");
    assert_eq!(count("answer", "unknown"), 0);

    let held_out = site.rows("out/world/eval.jsonl");
    assert!(!held_out.is_empty());
    for row in held_out {
        let name = row["question"].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('?');
        assert!(!json!(examples).to_string().contains(name), "{name}");
    }
}

#[test]
fn teachers_also_make_sft_examples_for_the_baselines_and_for_wide_plans() {
    for teacher in ["gold", "formats"] {
        let site = Site::new();
        let methods = "methods = ['argus', 'searcher', 'aggregate'], k = [1, 3, 9]";
        let sft = format!("'{teacher}', {methods}");
        site.write("recipe.toml", &[WORLD, WARM_START].concat().replace("'formats'", &sft));
        site.train("out", &["--steps", "1"]).json();
        let examples = site.rows("out/lessons/warm-start.jsonl");
        let of_task = |task: &'static str| examples.iter().filter(move |it| it["task"] == task);
        let planned = |example: &Value| {
            let reply = array(&example["messages"]).last().unwrap()["content"].as_str().unwrap();
            serde_json::from_str::<Value>(reply).unwrap()["questions"].as_array().unwrap().len()
        };
        let widest = if teacher == "gold" { 2 } else { 8 };
        assert!(of_task("plan").map(planned).max() >= Some(widest), "{teacher}");
        assert!(of_task("compose").count() >= 10, "{teacher}");
        assert!(of_task("answer").any(|it| it["messages"].to_string().contains("Searcher 3 (from")));
    }
}

#[test]
fn a_bad_recipe_row_or_folder_is_refused_by_name_before_anything_trains() {
    let site = Site::new();
    let good = [WORLD, WARM_START, GRPO].concat();
    let refusal = |recipe: &str, flags: &[&str]| {
        site.write("recipe.toml", recipe);
        site.train("out", &["--quiet"]).args(flags).error(2)
    };
    site.write("lessons.jsonl", "\n{\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]}");
    for (old, new, named) in [
        ("rollouts = 4", "rolouts = 4", "line 25, `rolouts`: unknown field"),
        ("steps = 4", "steps = 'many'", "line 21, `steps`: invalid type"),
        ("rollouts = 4", "rollouts = 1", "stage 2: `grpo.rollouts` is 1, and must be from 2"),
        ("rollouts = 4", "reward = 'judge'", "`grpo.reward` is `judge`"),
        ("rollouts = 4", "reward = 'rubrics'", "`grpo.reward` is `rubrics`"),
        ("rollouts = 4", "weights = { search = 1 }", "`grpo.weights` needs"),
        ("rollouts = 4", "readers = true", "`grpo.readers` needs"),
        (
            "[[stage]]\nname = 'grpo'",
            "[keep]\ncheckpoints = 1\n[[stage]]\nname = 'grpo'",
            "`keep.checkpoints`",
        ),
        ("0.003", "nan", "stage 2: `learning_rate`"),
        ("name = 'grpo'", "name = '../grpo'", "stage 2: `name`"),
        ("width = 64", "width = 100", "`world.policy.width`"),
        ("k = 1", "kk = 1", "`research.kk`"),
        ("min_f1 = 0.0", "mix = { anser = 2 }", "`sft.mix.anser`"),
        ("teacher = 'formats'", "file = 'lessons.jsonl'", "lessons.jsonl: line 2: its `messages`"),
        ("teacher = 'formats'", "journal = 'nowhere'", "`sft.journal`"),
    ] {
        assert_contains(&refusal(&good.replace(old, new), &[]), &[named]);
    }
    site.write("rows.jsonl", "{\"question\": \"Who?\", \"answer\": \"Ann\"}\n{\"question\": \"When?\"}");
    let stderr = refusal(GRPO, &["--data", "rows.jsonl", "--corpus", CORPUS]);
    assert_contains(&stderr, &["rows.jsonl: line 2: it has no `answers`"]);
    assert!(refusal(GRPO, &["--data", "rows.jsonl"]).contains("no source"));
    let servers = [Server::prompt(), Server::prompt()];
    let models = format!(
        "teacher = {{ model = 'a', base_url = '{}' }}\njudge = {{ model = 'b', base_url = '{}' }}",
        servers[0].url, servers[1].url
    );
    site.write("recipe.toml", &(models + &good));
    let mut keyed = site.train("out", &[]);
    keyed.env("CORROBORA_API_KEY", "secret").assert_fails(2, &["would go to several servers"]);
    assert!(!site.path("out/metrics.jsonl").exists());

    site.write("mine/model/notes.txt", "Keep this.");
    site.write("recipe.toml", &good.replace("steps = 120", "steps = 1"));
    site.train("mine", &[]).assert_fails(2, &["its `model` would be replaced"]);
    site.train("out", &["--steps", "0"]).json();
    let changed = good.replace("min_f1 = 0.0", "min_f1 = 0.0, batch = 2");
    assert_contains(&refusal(&changed, &[]), &["`stage 1.sft.batch` has changed"]);
    assert!(refusal(&good, &["-k", "2"]).contains("`research.k` has changed from 1"));
}

pub fn short_world_recipe() -> String {
    let mut recipe = include_str!("../../training/recipes/world-navigator.toml").to_owned();
    let cuts = [
        ("steps = 1600", "steps = 700"),
        ("= 3000", "= 1200"),
        ("eval_questions = 200", "eval_questions = 10"),
    ];
    for (full, short) in cuts {
        assert_contains(&recipe, &[full]);
        recipe = recipe.replace(full, short);
    }
    recipe
}

#[test]
#[ignore = "takes minutes; .ci/run runs the same on workers"]
fn grpo_raises_the_reward_in_the_world() {
    let site = Site::new();
    site.write("short.toml", &short_world_recipe());
    site.command(&["train", "short.toml", "--out", "out", "--steps", "30"]).json();
    assert_reward_rose(&site);
}

pub fn assert_reward_rose(site: &Site) {
    let steps = &site.rows("out/metrics.jsonl")[700..];
    let rise = |key: &str| {
        let mean = |steps: &[Value]| steps.iter().map(|row| row[key].as_f64().unwrap()).sum::<f64>() / 10.0;
        mean(&steps[20..]) - mean(&steps[..10])
    };
    println!("{} and {}", rise("reward"), rise("score_before"));
    // Easier questions would raise the shadow's score as well.
    assert!(rise("reward") > 0.05 && rise("reward") - rise("score_before") > 0.05);
}
