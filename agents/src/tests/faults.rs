//! Panics, outages, hangs and nonsense, in every role.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

fn crash() -> ! {
    // Unlike `panic!`, this prints nothing.
    std::panic::resume_unwind(Box::new("an injected panic"))
}

fn faulty_model(seed: u64, rate: f64) -> Arc<Scripted> {
    let rng = Mutex::new(Rng::with_seed(seed));
    Scripted::raw(move |asked, _| {
        let (is_faulty, kind) = {
            let mut rng = lock(&rng);
            (rng.f64() < rate, rng.u16(..400))
        };
        let reply = diligent(asked).to_string();
        match kind {
            _ if !is_faulty => (SECOND, Ok(reply)),
            0 => (SECOND, Err(ModelError::Fatal("the quota is spent".into()))),
            1..80 => crash(),
            80..120 => (SECOND, Err(ModelError::transient("the connection was reset"))),
            120..160 => (SECOND, Err(ModelError::transient("500"))),
            160..200 => {
                (SECOND, Err(ModelError::RateLimited { message: "429".into(), retry_after: Some(SECOND) }))
            }
            200..220 => (SECOND, Err(ModelError::Unreachable("refused".into()))),
            220..230 => (SECOND, Err(ModelError::Rejected("400".into()))),
            230..290 => (FOREVER, Ok(reply)),
            290..330 => (SECOND, Ok("{}".into())),
            330..370 => (SECOND, Ok(reply[..reply.len() / 2].into())),
            _ => (SECOND, Ok("I would rather not.".into())),
        }
    })
}

struct FaultySource(Mutex<Rng>, f64);

#[async_trait]
impl Source for FaultySource {
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        let roll = lock(&self.0).f64() / self.1;
        match roll {
            ..0.2 => crash(),
            ..0.3 => std::future::pending().await,
            ..0.5 => Err(SourceError::new("the index is away")),
            _ => topics().search(request).await,
        }
    }

    async fn open(&self, url: &str) -> Result<Option<Document>, SourceError> {
        topics().open(url).await
    }
}

/// `FAULT_SEEDS=1000 cargo test --workspace every_run_ends -- --nocapture` tries more, and counts the endings.
#[tokio::test(start_paused = true)]
async fn every_run_ends_with_an_answer_or_a_named_error_and_leaks_nothing() {
    let seeds = std::env::var("FAULT_SEEDS").map_or(48, |seeds| seeds.parse().unwrap());
    let mut endings: BTreeMap<&str, u64> = BTreeMap::new();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for seed in 0..seeds {
        let rate = [0.05, 0.2, 0.5, 0.9][seed as usize % 4];
        let source = Arc::new(FaultySource(Mutex::new(Rng::with_seed(!seed)), rate));
        let harness = Harness::new().await;
        let scenario = Scenario { source, ..Scenario::new(4, 1) };
        let idle = tasks();

        let ended =
            tokio::time::timeout(FOREVER / 365, harness.run(&scenario, &faulty_model(seed, rate))).await;
        let ending = match ended.unwrap_or_else(|_| panic!("seed {seed} hung")) {
            Ok(outcome) => {
                assert!(!outcome.answer.text.is_empty(), "seed {seed}");
                assert_eq!(harness.replay(&scenario).await.as_ref(), Ok(&outcome), "seed {seed}");
                if outcome.status == Status::Complete { "complete" } else { "partial" }
            }
            Err(failure) => {
                let causes = ["failed: ", "quota", "refused", "did not answer"];
                let message = failure.to_string();
                assert!(causes.iter().any(|cause| message.contains(cause)), "seed {seed}: {failure}");
                "error"
            }
        };
        *endings.entry(ending).or_default() += 1;

        tokio::time::sleep(SECOND).await;
        assert_eq!(tasks(), idle, "seed {seed} left an actor or a task behind");
        harness.root.shut_down().await;
        drop(harness);
        tokio::time::sleep(SECOND).await;
        assert_eq!(tasks(), 0, "seed {seed}");
    }
    println!("{endings:?}");
    assert_eq!(endings.len(), 3, "{endings:?}");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_each_kind_of_step_costs_only_that_step() {
    let scenario = Scenario::new(3, 1);
    let healthy = Scripted::new(diligent);
    let unbroken = run(&scenario, &healthy).await;
    let crashed = Mutex::new(std::collections::HashSet::new());
    let model = Scripted::new(move |asked| {
        let is_first = lock(&crashed).insert(asked.task.to_owned());
        if is_first { crash() } else { diligent(asked) }
    });
    let outcome = run(&scenario, &model).await;
    assert_eq!((outcome.status, outcome.graph), (Status::Complete, unbroken.graph));
    assert_eq!(model.calls(), healthy.calls() + 7);
}

#[tokio::test(start_paused = true)]
async fn one_searcher_that_always_fails_leaves_a_partial_result_and_spares_other_runs() {
    let harness = Harness::new().await;
    let scenario = Scenario::new(4, 0);
    let healthy = Scripted::new(diligent);
    let model = Scripted::new(|asked| match asked.task {
        "act" if asked.prompt.contains(testing::TOPIC_QUESTION) => crash(),
        _ => diligent(asked),
    });
    let (broken, neighbour) = tokio::join!(harness.run(&scenario, &model), harness.run(&scenario, &healthy));
    let broken = broken.unwrap();
    let neighbour = neighbour.unwrap();
    assert_eq!(broken.shortfalls, ["a Searcher failed: it panicked: an injected panic"]);
    assert_eq!((broken.status, broken.graph.claims.len()), (Status::Partial, 7));
    assert_eq!(broken.graph.evidence[0], neighbour.graph.evidence[0], "its quotes are kept");
    assert_eq!((neighbour.status, neighbour.graph.claims.len()), (Status::Complete, 8));
}

#[tokio::test(start_paused = true)]
async fn spent_quota_ends_the_run_at_once_and_resuming_repeats_nothing() {
    let harness = Harness::new().await;
    let scenario = Scenario::new(4, 1);
    let healthy = Scripted::new(diligent);
    let out_of_quota = Scripted::raw(|asked, _| match asked.task {
        "label" => (SECOND, Err(ModelError::Fatal("the quota is spent".into()))),
        _ => (SECOND, Ok(diligent(asked).to_string())),
    });
    assert_eq!(harness.run(&scenario, &out_of_quota).await, Err(Failure::Fatal("the quota is spent".into())));
    let resumed = harness.resume(&scenario, &healthy).await.unwrap();
    assert_eq!((healthy.prompts("plan").len(), healthy.prompts("observe").len()), (0, 1));
    assert_eq!(resumed.graph, run(&scenario, &healthy).await.graph);
}

#[tokio::test(start_paused = true)]
async fn resuming_tries_a_failed_search_again() {
    let harness = Harness::new().await;
    let model = Scripted::new(diligent);
    let scenario = Scenario::new(1, 0);
    let source = Arc::new(FailingOn(|_| true, "the index is away"));
    let failure = harness.run(&Scenario { source, ..scenario.clone() }, &model).await.unwrap_err();
    assert_eq!(failure.to_string(), "a Searcher failed: the index is away");
    assert_eq!(harness.resume(&scenario, &model).await.unwrap().status, Status::Complete);
}

#[tokio::test(start_paused = true)]
async fn when_the_answer_cannot_be_written_it_falls_back_on_the_best_claim() {
    let model = Scripted::replying("answer", json!({}));
    let Outcome { answer, shortfalls, .. } = run(&Scenario::new(1, 0), &model).await;
    let failure = "writing the answer failed: step answer (`answer`) got no usable reply";
    assert!(shortfalls[0].starts_with(failure));
    assert!(answer.text.starts_with("No answer was written. The closest claim is supported: The wall"));
    assert_eq!(answer.citations, ["E1"]);
}
