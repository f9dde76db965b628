//! Training, on a world and a policy small enough to take seconds.

use std::collections::BTreeSet;

use corrobora::{Attempt, Corrobora, Event, Reward, Training, async_trait};
use serde_json::{Value, json};

use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site};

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

/// Gives a model that knows the world's formats, in `start/model`.
fn warm_start(site: &Site) {
    site.write("start.toml", &[WORLD, WARM_START].concat());
    site.command(&["train", "start.toml", "--out", "start"]).json();
}

/// It tells answers apart even when all are wrong, and fails on some.
struct Arbitrary;

#[async_trait]
impl Reward for Arbitrary {
    async fn score(&self, attempt: &Attempt) -> Result<f64, Box<dyn std::error::Error + Send + Sync>> {
        // With the graph in it, equal answers seldom fail together, which would pause the training.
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
    let training = |out| Training::new(site.path("recipe.toml"), site.path(out)).reward(Arbitrary);
    let unbroken = corrobora.train(training("unbroken")).await.unwrap();

    let mut stopped = corrobora.train(training("broken"));
    while !matches!(stopped.next_event().await.unwrap(), Event::Trained { step: 30, .. }) {}
    stopped.stop();
    assert!(!stopped.await.unwrap().is_finished);
    assert_eq!(corrobora.train(training("broken").steps(2)).await.unwrap().steps, 122);
    // As a killed process leaves it: rows from after the checkpoint, and the last one torn.
    let written = std::fs::read_to_string(site.path("broken/metrics.jsonl")).unwrap();
    site.write("broken/metrics.jsonl", &(written + "{\"step\": 123, \"loss\": 9}\n{\"ste"));
    let resumed = corrobora.train(training("broken")).await.unwrap();

    assert_eq!((resumed.steps, resumed.eval_score), (unbroken.steps, unbroken.eval_score));
    let weights =
        |trained: &corrobora::Trained| std::fs::read(trained.weights.join("model.safetensors")).unwrap();
    assert!(weights(&resumed) == weights(&unbroken));
    let [unbroken, broken] = ["unbroken", "broken"].map(|out| site.rows(&format!("{out}/metrics.jsonl")));
    let course = |rows: &[Value]| {
        json!(
            rows.iter().map(|row| ["step", "loss", "reward", "kl"].map(|key| &row[key])).collect::<Vec<_>>()
        )
    };
    assert_eq!(course(&broken), course(&unbroken));

    assert!(std::fs::read_to_string(site.path("broken/curves.svg")).unwrap().contains("grpo: reward"));
    let scored = unbroken.iter().filter(|row| row["eval_score"].is_number());
    assert_eq!(
        json!(scored.map(|row| [&row["stage"], &row["step"]]).collect::<Vec<_>>()),
        json!([["warm-start", 120], ["grpo", 124]])
    );
    for key in ["grad_norm", "kl", "clipped", "mismatch", "ungraded", "follow_ups"] {
        assert!(unbroken[120..].iter().any(|row| row[key].as_f64() > Some(0.0)), "{key}");
    }
}

#[test]
fn a_judge_grades_an_adapter_that_ask_then_runs_and_one_that_refuses_all_trains_nothing() {
    let (site, judge, broken) =
        (Site::new(), Server::prompt(), Server::start(|_, _| Reaction::Refuse(400, "no")));
    warm_start(&site);
    let train = |judge: &Server, out| {
        let tables = format!("[lora]\nrank = 2\nalpha = 4\n[judge]\nmodel = 'm'\nbase_url = '{}'", judge.url);
        site.write("recipe.toml", &[WORLD, &tables, GRPO, "reward = 'judge'\nahead = 0"].concat());
        site.command(&["train", "recipe.toml", "--out", out, "--model", "start/model", "--quiet"])
    };
    let trained = train(&judge, "out").json();
    assert!(judge.calls().iter().any(|call| call.body["response_format"]["json_schema"]["name"] == "judge"));
    let metrics = site.rows("out/metrics.jsonl");
    assert!(metrics.iter().any(|row| row["grad_norm"].as_f64() > Some(0.0)));
    assert!(metrics.iter().all(|row| row["mismatch"].as_f64() < Some(1e-4) && row["ungraded"] == 0.0));

    // The adapter brings its model and its prompts, without which this policy would be lost.
    let question = site.rows("out/world/eval.jsonl")[0]["question"].as_str().unwrap().to_owned();
    let corpus = ["--corpus", "out/world/corpus.jsonl", "-k", "1"];
    site.command(&["ask", &question, "--adapter", "out/adapter"]).args(corpus).json();
    assert!(site.command(&["traces", "last"]).text().contains(r#"{"role":"system","content":"read"}"#));
    site.command(&["ask", &question, "--config", trained["config"].as_str().unwrap()]).json();
    site.write("start/mine.toml", "model = './model'");
    site.command(&["ask", &question, "--config", "start/mine.toml"]).args(corpus).json();

    assert!(train(&broken, "refused").error(1).contains("no rollout of step 1 got a reward"));
}

#[test]
fn lessons_come_from_a_model_a_journal_or_a_file_and_only_from_right_runs() {
    let (site, server) = (Site::new(), Server::prompt());
    warm_start(&site);
    let row = |topic, answer| {
        json!({"question": format!("What of topic{topic}?"), "answer": answer}).to_string() + "\n"
    };
    site.write("train.jsonl", &[row(1, "wall"), row(2, "gate"), row(3, "wall")].concat());
    site.write("eval.jsonl", &row(3, "wall"));
    let lessons = |out: &str, source: &str| {
        let teacher = format!("[teacher]\nmodel = 'm'\nbase_url = '{}'", server.url);
        let stage = format!("[[stage]]\nname = 'sft'\nsteps = 1\nlearning_rate = 1e-4\nsft = {{ {source} }}");
        site.write("recipe.toml", &format!("{WORLD}\n{teacher}\n{stage}"));
        let flags = [
            "--data",
            "train.jsonl",
            "--eval-data",
            "eval.jsonl",
            "--corpus",
            CORPUS,
            "--model",
            "start/model",
        ];
        site.command(&["train", "recipe.toml", "--out", out]).args(flags).json();
        site.rows(&format!("{out}/lessons/sft.jsonl"))
    };
    let topics_taught = |lessons: &[Value]| {
        let observations = lessons.iter().filter(|lesson| lesson["task"] == "observe");
        let asks_of = |lesson: &Value, topic: &i32| {
            lesson["messages"].to_string().contains(&format!("What of topic{topic}?"))
        };
        observations
            .flat_map(|lesson| (1..=3).filter(move |topic| asks_of(lesson, topic)))
            .collect::<BTreeSet<_>>()
    };
    let of_model = lessons("of-model", "teacher = 'model'");
    assert_eq!(topics_taught(&of_model), [1].into());

    for topic in 1..=3 {
        let question = format!("What of topic{topic}?");
        site.command(&["ask", &question, "--corpus", CORPUS, "--model", "m", "--base-url", &server.url])
            .json();
    }
    assert_eq!(topics_taught(&lessons("of-journal", "journal = 'home', min_f1 = 0.0")), [1, 2].into());

    site.write("traces.jsonl", &site.command(&["traces"]).text());
    let of_file = lessons("of-file", "file = 'traces.jsonl', roles = ['searcher']");
    assert!(!of_file.is_empty() && of_file.iter().all(|lesson| lesson["task"] == "act"));
    assert!(!json!(of_file).to_string().contains("What of topic3?"));
}

#[test]
fn the_gold_teacher_takes_the_second_hop_through_the_real_actors() {
    let site = Site::new();
    let recipe =
        [WORLD, WARM_START].concat().replace("teacher = 'formats', min_f1 = 0.0", "teacher = 'gold'");
    site.write("recipe.toml", &recipe);
    site.command(&["train", "recipe.toml", "--out", "out", "--steps", "1"]).json();
    let lessons = site.rows("out/lessons/warm-start.jsonl");
    let count = |task: &str, text: &str| {
        lessons.iter().filter(|it| it["task"] == task && it["messages"].to_string().contains(text)).count()
    };
    let two_hop = count("answer", " of the ");
    assert!(
        two_hop >= 5 && count("verify", "missing") >= two_hop && count("answer", "unknown") == 0,
        "{two_hop}"
    );

    let names = |file: &str| {
        let name = |row: &Value| {
            row["question"].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('?').to_owned()
        };
        site.rows(file).iter().map(name).collect::<Vec<_>>()
    };
    assert!(names("out/world/eval.jsonl").iter().all(|name| !json!(lessons).to_string().contains(name)));
}

#[test]
fn the_baselines_steps_and_wide_plans_can_be_taught_too() {
    for teacher in ["gold", "formats"] {
        let (site, turns) = (Site::new(), "methods = ['argus', 'searcher', 'aggregate'], k = [1, 3, 9]");
        let sft = format!("'{teacher}', {turns}");
        site.write("recipe.toml", &[WORLD, WARM_START].concat().replace("'formats'", &sft));
        site.command(&["train", "recipe.toml", "--out", "out", "--steps", "1"]).json();
        let lessons = site.rows("out/lessons/warm-start.jsonl");
        let of_task = |task: &'static str| lessons.iter().filter(move |it| it["task"] == task);
        let planned = |lesson: &Value| {
            let reply = lesson["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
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
    let (site, good) = (Site::new(), [WORLD, WARM_START, GRPO].concat());
    let refusal = |recipe: &str, flags: &[&str]| {
        site.write("recipe.toml", recipe);
        site.command(&["train", "recipe.toml", "--out", "out", "--quiet"]).args(flags).error(2)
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
        let said = refusal(&good.replace(old, new), &[]);
        assert!(said.contains(named), "{said}");
    }
    site.write("rows.jsonl", "{\"question\": \"Who?\", \"answer\": \"Ann\"}\n{\"question\": \"When?\"}");
    let said = refusal(GRPO, &["--data", "rows.jsonl", "--corpus", CORPUS]);
    assert!(said.contains("rows.jsonl: line 2: it has no `answers`"), "{said}");
    assert!(refusal(GRPO, &["--data", "rows.jsonl"]).contains("no source"));
    let servers = [Server::prompt(), Server::prompt()];
    let helpers = format!(
        "teacher = {{ model = 'a', base_url = '{}' }}\njudge = {{ model = 'b', base_url = '{}' }}",
        servers[0].url, servers[1].url
    );
    site.write("recipe.toml", &(helpers + &good));
    let mut keyed = site.command(&["train", "recipe.toml", "--out", "out"]);
    assert!(keyed.env("CORROBORA_API_KEY", "secret").error(2).contains("would go to several servers"));
    assert!(!site.path("out/metrics.jsonl").exists());

    site.write("mine/model/notes.txt", "Keep this.");
    site.write("recipe.toml", &good.replace("steps = 120", "steps = 1"));
    assert!(
        site.command(&["train", "recipe.toml", "--out", "mine"])
            .error(2)
            .contains("its `model` would be replaced")
    );
    site.command(&["train", "recipe.toml", "--out", "out", "--steps", "0"]).json();
    assert!(
        refusal(&good.replace("min_f1 = 0.0", "min_f1 = 0.0, batch = 2"), &[])
            .contains("`stage 1.sft.batch` has changed")
    );
    assert!(refusal(&good, &["-k", "2"]).contains("`research.k` has changed from 1"));
}

pub fn short_world_recipe() -> String {
    let recipe = include_str!("../../training/recipes/world-navigator.toml");
    let cuts = [
        ("steps = 1600", "steps = 700"),
        ("= 3000", "= 1200"),
        ("eval_questions = 200", "eval_questions = 10"),
    ];
    assert!(cuts.iter().all(|(whole, _)| recipe.contains(whole)));
    cuts.iter().fold(recipe.to_owned(), |recipe, (whole, cut)| recipe.replace(whole, cut))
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
