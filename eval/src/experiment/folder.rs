//! An experiment's output folder, which is also what it resumes from.

mod header;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use corrobora_agents::sharing::digest;
use corrobora_runtime::files::write_atomic;
use corrobora_runtime::fingerprint::{self, Inputs};
use corrobora_runtime::lock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::trial::Trial;
use super::{Comparison, Error, Variant, variant};
use crate::datasets::questions::Question;
use crate::report::{self, summary_csv};
use header::Header;
pub use header::{SettingValues, Setup, label_paths};

const FORMAT_VERSION: u32 = 2;
const HEADER: &str = "experiment.json";
const LEDGER: &str = "ledger.jsonl";
const RESULTS: &str = "results.jsonl";
const SUMMARY: &str = "summary.csv";
const REPORT: &str = "report.html";

fn unusable_folder(folder: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Input(format!("cannot use {}: {problem}", folder.display()))
}

/// Returns `None` if the folder holds no experiment, and otherwise that experiment's snapshot, if it has one.
pub fn snapshot(folder: &Path) -> Result<Option<Option<Value>>, Error> {
    let ledger = fs::read(folder.join(LEDGER)).unwrap_or_default();
    let mut entries =
        ledger.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
    let has_answer = entries.any(|entry| entry.trial.is_some());
    // With no answer to lose, the model may be corrected, and the defaults that followed from it must not stay.
    Ok(Header::read(folder)?
        .map(|header| header.snapshot)
        .filter(|snapshot| has_answer || snapshot.is_none()))
}

/// Whether the experiment has had a Judge.
pub fn has_judge(folder: &Path) -> Result<bool, Error> {
    Ok(Header::read(folder)?.is_some_and(|header| header.terms.contains_key("judge.model")))
}

pub fn holds_experiment(folder: &Path) -> bool {
    folder.join(HEADER).exists() && folder.join(LEDGER).exists()
}

/// Lists the files that an experiment writes in this folder.
pub fn outputs(folder: &Path) -> Vec<PathBuf> {
    Vec::from([HEADER, LEDGER, RESULTS, SUMMARY, REPORT].map(|name| folder.join(name)))
}

pub fn has_fingerprints(folder: &Path) -> Result<bool, Error> {
    Ok(Header::read(folder)?.is_some_and(|header| !header.fingerprints.is_empty()))
}

/// Whether a Judge with this model gives no verdicts. The default model's are no better than rule-based
/// scores, as `docs/measurements.md` shows, and the rest of its family are smaller.
pub fn is_too_weak_for_verdicts(model: &Value) -> bool {
    model.as_str().is_some_and(|name| name.starts_with("HuggingFaceTB/SmolLM2-"))
}

/// Identifies a run by its content, so that questions may be added, reordered or left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    /// The digest of the question's text, and how many earlier questions in the file have the same text.
    pub question: (String, usize),
    pub seed: u64,
    pub variant: Variant,
}

/// A line of the ledger, which is append-only. The last line for a key replaces earlier ones.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub key: Key,
    pub run_id: String,
    /// The trial is absent until the run has ended.
    pub trial: Option<Trial>,
    /// A hash of the answers, rubrics and options that the run was scored with.
    #[serde(rename = "marking")]
    pub scoring_hash: String,
}

pub struct Folder {
    path: PathBuf,
    header: Mutex<Header>,
    /// The file is locked for as long as it is open.
    ledger: Mutex<(File, HashMap<Key, Entry>)>,
}

/// Every run that has ended in a folder.
pub struct Results<'a> {
    /// The title names the question file.
    pub title: &'a str,
    /// These variants have a row in the table even if they have no run.
    pub asked: &'a [Variant],
    pub counted: Vec<Trial>,
    /// These trials go into `results.jsonl`, but not into the table.
    pub others: Vec<Trial>,
    /// Whether the table shows verdicts. If no Judge is in use, only some of the runs might have one.
    pub has_verdicts: bool,
    pub is_finished: bool,
}

/// Returns [`Key::question`] for each question.
pub fn names(questions: &[Question]) -> Vec<(String, usize)> {
    let mut seen = HashMap::new();
    let mut names = Vec::new();
    for Question { question, .. } in questions {
        names.push((digest(question), *seen.entry(question).and_modify(|count| *count += 1).or_insert(0)));
    }
    names
}

/// The part of a folder's contents that a set-up may resume from.
#[derive(Default)]
struct StoredState {
    /// The header is `None` if the experiment starts afresh.
    header: Option<Header>,
    entries: HashMap<Key, Entry>,
    /// The entries for these keys now differ from the ledger's.
    amended_keys: Vec<Key>,
}

/// Returns the folder's entries if this set-up may resume from them. It writes nothing.
pub fn entries(path: &Path, setup: &Setup) -> Result<HashMap<Key, Entry>, Error> {
    Ok(StoredState::read(path, setup)?.entries)
}

fn changed_setup(folder: &Path, change: &str) -> Error {
    unusable_folder(folder, format!("{change}; change it back, or give another output folder"))
}

impl StoredState {
    fn read(path: &Path, setup: &Setup) -> Result<Self, Error> {
        let Some(header) = Header::read(path)? else {
            for name in [LEDGER, RESULTS, SUMMARY, REPORT] {
                if fs::metadata(path.join(name)).is_ok_and(|file| file.len() > 0) {
                    let problem =
                        format!("it has no experiment to resume, and its `{name}` would be replaced");
                    return Err(unusable_folder(path, format!("{problem}; give another output folder")));
                }
            }
            return Ok(Self::default());
        };
        let ledger = match fs::read(path.join(LEDGER)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(unusable_folder(path, format!("{LEDGER}: {error}")));
            }
            ledger => ledger.unwrap_or_default(),
        };
        // A line that a crash truncated is skipped, which only makes its run resume.
        let lines = ledger.split(|&byte| byte == b'\n');
        let entries = lines.filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
        let entries = entries.map(|entry| (entry.key.clone(), entry)).collect();
        let mut stored = Self { header: Some(header), entries, amended_keys: Vec::new() };
        stored.drop_weak_verdicts();
        match stored.header.as_ref().and_then(|header| header.first_change(setup)) {
            // With no answer to lose, a mistyped setting may be corrected.
            Some(_) if stored.entries.values().all(|entry| entry.trial.is_none()) => Ok(Self::default()),
            Some(change) => Err(changed_setup(path, &change)),
            None => Ok(stored),
        }
    }

    /// Drops a weak Judge's verdicts. If it gave no other scores, another Judge may then replace it.
    fn drop_weak_verdicts(&mut self) {
        let Some(header) = &mut self.header else { return };
        if !header.terms.get("judge.model").is_some_and(is_too_weak_for_verdicts) {
            return;
        }
        let mut has_other_scores = false;
        for (key, entry) in &mut self.entries {
            let Some(Trial { scores, .. }) = &mut entry.trial else { continue };
            has_other_scores |= scores.rubric.or(scores.citation_recall).is_some();
            if scores.correct.is_some() {
                scores.clear_verdict();
                self.amended_keys.push(key.clone());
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
        let unwritable = |error| Error::Input(format!("cannot write to {}: {error}", path.display()));
        // The folder is checked before anything is written, and read again under the lock.
        StoredState::read(path, setup)?;
        fs::create_dir_all(path).map_err(unwritable)?;
        let file = File::options().create(true).read(true).append(true).open(path.join(LEDGER));
        let mut file = file.map_err(unwritable)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Input(format!("another experiment is at work in {}", path.display()))
            }
            TryLockError::Error(error) => unwritable(error),
        })?;
        let StoredState { header, entries, amended_keys } = StoredState::read(path, setup)?;
        // The line break ends any truncated line.
        if entries.is_empty() { file.set_len(0) } else { file.write_all(b"\n") }.map_err(unwritable)?;
        for key in &amended_keys {
            writeln!(file, "{}", json!(entries[key])).map_err(unwritable)?;
        }
        // A Judge's settings are kept even if this set-up has none, since they apply to the scores that it gave.
        let (mut terms, fingerprints) = header.map(|it| (it.terms, it.fingerprints)).unwrap_or_default();
        terms.extend(setup.terms.clone());
        let header = Header { version: FORMAT_VERSION, terms, snapshot: Some(snapshot), fingerprints };
        header.write(path).map_err(unwritable)?;
        Ok(Self { path: path.to_owned(), header: Mutex::new(header), ledger: Mutex::new((file, entries)) })
    }

    /// Checks and stores the fingerprints of the files that the next runs will use.
    pub fn record_inputs(&self, inputs: &Inputs) -> Result<(), Error> {
        let mut header = lock(&self.header);
        if let Some(change) = fingerprint::first_change(inputs, &header.fingerprints) {
            return Err(changed_setup(&self.path, &change));
        }
        header.fingerprints.extend(fingerprint::fingerprints(inputs));
        header.write(&self.path).map_err(|error| self.write_error(HEADER, error))
    }

    pub fn entries(&self) -> HashMap<Key, Entry> {
        lock(&self.ledger).1.clone()
    }

    pub fn entry(&self, key: &Key) -> Option<Entry> {
        lock(&self.ledger).1.get(key).cloned()
    }

    /// Returns the run ids for this question and seed in every other variant that the folder has had.
    pub fn reuse_from(&self, key: &Key) -> Vec<String> {
        let (_, entries) = &*lock(&self.ledger);
        let is_sibling = |it: &Key| it.seed == key.seed && it.question == key.question && it != key;
        entries.values().filter(|entry| is_sibling(&entry.key)).map(|entry| entry.run_id.clone()).collect()
    }

    pub fn record(&self, entry: Entry) -> Result<(), Error> {
        let (file, entries) = &mut *lock(&self.ledger);
        let line = format!("{}\n", json!(entry));
        file.write_all(line.as_bytes()).map_err(|error| self.write_error(LEDGER, error))?;
        entries.insert(entry.key.clone(), entry);
        Ok(())
    }

    pub fn publish(&self, results: Results) -> Result<Comparison, Error> {
        let Results { title, asked, mut counted, others, has_verdicts, is_finished } = results;
        let variants = variant::table_order(asked, counted.iter().map(|trial| trial.variant));
        let row_of = |trial: &Trial| variants.iter().position(|variant| *variant == trial.variant);
        counted.sort_by_key(|trial| (trial.number, trial.seed, row_of(trial)));
        let results: String = counted.iter().chain(&others).map(|it| format!("{}\n", json!(it))).collect();
        if !has_verdicts {
            counted.iter_mut().for_each(|trial| trial.scores.clear_verdict());
        }
        let comparison = Comparison::new(self.path.clone(), is_finished, &variants, &counted, &others);
        let summary = summary_csv::render(&comparison).map_err(|error| self.write_error(SUMMARY, error))?;
        let html = report::render_html(title, &lock(&self.header).terms, &comparison, &counted)
            .map_err(|error| self.write_error(REPORT, error))?;
        for (name, bytes) in [(RESULTS, results.as_bytes()), (SUMMARY, &summary), (REPORT, html.as_bytes())] {
            write_atomic(&self.path.join(name), bytes).map_err(|error| self.write_error(name, error))?;
        }
        Ok(comparison)
    }

    fn write_error(&self, name: &str, error: impl std::fmt::Display) -> Error {
        Error::Failed(format!("cannot write {}: {error}", self.path.join(name).display()))
    }
}
