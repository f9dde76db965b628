//! Training on long answers by rubrics, on a policy with random weights.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use corrobora::{
    Corrobora, Document, Event, RubricFate, SearchRequest, Source, SourceError, Training, async_trait,
};
use corrobora_agents::testing::{Shelf, topics};
use serde_json::json;

use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site};

/// Of a recipe that trains `start/model` on the topics, with `keys` for its GRPO.
fn prepare(site: &Site, judge: &Server, method: &str, keys: &str) {
    site.write("smoke.toml", include_str!("../../training/recipes/smoke-rler.toml"));
    site.command(&["train", "smoke.toml", "--out", "start", "--steps", "0"]).json();
    let row = |topic, rubrics| {
        json!({"question": format!("What of topic{topic}?"), "rubrics": rubrics}).to_string() + "\n"
    };
    site.write(
        "train.jsonl",
        &[row(1, json!([{"text": "It gives a length.", "weight": 2}])), row(2, json!([]))].concat(),
    );
    site.write("eval.jsonl", &row(3, json!([])));
    let (model, url) = (site.path("start/model"), &judge.url);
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

fn calls_for(judge: &Server, task: &str) -> usize {
    judge.calls().iter().filter(|call| call.body["response_format"]["json_schema"]["name"] == task).count()
}

struct Library {
    shelf: Shelf,
    is_closed: Arc<AtomicBool>,
}

#[async_trait]
impl Source for Library {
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
    let (site, judge, is_closed) = (Site::new(), Server::prompt(), Arc::new(AtomicBool::new(false)));
    prepare(&site, &judge, "searcher", "evolving_rubrics = 2");
    let library = Library { shelf: Shelf::new(topics()[..20].to_vec()), is_closed: is_closed.clone() };
    let corrobora =
        Corrobora::builder().home(site.path("home")).source("library", library).build().await.unwrap();
    let train = |out| corrobora.train(Training::new(site.path("recipe.toml"), site.path(out)));
    train("unbroken").await.unwrap();
    // Once for each question that came with no rubric, the held-out one included.
    assert_eq!(calls_for(&judge, "ground"), 2);

    let history = corrobora.rubrics(site.path("unbroken"), "TOPIC1?").await.unwrap();
    assert_eq!(
        Vec::from_iter(history.iter().map(|it| (it.step, it.rubrics[0].weight))),
        [1, 2, 3, 4].map(|step| (step, 2.0))
    );
    let with_fates = |step: usize, fates: [RubricFate; 2]| {
        Vec::from_iter(history[step].rubrics.iter().filter(|it| fates.contains(&it.fate)).map(|it| &it.text))
    };
    for step in 0..3 {
        let buffer = with_fates(step, [RubricFate::Kept, RubricFate::Added]);
        assert!(buffer.len() <= 2 && buffer == with_fates(step + 1, [RubricFate::Kept, RubricFate::Dropped]));
    }
    let shown = site.command(&["rubrics", "unbroken", "topic1"]).text();
    assert!(shown.contains("persistent   +2.00") && shown.contains("added"), "{shown}");

    corrobora.train(Training::new(site.path("recipe.toml"), site.path("out")).steps(2)).await.unwrap();
    is_closed.store(true, SeqCst);
    let mut training = train("out");
    while !matches!(training.next_event().await.unwrap(), Event::Paused { reason, .. } if reason.contains("closed today"))
    {
    }
    is_closed.store(false, SeqCst);
    training.await.unwrap();
    assert_eq!(site.training_result("out"), site.training_result("unbroken"));
}

#[test]
fn a_navigators_reports_have_the_rubric_score_for_their_judge_and_an_unusable_ruling_is_no_zero() {
    let site = Site::new();
    let first = Arc::new(std::sync::OnceLock::new());
    let judge = Server::start(move |asked, _| {
        match asked.task == "score" && first.get_or_init(|| asked.prompt.to_owned()) == asked.prompt {
            true => Reaction::Refuse(400, "not that one"),
            false => Reaction::ReplyAfter(Duration::ZERO),
        }
    });
    prepare(&site, &judge, "argus", "evolving_rubrics = 0, lambda = 0.0");
    site.command(&["train", "recipe.toml", "--out", "out", "--corpus", CORPUS]).json();

    let rows = site.rows("out/metrics.jsonl");
    assert!(
        rows.iter().all(|row| row["reward"] == row["reward_rubric"]) && rows[1]["eval_score"].is_number()
    );
    let has_left_some_out = |row: &serde_json::Value| {
        row["ungraded"].as_f64() > Some(0.0) && row["judge_usable"].as_f64().unwrap() < 1.0
    };
    assert!(
        rows.iter().any(has_left_some_out) && rows.iter().any(|row| row["grad_norm"].as_f64() > Some(0.0)),
        "{rows:?}"
    );
    assert_eq!([calls_for(&judge, "evolve"), calls_for(&judge, "support")], [0, 0]);
}

#[test]
fn sft_takes_long_answers_from_the_policy_itself_or_as_the_judge_screens_them() {
    let site = Site::new();
    let judge = Server::start(|asked, _| {
        let grade = if asked.prompt.contains("Is met.") { "yes" } else { "no" };
        match asked.task {
            "score" => Reaction::Say(json!({"thought": "So.", "grade": grade})),
            _ => Reaction::ReplyAfter(Duration::ZERO),
        }
    });
    prepare(&site, &judge, "searcher", "");
    let row = |question, rubric| json!({"question": question, "rubrics": [rubric]}).to_string() + "\n";
    site.write(
        "train.jsonl",
        &[row("Which ferry?", "Is met."), row("Which lighthouse?", "Is not.")].concat(),
    );
    let recipe = std::fs::read_to_string(site.path("recipe.toml")).unwrap();
    site.write("wall.txt", "The wall by the ferry and the lighthouse was measured.");
    let teacher = format!("eval.score = 'rubrics'\nteacher = {{ model = 'm', base_url = '{}' }}", judge.url);
    let opening = recipe.split_once("grpo =").unwrap().0.replace("eval.every = 2", &teacher);
    let taught = |out: &str, keys: &str| {
        site.write("recipe.toml", &format!("{opening}sft = {{ batch = 1, {keys} }}"));
        site.command(&["train", "recipe.toml", "--out", out, "--corpus", "wall.txt", "--steps", "1"]).json();
        let lessons = json!(site.rows(&format!("{out}/lessons/rler.jsonl"))).to_string();
        ["Which ferry?", "Which lighthouse?"].map(|question| lessons.contains(question))
    };
    assert_eq!(taught("own", "teacher = 'policy'"), [true, true]);
    assert_eq!(calls_for(&judge, "read"), 0);
    assert_eq!(taught("screened", "teacher = 'model', min_rubric = 0.6"), [true, false]);
}
