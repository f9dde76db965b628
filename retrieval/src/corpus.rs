//! A user's own files as a [`Source`], through a tantivy index that follows their changes.

pub(crate) mod credentials;
mod files;
mod index;
mod manifest;
mod roots;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

pub use crate::documents::is_readable;
use crate::source::SearchResult;
use crate::title_links::LinkContext;
use crate::{Document, SearchRequest, Source, SourceError};
use index::Index;

#[derive(Debug, thiserror::Error)]
pub enum CorpusError {
    /// The user must correct a path or a file.
    #[error("{0}")]
    Unusable(String),
    #[error(
        "cannot use the index in {folder}: {reason}; check the disk, or delete that folder to rebuild it"
    )]
    Index { folder: PathBuf, reason: String },
}

/// What a refresh found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub files: usize,
    pub passages: u64,
    /// Files and lines that were skipped, each with its cause.
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Corpus {
    roots: Vec<PathBuf>,
    withheld: Vec<PathBuf>,
    index: Arc<Index>,
    /// The URLs of this corpus's roots, and those of the corpus that it is a copy of.
    aliases: Option<Arc<[Vec<String>; 2]>>,
}

/// Returns the absolute form of a corpus path, which must exist.
pub fn locate(path: &Path) -> Result<PathBuf, CorpusError> {
    path.canonicalize().map_err(|error| {
        let problem =
            if path.exists() { format!("cannot be read ({error})") } else { "does not exist".into() };
        CorpusError::Unusable(format!(
            "the corpus {} {problem}; give the setting `corpus` a file or a folder of documents",
            path.display()
        ))
    })
}

/// Lists the files under these roots that are not hidden, named like credentials or withheld. It blocks.
pub fn files(roots: &[PathBuf], withheld: &[PathBuf]) -> Vec<PathBuf> {
    files::scan(roots, withheld).0.into_values().map(|file| file.path).collect()
}

impl Corpus {
    /// Opens the index of these files and folders, kept under `indexes`. It blocks, and the index
    /// is empty or stale until it is [refreshed](Self::refresh).
    pub fn open(paths: &[PathBuf], indexes: &Path) -> Result<Self, CorpusError> {
        Self::open_without(paths, &[], indexes)
    }

    /// Opens the index like [`Self::open`], but leaves out the `withheld` files and folders.
    pub fn open_without(
        paths: &[PathBuf],
        withheld: &[PathBuf],
        indexes: &Path,
    ) -> Result<Self, CorpusError> {
        let mut roots = paths.iter().map(|path| locate(path)).collect::<Result<Vec<_>, _>>()?;
        roots.sort();
        roots.dedup();
        // The whole corpus keeps an index of its own, so that the two are not rewritten in turn.
        let part = if withheld.is_empty() { "" } else { " in part" };
        // Scans read differently once Tesseract is installed or has other languages.
        let ocr =
            crate::documents::ocr_languages().map(|languages| format!(" {languages}")).unwrap_or_default();
        let name = blake3::hash(format!("{} {roots:?}{part}{ocr}", index::FORMAT).as_bytes()).to_hex();
        let index = Arc::new(Index::open(indexes.join(&name[..16]))?);
        Ok(Self { index, roots, withheld: withheld.to_vec(), aliases: None })
    }

    /// Reads the files that are new or changed and forgets those that are gone. It blocks.
    /// `progress` gets the bytes done and to do, and is not called if nothing changed.
    pub fn refresh(&self, progress: &dyn Fn(u64, u64)) -> Result<Summary, CorpusError> {
        let (files, mut warnings) = files::scan(&self.roots, &self.withheld);
        let mut summary = self.index.refresh(&files, progress)?;
        summary.warnings.append(&mut warnings);
        if summary.passages == 0 {
            let roots: Vec<String> = self.roots.iter().map(|root| root.display().to_string()).collect();
            let advice = match self.withheld.is_empty() {
                true => "add some documents",
                false => "files that hold the answers are left out, so add some documents",
            };
            let cause = summary.warnings.first().map_or(advice, String::as_str);
            return Err(CorpusError::Unusable(format!(
                "the corpus {} has no text to search: {cause}",
                roots.join(", ")
            )));
        }
        Ok(summary)
    }

    /// Returns a passage of each document whose title the query or the context mentions, best for the query first.
    pub async fn follow(&self, request: SearchRequest, context: LinkContext) -> SearchResult {
        Ok(self.with_aliased_urls(self.query_index(move |index| index.follow(&request, &context)).await?))
    }

    /// Returns the whole text that the index now holds under this URL.
    pub async fn document(&self, url: &str) -> Result<Option<Document>, SourceError> {
        let wanted =
            self.aliases.as_deref().map_or(url.to_owned(), |[own, others]| roots::rebase(url, others, own));
        let found = self.query_index(move |index| index.document(&wanted)).await?;
        Ok(self.with_aliased_urls(Vec::from_iter(found)).pop())
    }

    pub fn root_urls(&self) -> Vec<String> {
        roots::urls(&self.roots)
    }

    /// Gives the files the URLs that they have under another corpus's [roots](Self::root_urls).
    pub fn as_copy_of(self, root_urls: Vec<String>) -> Self {
        Self { aliases: Some(Arc::new([self.root_urls(), root_urls])), ..self }
    }

    /// Returns a digest that is the same for every copy of these passages, wherever the files are.
    pub async fn fingerprint(&self) -> Result<String, SourceError> {
        let own = self.root_urls();
        let numbers = Vec::from_iter((0..own.len()).map(|number| number.to_string()));
        self.query_index(move |index| index.fingerprint(|url| roots::rebase(url, &own, &numbers))).await
    }

    fn with_aliased_urls(&self, mut documents: Vec<Document>) -> Vec<Document> {
        if let Some([own, others]) = self.aliases.as_deref() {
            for document in &mut documents {
                document.url = roots::rebase(&document.url, own, others);
            }
        }
        documents
    }

    async fn query_index<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Index) -> tantivy::Result<T> + Send + 'static,
    ) -> Result<T, SourceError> {
        let index = self.index.clone();
        let found = tokio::task::spawn_blocking(move || query(&index)).await;
        let failed = |reason: String| SourceError::new(format!("the corpus index failed: {reason}"));
        found.map_err(|error| failed(error.to_string()))?.map_err(|error| failed(error.to_string()))
    }
}

#[async_trait]
impl Source for Corpus {
    async fn search(&self, request: &SearchRequest) -> SearchResult {
        let request = request.clone();
        Ok(self.with_aliased_urls(self.query_index(move |index| index.search(&request)).await?))
    }

    /// Never returns `None`, since a record's URL is only a label and must not cause a web request.
    async fn open(&self, url: &str) -> Result<Option<Document>, SourceError> {
        let found = self.document(url).await?;
        found.map(Some).ok_or_else(|| SourceError::new(format!("{url} is not in the corpus")))
    }

    fn description(&self) -> &str {
        "the user's own documents"
    }
}

#[cfg(test)]
mod search_tests;
#[cfg(test)]
mod tests;
