//! Measures the precision and recall of the embedded model's support check, on labelled claims and their evidence.
//!
//! Usage: `support-check MODEL_FOLDER ROWS.jsonl`. A row has `claim`, `evidence`, `label` and `source`, and may have a
//! `title`. Each sentence of its evidence is a quote of one source, and it goes through the check that makes a run's arcs.

use std::collections::BTreeMap;
use std::sync::Arc;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::support::Verdict;
use corrobora_agents::swarm::{RunRequest, RunResources, Swarm};
use corrobora_policy::{Device, LoadOptions, Policy};
use corrobora_retrieval::sentences;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::endpoint::{Endpoint, Limits};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::ModelBinding;
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};
use futures::{StreamExt, stream};
use serde::Deserialize;

const ROWS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Row {
    claim: String,
    evidence: String,
    label: String,
    source: String,
    title: Option<String>,
}

#[derive(Default)]
struct Counts {
    predicted: usize,
    correct: usize,
    labelled: usize,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, model, rows] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a model's folder and a file of rows".into());
    };
    let rows =
        std::fs::read_to_string(rows)?.lines().map(serde_json::from_str).collect::<Result<Vec<Row>, _>>()?;
    let root = Supervisor::root(RestartPolicy::default()).await?;
    let folder = tempfile::tempdir()?;
    let options =
        LoadOptions { device: Device::Cpu, precision: None, kv_cache_bytes: 1 << 30, reasoning_tokens: 0 };
    let binding = ModelBinding {
        model: Arc::new(Policy::load(model, model.into(), options, &root).await?),
        endpoint: Arc::new(Endpoint::new("the embedded model", Limits::default())),
        price: Default::default(),
    };
    let swarm = Swarm::new(root, 1).await?;
    let journal = Journal::open(folder.path()).await?;

    let check = async |row: &Row| -> Result<Verdict, Box<dyn std::error::Error>> {
        let lease = journal.start_run(&row.claim, String::new()).await?;
        let run_request = RunRequest {
            journal: journal.clone(),
            run_id: lease.run_id().into(),
            question: row.claim.clone(),
            method: ResearchConfig::default(),
            budget: Cost::UNLIMITED,
            time_limit: None,
            resources: Some(RunResources::in_process(
                [(Role::Navigator, binding.clone())].into(),
                Arc::default(),
            )),
            reuse_from: Vec::new(),
            warnings: Vec::new(),
            events: Sink::discard(),
            stop: Default::default(),
        };
        let quotes = sentences::split(&row.evidence).into_iter().map(str::to_owned).collect();
        let title = row.title.as_deref().unwrap_or_default();
        Ok(swarm
            .in_run(run_request, async |task_context| {
                task_context.check_support(title, quotes, &row.claim).await
            })
            .await?)
    };
    let mut verdicts = stream::iter(&rows).map(check).buffered(ROWS_AT_ONCE);
    let mut counts = BTreeMap::<(&str, &str), Counts>::new();
    for (row, number) in rows.iter().zip(1..) {
        let verdict = verdicts.next().await.ok_or("a row has no verdict")??;
        eprintln!("{number} {} {verdict:?}", row.label);
        for (label, wanted) in [("supported", Verdict::Supported), ("contradicted", Verdict::Contradicted)] {
            for source in ["all", &row.source] {
                let counts = counts.entry((label, source)).or_default();
                counts.predicted += usize::from(verdict == wanted);
                counts.labelled += usize::from(row.label == label);
                counts.correct += usize::from(verdict == wanted && row.label == label);
            }
        }
    }
    for ((label, source), Counts { predicted, correct, labelled }) in counts {
        println!(
            "{label}, {source}: {correct} right of {predicted} called so, and of {labelled} that are so"
        );
    }
    Ok(())
}
