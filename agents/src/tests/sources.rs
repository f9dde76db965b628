//! Choosing among sources, and working around those that fail.

use super::*;

const QUESTION: &str = "When did the mill burn?";
const FIRE: &[(&str, &str)] = &[("mill", "The mill burned in 1901.")];

/// Fails after a second, and counts the calls that got that far.
struct Failing(SourceError, Mutex<usize>);

fn failing(error: SourceError) -> Arc<Failing> {
    Arc::new(Failing(error, Mutex::new(0)))
}

#[async_trait]
impl Source for Failing {
    async fn search(&self, _: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        tokio::time::sleep(SECOND).await;
        *lock(&self.1) += 1;
        Err(self.0.clone())
    }

    fn description(&self) -> &str {
        "old\nnewspapers"
    }
}

/// Answers as soon as it may, and until then does what `act` says.
fn searcher(act: impl Fn(&Asked) -> Value + Send + Sync + 'static) -> Arc<Scripted> {
    Scripted::new(move |asked| match asked.task {
        "act" if asked.field("answer").is_some() => {
            json!({"thought": "", "action": {"answer": "In 1901.", "sources": ["S1"]}})
        }
        "act" => json!({"thought": "", "action": act(asked)}),
        "read" => {
            json!({"facts": "", "sentences": if asked.prompt.contains("1901") { vec![1] } else { vec![] }})
        }
        _ => diligent(asked),
    })
}

fn two_sources(first: Arc<dyn Source>) -> Scenario {
    Scenario { source: first, other_source: Some(in_memory(FIRE)), ..Scenario::about(QUESTION, &[], 0) }
}

#[tokio::test(start_paused = true)]
async fn the_searcher_is_shown_the_sources_and_only_its_choice_is_asked() {
    let first = failing(SourceError::new("down"));
    let model = searcher(|_| json!({"search": QUESTION, "in": "second"}));
    let outcome = run_and_replay(&two_sources(first.clone()), &model).await;
    assert!(model.prompts("act")[0].contains("is one of: first (old newspapers), second\n"));
    assert_eq!((outcome.graph.evidence.len(), outcome.usage.tool_calls, *lock(&first.1)), (1, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shown_and_even_a_model_that_repeats_itself_or_gives_up_gets_around_it() {
    for gives_up in [false, true] {
        let model = searcher(move |asked| match gives_up && asked.field("give_up").is_some() {
            true => json!({"give_up": true}),
            false => json!({"search": QUESTION, "in": "first"}),
        });
        let outcome = run(&two_sources(failing(SourceError::new("it answered 503"))), &model).await;
        assert!(model.prompts("act")[1].contains("(in first) (failed: it answered 503)"));
        assert_eq!((outcome.status, &*outcome.graph.evidence[0].quotes[0]), (Status::Complete, FIRE[0].1));
        assert_eq!(outcome.warnings, ["a search or visit failed: it answered 503"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_refuses_is_asked_once_and_ends_the_run_only_if_it_is_the_last() {
    let refusal = SourceError::fatal("serper answered 401; check SERPER_API_KEY");
    let refusing = failing(refusal.clone());
    let model = searcher(|_| json!({"search": QUESTION, "in": "first"}));
    let wide = ResearchConfig { k: 8, rounds: 0, ..ResearchConfig::default() };
    let outcome = run(&Scenario { config: wide.clone(), ..two_sources(refusing.clone()) }, &model).await;
    assert_eq!((outcome.graph.evidence.len(), *lock(&refusing.1)), (1, 1));

    let harness = Harness::new().await;
    let scenario = Scenario::new(8, 0);
    let model = Scripted::new(diligent);
    let ended = harness.run(&Scenario { source: failing(refusal.clone()), ..scenario.clone() }, &model).await;
    assert_eq!(ended, Err(Failure::Fatal(refusal.to_string())));
    assert!(model.prompts("act").is_empty());
    let plans = model.prompts("plan").len();
    assert_eq!(harness.resume(&scenario, &model).await.unwrap().status, Status::Complete);
    assert_eq!(model.prompts("plan").len(), plans);
}

#[tokio::test(start_paused = true)]
async fn a_result_whose_excerpt_says_nothing_can_still_be_visited() {
    let scenario =
        Scenario::about(QUESTION, &[("mill", "This is about the mill.\n\nThe mill burned in 1901.")], 0);
    let model = searcher(|_| json!({"visit": "R1", "purpose": "When it burned"}));
    let outcome = run(&scenario, &model).await;
    assert!(model.prompts("act")[0].contains("Results that you may visit: R1 (mill)\n"));
    assert!(outcome.graph.evidence[0].quotes.contains(&FIRE[0].1.to_owned()));
}
