//! Panics, outages, hangs and nonsense, in every role.

use std::collections::BTreeMap;

use corrobora_retrieval::{SearchRequest, SourceError};
use fastrand::Rng;

use super::*;
use crate::outcome::Status;
use crate::testing::diligent;

const SECOND: Duration = Duration::from_secs(1);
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

/// `FAULT_SEEDS=1000 cargo test --workspace every_run_ends -- --nocapture` tries more, and prints a tally.
#[tokio::test(start_paused = true)]
async fn every_run_ends_with_an_answer_or_a_named_error_and_leaks_nothing() {
    let seeds = std::env::var("FAULT_SEEDS").map_or(48, |seeds| seeds.parse().unwrap());
    let mut endings: BTreeMap<&str, u64> = BTreeMap::new();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for seed in 0..seeds {
        let rate = [0.05, 0.2, 0.5, 0.9][seed as usize % 4];
        let source = Arc::new(FaultySource(Mutex::new(Rng::with_seed(!seed)), rate));
        let (rig, trial) = (Rig::new().await, Trial { source, ..Trial::new(4, 1) });
        let idle = tasks();

        let ended = tokio::time::timeout(FOREVER / 365, rig.run(&trial, &faulty_model(seed, rate))).await;
        let ending = match ended.unwrap_or_else(|_| panic!("seed {seed} hung")) {
            Ok(outcome) => {
                assert!(!outcome.answer.text.is_empty(), "seed {seed}");
                assert_eq!(rig.replay(&trial).await.as_ref(), Ok(&outcome), "seed {seed}");
                if outcome.status == Status::Complete { "complete" } else { "partial" }
            }
            Err(failure) => {
                let causes = ["failed: ", "quota", "refused", "did not answer"];
                assert!(
                    causes.iter().any(|cause| failure.to_string().contains(cause)),
                    "seed {seed}: {failure}"
                );
                "error"
            }
        };
        *endings.entry(ending).or_default() += 1;

        tokio::time::sleep(SECOND).await;
        assert_eq!(tasks(), idle, "seed {seed} left an actor or a task behind");
        rig.root.shut_down().await;
        drop(rig);
        tokio::time::sleep(SECOND).await;
        assert_eq!(tasks(), 0, "seed {seed}");
    }
    println!("{endings:?}");
    assert_eq!(endings.len(), 3, "{endings:?}");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_each_kind_of_step_costs_only_that_step() {
    let (trial, sound) = (Trial::new(3, 1), Scripted::new(diligent));
    let unbroken = run(&trial, &sound).await;
    let crashed = Mutex::new(std::collections::HashSet::new());
    let model = Scripted::new(move |asked| {
        let is_first = lock(&crashed).insert(asked.task.to_owned());
        if is_first { crash() } else { diligent(asked) }
    });
    let outcome = run(&trial, &model).await;
    assert_eq!((outcome.status, outcome.graph), (Status::Complete, unbroken.graph));
    assert_eq!(lock(&model.requests).len(), lock(&sound.requests).len() + 7);
}

#[tokio::test(start_paused = true)]
async fn one_searcher_that_always_fails_leaves_a_partial_result_and_spares_other_runs() {
    let (rig, trial, sound) = (Rig::new().await, Trial::new(4, 0), Scripted::new(diligent));
    let model = Scripted::new(|asked| match asked.task {
        "act" if asked.prompt.contains(testing::TOPIC_QUESTION) => crash(),
        _ => diligent(asked),
    });
    let (broken, neighbour) = tokio::join!(rig.run(&trial, &model), rig.run(&trial, &sound));
    let (broken, neighbour) = (broken.unwrap(), neighbour.unwrap());
    assert_eq!(broken.shortfalls, ["a Searcher failed: it panicked: an injected panic"]);
    assert_eq!((broken.status, broken.graph.claims.len()), (Status::Partial, 7));
    assert_eq!(broken.graph.evidence[0], neighbour.graph.evidence[0], "its quotes are kept");
    assert_eq!((neighbour.status, neighbour.graph.claims.len()), (Status::Complete, 8));
}

#[tokio::test(start_paused = true)]
async fn spent_quota_ends_the_run_at_once_and_resuming_repeats_nothing() {
    let (rig, trial, sound) = (Rig::new().await, Trial::new(4, 1), Scripted::new(diligent));
    let broke = Scripted::raw(|asked, _| match asked.task {
        "label" => (SECOND, Err(ModelError::Fatal("the quota is spent".into()))),
        _ => (SECOND, Ok(diligent(asked).to_string())),
    });
    assert_eq!(rig.run(&trial, &broke).await, Err(Failure::Fatal("the quota is spent".into())));
    let resumed = rig.resume(&trial, &sound).await.unwrap();
    assert_eq!((sound.prompts("plan").len(), sound.prompts("observe").len()), (0, 1));
    assert_eq!(resumed.graph, run(&trial, &sound).await.graph);
}

#[tokio::test(start_paused = true)]
async fn resuming_tries_a_failed_search_again() {
    struct Away;
    #[async_trait]
    impl Source for Away {
        async fn search(&self, _: &SearchRequest) -> Result<Vec<Document>, SourceError> {
            Err(SourceError::new("the index is away"))
        }
    }
    let (rig, trial, model) = (Rig::new().await, Trial::new(1, 0), Scripted::new(diligent));
    let failure = rig.run(&Trial { source: Arc::new(Away), ..trial.clone() }, &model).await.unwrap_err();
    assert_eq!(failure.to_string(), "a Searcher failed: the index is away");
    assert_eq!(rig.resume(&trial, &model).await.unwrap().status, Status::Complete);
}

#[tokio::test(start_paused = true)]
async fn when_the_answer_cannot_be_written_the_best_claim_stands_in() {
    let model =
        Scripted::new(|asked| if asked.task == "answer" { serde_json::json!({}) } else { diligent(asked) });
    let outcome = run(&Trial::new(1, 0), &model).await;
    assert!(
        outcome.shortfalls[0]
            .starts_with("writing the answer failed: step answer (`answer`) got no usable reply")
    );
    assert!(
        outcome.answer.text.starts_with("No answer was written. The closest claim is supported: The wall")
    );
    assert_eq!(outcome.answer.citations, ["E1"]);
}
