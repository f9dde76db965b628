//! A row for each step, as JSON Lines, as TensorBoard events and as a plot; and each question's rubrics over time.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::log::{self, Log};
use super::{plot, tensorboard, unwritable, write_file};
use crate::Error;
use crate::rubrics::RubricStep;

pub(super) const FILE: &str = "metrics.jsonl";
pub(super) const RUBRICS: &str = "rubrics.jsonl";
pub(super) const EVENTS: &str = "tensorboard";
pub(super) const PLOT: &str = "curves.svg";
/// These are written with no fraction.
const COUNTS: [&str; 6] = ["step", "tokens", "skipped", "policy_version", "lag", "judge_rulings"];

pub(crate) type Numbers = BTreeMap<&'static str, f64>;

pub(crate) struct Metrics {
    rows: Log,
    rubrics: Log,
    events_path: PathBuf,
    events: File,
    last: Value,
}

impl Metrics {
    pub fn open(folder: &Path, steps: usize) -> Result<Self, Error> {
        let (rows, mut last) = (Log::open(folder.join(FILE), steps)?, Value::Null);
        let events_folder = folder.join(EVENTS);
        let mut rewrite = || {
            let (path, file) = tensorboard::create(&events_folder)?;
            let mut events = BufWriter::new(file);
            for row in log::rows(&rows.path)? {
                events.write_all(&tensorboard::event(&row))?;
                last = row;
            }
            Ok((path, events.into_inner()?))
        };
        let (events_path, events) = rewrite().map_err(unwritable(&events_folder))?;
        Ok(Self { rubrics: Log::open(folder.join(RUBRICS), steps)?, rows, events_path, events, last })
    }

    /// `numbers` has the step, which counts from 1 through all the stages.
    pub fn add(&mut self, stage: &str, numbers: &Numbers, rubrics: &[RubricStep]) -> Result<(), Error> {
        let mut row = Map::from_iter(["step", "stage", "loss"].map(|key| (key.to_owned(), stage.into())));
        for (&name, &number) in numbers {
            row.insert(
                name.into(),
                if COUNTS.contains(&name) { (number as u64).into() } else { number.into() },
            );
        }
        self.last = row.into();
        self.rubrics.add(rubrics)?;
        self.rows.add(&[&self.last])?;
        self.announce(&self.last.clone())
    }

    /// Gives the last row an evaluation that was made after it was written.
    pub fn complete(&mut self, numbers: &Numbers) -> Result<(), Error> {
        let Value::Object(row) = &mut self.last else { return Ok(()) };
        row.extend(numbers.iter().map(|(&name, &number)| (name.to_owned(), number.into())));
        self.rows.extend_last(numbers)?;
        let mut added = serde_json::json!(numbers);
        (added["step"], added["stage"]) = (self.last["step"].clone(), self.last["stage"].clone());
        self.announce(&added)
    }

    fn announce(&mut self, row: &Value) -> Result<(), Error> {
        self.events.write_all(&tensorboard::event(row)).map_err(unwritable(&self.events_path))
    }

    pub fn last(&self, name: &str) -> Option<f64> {
        self.last[name].as_f64()
    }

    /// So that no checkpoint outlives its rows in a power cut.
    pub fn sync(&self) -> Result<(), Error> {
        self.rows.sync().and_then(|()| self.rubrics.sync())
    }
}

pub(crate) fn plot(folder: &Path) -> Result<(), Error> {
    let drawn = super::curves(folder).map_err(Into::into).and_then(|curves| plot::draw(&curves));
    let drawn = drawn.map_err(|error| Error::Failed(format!("cannot draw {PLOT}: {error}")))?;
    write_file(&folder.join(PLOT), drawn.as_bytes())
}

/// The last `most` of the questions that have this text in them, in any case; oldest first.
/// Training may be at work there.
pub fn rubric_history(folder: &Path, text: &str, most: usize) -> Result<Vec<RubricStep>, Error> {
    let unreadable = |error| {
        Error::Input(format!("cannot read the rubrics of a training in {}: {error}", folder.display()))
    };
    let (steps, text) =
        (log::rows::<RubricStep>(&folder.join(RUBRICS)).map_err(unreadable)?, text.to_lowercase());
    let mut latest = VecDeque::new();
    for step in steps.filter(|step| step.question.to_lowercase().contains(&text)) {
        latest.push_back(step);
        latest.drain(..latest.len().saturating_sub(most));
    }
    Ok(latest.into())
}
