//! An experiment's output folder, which is also what it resumes from.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use corrobora_runtime::files::write_whole;
use corrobora_runtime::lock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::trial::Trial;
use super::{Comparison, Error, Variant, report, spreadsheet};
use crate::questions::Question;
use crate::sharing;

const FORMAT_VERSION: u32 = 2;
const HEADER: &str = "experiment.json";
const LEDGER: &str = "ledger.jsonl";
const RESULTS: &str = "results.jsonl";
const SUMMARY: &str = "summary.csv";
const REPORT: &str = "report.html";

/// The settings that results depend on, by name.
pub type Terms = BTreeMap<String, Value>;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    terms: Terms,
    /// The defaults and prompts that it began with. Format 1 has none.
    #[serde(default)]
    snapshot: Option<Value>,
}

impl Header {
    fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let Ok(bytes) = fs::read(folder.join(HEADER)) else { return Ok(None) };
        let mut header: Self =
            serde_json::from_slice(&bytes).map_err(|error| refused(folder, format!("{HEADER}: {error}")))?;
        if header.version > FORMAT_VERSION {
            return Err(refused(folder, "a later release made it; upgrade Corrobora"));
        }
        if header.version == 1 {
            migrate_format_1(&mut header.terms);
        }
        Ok(Some(header))
    }
}

/// Format 1 held absolute paths, and left out the defaults of the sources.
fn migrate_format_1(terms: &mut Terms) {
    let is_unset =
        |terms: &Terms, name: &str| terms.get(name).is_none_or(|it| it.is_null() || *it == json!([]));
    if is_unset(terms, "corpus") && is_unset(terms, "search") {
        terms.insert("search".into(), json!(["wikipedia"]));
    }
    for (name, default) in [("open_results", true), ("jina", false)] {
        if is_unset(terms, name) {
            terms.insert(name.into(), default.into());
        }
    }
    terms.values_mut().for_each(label_paths);
}

/// Replaces each absolute path by its [label](sharing::path_label), since the folder is passed on.
pub fn label_paths(term: &mut Value) {
    match term {
        Value::String(text) => *text = sharing::path_label(text),
        Value::Array(items) => items.iter_mut().for_each(label_paths),
        _ => {}
    }
}

fn refused(folder: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Input(format!("cannot use {}: {problem}", folder.display()))
}

/// `None` if the folder holds no experiment, and otherwise that experiment's snapshot, if it has one.
pub fn snapshot(folder: &Path) -> Result<Option<Option<Value>>, Error> {
    Ok(Header::read(folder)?.map(|header| header.snapshot))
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
    terms: Terms,
    /// The file is locked for as long as it is open.
    ledger: Mutex<(File, HashMap<Key, Entry>)>,
}

pub fn digest(value: impl Serialize) -> String {
    Sha256::digest(json!(value).to_string())[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each one's part of a [`Key`].
pub fn names(questions: &[Question]) -> Vec<(String, usize)> {
    let mut seen = HashMap::new();
    let name = |it: &Question| {
        (digest(&it.question), *seen.entry(it.question.clone()).and_modify(|n| *n += 1).or_insert(0))
    };
    questions.iter().map(name).collect()
}

/// What `path` holds, if these terms may go on from it. Nothing is written.
pub fn entries(path: &Path, terms: &Terms) -> Result<HashMap<Key, Entry>, Error> {
    let refused = |problem: String| refused(path, problem);
    let Some(header) = Header::read(path)? else {
        let is_taken = |name: &&str| fs::metadata(path.join(name)).is_ok_and(|it| it.len() > 0);
        return [LEDGER, RESULTS, SUMMARY, REPORT].into_iter().find(is_taken).map_or(
            Ok(HashMap::new()),
            |name| {
                Err(refused(format!(
                    "it has no experiment to resume, and its `{name}` would be replaced; give another --out"
                )))
            },
        );
    };
    let ledger = match fs::read(path.join(LEDGER)) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            return Err(refused(format!("{LEDGER}: {error}")));
        }
        ledger => ledger.unwrap_or_default(),
    };
    // A line that a crash cut short only has its run taken up again.
    let lines =
        ledger.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
    let entries: HashMap<_, _> = lines.map(|entry| (entry.key.clone(), entry)).collect();
    match header.terms.iter().find(|(name, was)| terms.get(*name).is_some_and(|now| now != *was)) {
        // With no answer to lose, a mistyped setting may be corrected.
        Some(_) if entries.values().all(|entry| entry.trial.is_none()) => Ok(HashMap::new()),
        Some((name, was)) => {
            Err(refused(format!("`{name}` has changed from {was}; change it back, or give another --out")))
        }
        None => Ok(entries),
    }
}

impl Folder {
    pub fn open(path: &Path, terms: Terms, snapshot: Value) -> Result<Self, Error> {
        let unusable = |error| Error::Input(format!("cannot write to {}: {error}", path.display()));
        entries(path, &terms)?;
        fs::create_dir_all(path).map_err(unusable)?;
        let mut file =
            File::options().create(true).read(true).append(true).open(path.join(LEDGER)).map_err(unusable)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Input(format!("another experiment is at work in {}", path.display()))
            }
            TryLockError::Error(error) => unusable(error),
        })?;
        let entries = entries(path, &terms)?;
        // The line break ends any line that was cut short.
        if entries.is_empty() { file.set_len(0) } else { file.write_all(b"\n") }.map_err(unusable)?;
        let header = format!(
            "{:#}\n",
            json!(Header { version: FORMAT_VERSION, terms: terms.clone(), snapshot: Some(snapshot) })
        );
        write_whole(&path.join(HEADER), header.as_bytes()).map_err(unusable)?;
        Ok(Self { path: path.to_owned(), terms, ledger: Mutex::new((file, entries)) })
    }

    pub fn entry(&self, key: &Key) -> Option<Entry> {
        lock(&self.ledger).1.get(key).cloned()
    }

    /// The runs of this question and seed in every other variant that the folder has had.
    pub fn lenders(&self, key: &Key) -> Vec<String> {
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

    /// `title` names the questions.
    pub fn publish(
        &self,
        title: &str,
        variants: &[Variant],
        trials: &[Trial],
        is_finished: bool,
    ) -> Result<Comparison, Error> {
        let comparison = Comparison::of(self.path.clone(), is_finished, variants, trials);
        let results: String = trials.iter().map(|trial| format!("{}\n", json!(trial))).collect();
        let summary = spreadsheet::summary(&comparison).map_err(|error| self.unwritten(SUMMARY, error))?;
        let page = report::page(title, &self.terms, &comparison, trials)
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
