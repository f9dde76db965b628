//! Records each step's metrics as JSON Lines, as TensorBoard events and as a plot, and each step's rubrics.

mod curves;
mod log;
mod plot;
mod tensorboard;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::Error;
use crate::output::{write_error, write_file};
use crate::reward::rubrics::RubricStep;
pub use curves::{Curve, curves};
use log::StepLog;

pub(crate) const METRICS_FILE: &str = "metrics.jsonl";
pub(crate) const RUBRICS_FILE: &str = "rubrics.jsonl";
pub(crate) const EVENTS_FOLDER: &str = "tensorboard";
pub(crate) const PLOT_FILE: &str = "curves.svg";
const INTEGERS: [&str; 6] = ["step", "tokens", "skipped", "policy_version", "lag", "judge_rulings"];

pub(crate) type Scalars = BTreeMap<&'static str, f64>;

pub(crate) struct MetricsWriter {
    rows: StepLog,
    rubrics: StepLog,
    events_path: PathBuf,
    events: File,
    last_row: Value,
}

impl MetricsWriter {
    /// Keeps the rows of the first `steps`, and writes them to a new event file.
    pub fn open(folder: &Path, steps: usize) -> Result<Self, Error> {
        let rows = StepLog::open(folder.join(METRICS_FILE), steps)?;
        let mut last_row = Value::Null;
        let events_folder = folder.join(EVENTS_FOLDER);
        let mut rewrite = || {
            let (path, file) = tensorboard::create(&events_folder)?;
            let mut events = BufWriter::new(file);
            for row in log::read_rows(&rows.path)? {
                events.write_all(&tensorboard::event(&row))?;
                last_row = row;
            }
            Ok((path, events.into_inner()?))
        };
        let (events_path, events) = rewrite().map_err(write_error(&events_folder))?;
        let rubrics = StepLog::open(folder.join(RUBRICS_FILE), steps)?;
        Ok(Self { rows, rubrics, events_path, events, last_row })
    }

    /// `scalars` must have the step, which counts from 1 through all the stages.
    pub fn add_row(&mut self, stage: &str, scalars: &Scalars, rubrics: &[RubricStep]) -> Result<(), Error> {
        // These keys come first in the row.
        let mut row = json!({"step": null, "stage": stage, "loss": null});
        for (&name, &value) in scalars {
            row[name] = if INTEGERS.contains(&name) { (value as u64).into() } else { value.into() };
        }
        self.last_row = row.clone();
        self.rubrics.append(rubrics)?;
        self.rows.append(&[&row])?;
        self.write_event(&row)
    }

    /// Adds to the last row an evaluation that was made after that row was written.
    pub fn extend_last_row(&mut self, scalars: &Scalars) -> Result<(), Error> {
        let Value::Object(row) = &mut self.last_row else { return Ok(()) };
        row.extend(scalars.iter().map(|(&name, &value)| (name.to_owned(), value.into())));
        self.rows.extend_last_row(scalars)?;
        let mut added = json!(scalars);
        added["step"] = self.last_row["step"].clone();
        added["stage"] = self.last_row["stage"].clone();
        self.write_event(&added)
    }

    fn write_event(&mut self, row: &Value) -> Result<(), Error> {
        self.events.write_all(&tensorboard::event(row)).map_err(write_error(&self.events_path))
    }

    pub fn last(&self, name: &str) -> Option<f64> {
        self.last_row[name].as_f64()
    }

    /// Call this before a checkpoint is saved, so that a power cut never leaves one without its rows.
    pub fn sync(&self) -> Result<(), Error> {
        self.rows.sync().and_then(|()| self.rubrics.sync())
    }
}

pub(crate) fn write_plot(folder: &Path) -> Result<(), Error> {
    let svg = curves(folder).map_err(Into::into).and_then(|curves| plot::draw(&curves));
    let svg = svg.map_err(|error| Error::Failed(format!("cannot draw {PLOT_FILE}: {error}")))?;
    write_file(&folder.join(PLOT_FILE), svg.as_bytes())
}

/// Returns the last `limit` records whose question contains `text`, ignoring case, oldest first.
/// The training may still be running.
pub fn rubric_history(folder: &Path, text: &str, limit: usize) -> Result<Vec<RubricStep>, Error> {
    let steps = log::read_rows::<RubricStep>(&folder.join(RUBRICS_FILE)).map_err(|error| {
        Error::Input(format!("cannot read the rubrics of a training in {}: {error}", folder.display()))
    })?;
    let text = text.to_lowercase();
    let mut latest = VecDeque::new();
    for step in steps.filter(|step| step.question.to_lowercase().contains(&text)) {
        latest.push_back(step);
        latest.drain(..latest.len().saturating_sub(limit));
    }
    Ok(latest.into())
}
