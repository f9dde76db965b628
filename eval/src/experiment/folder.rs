//! An experiment's output folder, which is also what it resumes from.

mod header;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use corrobora_agents::sharing::digest;
use corrobora_runtime::files::write_whole;
use corrobora_runtime::fingerprint::{self, Inputs};
use corrobora_runtime::lock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::trial::Trial;
use super::{Comparison, Error, Variant, report, spreadsheet, variant};
use crate::questions::Question;
use header::Header;
pub use header::{SettingValues, Setup, label_paths};

const FORMAT_VERSION: u32 = 2;
const HEADER: &str = "experiment.json";
const LEDGER: &str = "ledger.jsonl";
const RESULTS: &str = "results.jsonl";
const SUMMARY: &str = "summary.csv";
const REPORT: &str = "report.html";

fn refused(folder: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Input(format!("cannot use {}: {problem}", folder.display()))
}

/// `None` if the folder holds no experiment, and otherwise that experiment's snapshot, if it has one.
pub fn snapshot(folder: &Path) -> Result<Option<Option<Value>>, Error> {
    Ok(Header::read(folder)?.map(|header| header.snapshot))
}

pub fn holds_experiment(folder: &Path) -> bool {
    folder.join(HEADER).exists() && folder.join(LEDGER).exists()
}

/// The files that an experiment writes in this folder.
pub fn outputs(folder: &Path) -> Vec<PathBuf> {
    Vec::from([HEADER, LEDGER, RESULTS, SUMMARY, REPORT].map(|name| folder.join(name)))
}

/// Whether the folder holds an experiment whose inputs' contents are known.
pub fn has_fingerprints(folder: &Path) -> Result<bool, Error> {
    Ok(Header::read(folder)?.is_some_and(|header| !header.fingerprints.is_empty()))
}

/// Whether a Judge of this name gives no verdicts. The default model's are no better than the rules', as
/// `docs/measurements.md` shows, and the rest of its family are smaller.
pub fn is_too_weak_for_verdicts(model: &Value) -> bool {
    model.as_str().is_some_and(|name| name.starts_with("HuggingFaceTB/SmolLM2-"))
}

/// Names a run by what it is of, so that questions may be added, reordered or left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    /// A digest of its text, and how many before it in the file have the same.
    pub question: (String, usize),
    pub seed: u64,
    pub variant: Variant,
}

/// A line of the ledger. The last for a key stands.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub key: Key,
    pub run_id: String,
    /// Absent until the run has ended.
    pub trial: Option<Trial>,
    /// A digest of what it was scored by.
    pub marking: String,
}

pub struct Folder {
    path: PathBuf,
    header: Mutex<Header>,
    /// The file is locked for as long as it is open.
    ledger: Mutex<(File, HashMap<Key, Entry>)>,
}

/// Every run that has ended in a folder.
pub struct Results<'a> {
    /// Names the questions.
    pub title: &'a str,
    /// These have a row in the table even if they have no run.
    pub asked: &'a [Variant],
    pub counted: Vec<Trial>,
    /// They are in `results.jsonl`, and not in the table.
    pub others: Vec<Trial>,
    /// Whether the table shows verdicts. Without a Judge at work, only some of the runs might have one.
    pub has_verdicts: bool,
    pub is_finished: bool,
}

/// Each one's part of a [`Key`].
pub fn names(questions: &[Question]) -> Vec<(String, usize)> {
    let mut seen = HashMap::new();
    let name = |it: &Question| {
        (digest(&it.question), *seen.entry(it.question.clone()).and_modify(|n| *n += 1).or_insert(0))
    };
    questions.iter().map(name).collect()
}

/// What a folder holds that a set-up may go on from.
#[derive(Default)]
struct Stored {
    /// `None` if nothing of it is kept.
    header: Option<Header>,
    entries: HashMap<Key, Entry>,
    /// Those whose entries are no longer as the ledger has them.
    amended: Vec<Key>,
}

/// What `path` holds, if this set-up may go on from it. Nothing is written.
pub fn entries(path: &Path, setup: &Setup) -> Result<HashMap<Key, Entry>, Error> {
    Ok(Stored::read(path, setup)?.entries)
}

fn refused_change(folder: &Path, change: &str) -> Error {
    refused(folder, format!("{change}; change it back, or give another --out"))
}

impl Stored {
    fn read(path: &Path, setup: &Setup) -> Result<Self, Error> {
        let Some(header) = Header::read(path)? else {
            let is_taken = |name: &&str| fs::metadata(path.join(name)).is_ok_and(|it| it.len() > 0);
            return match [LEDGER, RESULTS, SUMMARY, REPORT].into_iter().find(is_taken) {
                Some(name) => Err(refused(
                    path,
                    format!(
                        "it has no experiment to resume, and its `{name}` would be replaced; give another --out"
                    ),
                )),
                None => Ok(Self::default()),
            };
        };
        let ledger = match fs::read(path.join(LEDGER)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(refused(path, format!("{LEDGER}: {error}")));
            }
            ledger => ledger.unwrap_or_default(),
        };
        // A line that a crash cut short only has its run taken up again.
        let lines =
            ledger.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
        let entries = lines.map(|entry| (entry.key.clone(), entry)).collect();
        let mut stored = Self { header: Some(header), entries, amended: Vec::new() };
        stored.drop_weak_verdicts();
        match stored.header.as_ref().and_then(|header| header.change(setup)) {
            // With no answer to lose, a mistyped setting may be corrected.
            Some(_) if stored.entries.values().all(|entry| entry.trial.is_none()) => Ok(Self::default()),
            Some(change) => Err(refused_change(path, &change)),
            None => Ok(stored),
        }
    }

    /// If no other score is such a Judge's, another may then take its place.
    fn drop_weak_verdicts(&mut self) {
        let is_weak =
            |header: &&mut Header| header.terms.get("judge.model").is_some_and(is_too_weak_for_verdicts);
        let Some(header) = self.header.as_mut().filter(is_weak) else { return };
        let mut has_other_scores = false;
        for (key, entry) in &mut self.entries {
            let Some(Trial { scores, .. }) = &mut entry.trial else { continue };
            has_other_scores |= scores.rubric.or(scores.citation_recall).is_some();
            if scores.correct.is_some() {
                scores.clear_verdict();
                self.amended.push(key.clone());
            }
        }
        if !has_other_scores {
            header.terms.retain(|name, _| !name.starts_with("judge."));
            header.fingerprints.retain(|name, _| !name.starts_with("judge."));
        }
    }
}

impl Folder {
    pub fn open(path: &Path, setup: &Setup, snapshot: Value) -> Result<Self, Error> {
        let unusable = |error| Error::Input(format!("cannot write to {}: {error}", path.display()));
        Stored::read(path, setup)?;
        fs::create_dir_all(path).map_err(unusable)?;
        let mut file =
            File::options().create(true).read(true).append(true).open(path.join(LEDGER)).map_err(unusable)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Input(format!("another experiment is at work in {}", path.display()))
            }
            TryLockError::Error(error) => unusable(error),
        })?;
        let Stored { header, entries, amended } = Stored::read(path, setup)?;
        // The line break ends any line that was cut short.
        if entries.is_empty() { file.set_len(0) } else { file.write_all(b"\n") }.map_err(unusable)?;
        for key in &amended {
            writeln!(file, "{}", json!(entries[key])).map_err(unusable)?;
        }
        // The terms of a Judge that this set-up does without still hold for the scores that it gave.
        let (mut terms, fingerprints) = header.map(|it| (it.terms, it.fingerprints)).unwrap_or_default();
        terms.extend(setup.terms.clone());
        let header = Header { version: FORMAT_VERSION, terms, snapshot: Some(snapshot), fingerprints };
        header.write(path).map_err(unusable)?;
        Ok(Self { path: path.to_owned(), header: Mutex::new(header), ledger: Mutex::new((file, entries)) })
    }

    /// Checks and stores the contents of the files that the next runs will rest on.
    pub fn record_inputs(&self, inputs: &Inputs) -> Result<(), Error> {
        let mut header = lock(&self.header);
        if let Some(change) = fingerprint::first_change(inputs, &header.fingerprints) {
            return Err(refused_change(&self.path, &change));
        }
        header.fingerprints.extend(fingerprint::fingerprints(inputs));
        header.write(&self.path).map_err(|error| self.unwritten(HEADER, error))
    }

    pub fn entries(&self) -> HashMap<Key, Entry> {
        lock(&self.ledger).1.clone()
    }

    pub fn entry(&self, key: &Key) -> Option<Entry> {
        lock(&self.ledger).1.get(key).cloned()
    }

    /// The runs of this question and seed in every other variant that the folder has had.
    pub fn reuse_from(&self, key: &Key) -> Vec<String> {
        let (_, entries) = &*lock(&self.ledger);
        let is_kin = |other: &Key| other.seed == key.seed && other.question == key.question && other != key;
        entries.values().filter(|entry| is_kin(&entry.key)).map(|entry| entry.run_id.clone()).collect()
    }

    pub fn record(&self, entry: Entry) -> Result<(), Error> {
        let (file, entries) = &mut *lock(&self.ledger);
        file.write_all(format!("{}\n", json!(entry)).as_bytes())
            .map_err(|error| self.unwritten(LEDGER, error))?;
        entries.insert(entry.key.clone(), entry);
        Ok(())
    }

    pub fn publish(&self, results: Results) -> Result<Comparison, Error> {
        let Results { title, asked, mut counted, others, has_verdicts, is_finished } = results;
        let variants = variant::merged(asked, counted.iter().map(|trial| trial.variant));
        counted.sort_by_key(|it| {
            (it.number, it.seed, variants.iter().position(|variant| *variant == it.variant))
        });
        let results: String =
            counted.iter().chain(&others).map(|trial| format!("{}\n", json!(trial))).collect();
        if !has_verdicts {
            counted.iter_mut().for_each(|trial| trial.scores.clear_verdict());
        }
        let comparison = Comparison::of(self.path.clone(), is_finished, &variants, &counted, &others);
        let summary = spreadsheet::summary(&comparison).map_err(|error| self.unwritten(SUMMARY, error))?;
        let page = report::page(title, &lock(&self.header).terms, &comparison, &counted)
            .map_err(|error| self.unwritten(REPORT, error))?;
        for (name, bytes) in [(RESULTS, results.as_bytes()), (SUMMARY, &summary), (REPORT, page.as_bytes())] {
            write_whole(&self.path.join(name), bytes).map_err(|error| self.unwritten(name, error))?;
        }
        Ok(comparison)
    }

    fn unwritten(&self, name: &str, error: impl std::fmt::Display) -> Error {
        Error::Failed(format!("cannot write {}: {error}", self.path.join(name).display()))
    }
}
