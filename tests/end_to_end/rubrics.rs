//! Training on long answers with rubric rewards, on a policy with random weights.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use corrobora::{
    Corrobora, Document, Event, RubricFate, SearchRequest, Source, SourceError, Training, async_trait,
};
use corrobora_agents::testing::{InMemorySource, topics};
use serde_json::json;

use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site, assert_contains, column, number, site_and_server};

/// Writes the model `start/model`, questions on the topics, and a recipe whose GRPO table also has `keys`.
fn prepare(site: &Site, judge: &Server, method: &str, keys: &str) {
    site.write("smoke.toml", include_str!("../../training/recipes/smoke-rler.toml"));
    site.command(&["train", "smoke.toml", "--out", "start", "--steps", "0"]).json();
    let row = |topic, rubrics| json!({"question": format!("What of topic{topic}?"), "rubrics": rubrics});
    let rubrics = json!([{"text": "It gives a length.", "weight": 2}]);
    site.write_rows("train.jsonl", [row(1, rubrics), row(2, json!([]))]);
    site.write_rows("eval.jsonl", [row(3, json!([]))]);
    let model = site.path("start/model");
    let url = &judge.url;
    let recipe = format!(
        "research = {{ model = {model:?}, method = '{method}', k = 1, report = true, context_tokens = 2048, tool_calls_per_searcher = 2 }}
        data = {{ train = 'train.jsonl', eval = 'eval.jsonl' }}
        eval.every = 2
        judge = {{ model = 'm', base_url = '{url}' }}
        [[stage]]
        name = 'rler'
        steps = 4
        learning_rate = 0.001
        grpo = {{ questions = 2, rollouts = 4, reward = 'rubrics', {keys} }}"
    );
    site.write("recipe.toml", &recipe);
}

struct FlakySource {
    shelf: InMemorySource,
    is_closed: Arc<AtomicBool>,
}

#[async_trait]
impl Source for FlakySource {
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        if self.is_closed.load(SeqCst) {
            Err(SourceError::fatal("closed today"))
        } else {
            self.shelf.search(request).await
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rubrics_evolve_from_step_to_step_and_a_search_outage_costs_only_time() {
    let (site, judge) = site_and_server();
    let is_closed = Arc::new(AtomicBool::new(false));
    prepare(&site, &judge, "searcher", "evolving_rubrics = 2");
    let source =
        FlakySource { shelf: InMemorySource::new(topics()[..20].to_vec()), is_closed: is_closed.clone() };
    let corrobora =
        Corrobora::builder().home(site.path("home")).source("library", source).build().await.unwrap();
    let train = |out| corrobora.train(Training::new(site.path("recipe.toml"), site.path(out)));
    train("unbroken").await.unwrap();
    // Rubrics are generated once for each question that came with none, including the held-out one.
    assert_eq!(judge.calls_for_task("ground"), 2);

    let history = corrobora.rubrics(site.path("unbroken"), "TOPIC1?").await.unwrap();
    let weights = Vec::from_iter(history.iter().map(|it| (it.step, it.rubrics[0].weight)));
    assert_eq!(weights, [1, 2, 3, 4].map(|step| (step, 2.0)));
    let with_fates = |step: usize, fates: [RubricFate; 2]| {
        Vec::from_iter(history[step].rubrics.iter().filter(|it| fates.contains(&it.fate)).map(|it| &it.text))
    };
    for step in 0..3 {
        let buffer = with_fates(step, [RubricFate::Kept, RubricFate::Added]);
        assert!(buffer.len() <= 2 && buffer == with_fates(step + 1, [RubricFate::Kept, RubricFate::Dropped]));
    }
    let shown = site.command(&["rubrics", "unbroken", "topic1"]).text();
    assert_contains(&shown, &["persistent   +2.00", "added"]);

    corrobora.train(Training::new(site.path("recipe.toml"), site.path("out")).steps(2)).await.unwrap();
    is_closed.store(true, SeqCst);
    let mut training = train("out");
    let is_outage = |event| matches!(event, Event::Paused { reason, .. } if reason.contains("closed today"));
    while !is_outage(training.next_event().await.unwrap()) {}
    is_closed.store(false, SeqCst);
    training.await.unwrap();
    assert_eq!(site.training_result("out"), site.training_result("unbroken"));
}

#[test]
fn a_navigators_reward_is_its_rubric_score_and_an_unusable_judgement_does_not_count_as_zero() {
    let site = Site::new();
    let first = Arc::new(std::sync::OnceLock::new());
    let judge = Server::start(move |asked, _| {
        match asked.task == "score" && first.get_or_init(|| asked.prompt.to_owned()) == asked.prompt {
            true => Reaction::Refuse(400, "not that one"),
            false => Reaction::Reply,
        }
    });
    prepare(&site, &judge, "argus", "evolving_rubrics = 0, lambda = 0.0");
    site.train("out", &["--corpus", CORPUS]).json();

    let rows = site.rows("out/metrics.jsonl");
    assert_eq!(column(&rows, "reward"), column(&rows, "reward_rubric"));
    assert!(rows[1]["eval_score"].is_number());
    let has_ungraded =
        |row: &serde_json::Value| row["ungraded"].as_f64() > Some(0.0) && number(&row["judge_usable"]) < 1.0;
    assert!(rows.iter().any(has_ungraded), "{rows:?}");
    assert!(rows.iter().any(|row| row["grad_norm"].as_f64() > Some(0.0)), "{rows:?}");
    assert_eq!([judge.calls_for_task("evolve"), judge.calls_for_task("support")], [0, 0]);
}

#[test]
fn sft_takes_long_answers_from_the_policy_itself_or_as_the_judge_screens_them() {
    let site = Site::new();
    let judge = Server::start(|asked, _| {
        let grade = if asked.prompt.contains("Is met.") { "yes" } else { "no" };
        match asked.task {
            "score" => Reaction::Send(json!({"thought": "So.", "grade": grade})),
            _ => Reaction::Reply,
        }
    });
    prepare(&site, &judge, "searcher", "");
    let row = |question, rubric| json!({"question": question, "rubrics": [rubric]});
    site.write_rows("train.jsonl", [row("Which ferry?", "Is met."), row("Which lighthouse?", "Is not.")]);
    let recipe = site.read("recipe.toml");
    site.write("wall.txt", "The wall by the ferry and the lighthouse was measured.");
    let teacher = format!("eval.score = 'rubrics'\nteacher = {{ model = 'm', base_url = '{}' }}", judge.url);
    let recipe_head = recipe.split_once("grpo =").unwrap().0.replace("eval.every = 2", &teacher);
    let questions_trained_on = |out: &str, keys: &str| {
        site.write("recipe.toml", &format!("{recipe_head}sft = {{ batch = 1, {keys} }}"));
        site.train(out, &["--corpus", "wall.txt", "--steps", "1"]).json();
        let examples = json!(site.rows(&format!("{out}/lessons/rler.jsonl"))).to_string();
        ["Which ferry?", "Which lighthouse?"].map(|question| examples.contains(question))
    };
    assert_eq!(questions_trained_on("own", "teacher = 'policy'"), [true, true]);
    assert_eq!(judge.calls_for_task("read"), 0);
    assert_eq!(questions_trained_on("screened", "teacher = 'model', min_rubric = 0.6"), [true, false]);
}
