//! The tantivy index of a corpus: one entry for each passage.

mod queries;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tantivy::directory::MmapDirectory;
use tantivy::schema::{Field, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions};
use tantivy::{IndexReader, IndexWriter, ReloadPolicy, Term, doc};

use super::files::{File, Files};
use super::manifest::{self, Entry, Manifest};
use super::{CorpusError, Summary, credentials};
use crate::copies::Sketch;
use crate::document::PAGE_BREAK;
use crate::documents::{self, Contents, ReadError};
use crate::words::Language;
use crate::{Document, address, tables, title_links, words};

/// This is part of the index folder's name. Raise it when the same files would be indexed differently.
pub(super) const FORMAT: u32 = 8;
const ANALYZER: &str = "words";
const EXACT_ANALYZER: &str = "whitespace";
/// Every passage is found by this much of its document's keywords, and the first one by all of them.
const KEYWORD_BYTES: usize = 300;
const WRITER_BYTES: usize = 128 << 20;
const BYTES_PER_REPORT: u64 = 256 << 10;

pub(super) struct Index {
    folder: PathBuf,
    index: tantivy::Index,
    reader: IndexReader,
    /// The ids of the segments that were last fingerprinted, and their fingerprint.
    fingerprint: Mutex<(String, String)>,
    fields: Fields,
}

#[derive(Clone, Copy)]
struct Fields {
    file: Field,
    identity: Field,
    url: Field,
    title: Field,
    /// Each name under which a text may mention the title.
    name: Field,
    text: Field,
    words: Field,
    /// Codes such as `klm4471`, each in one spelling.
    codes: Field,
    /// The stems of the passage's own language, if that is not English, and that language's code.
    stems: Field,
    locations: Field,
    sketch: Field,
    page: Field,
    published: Field,
    /// The rows of tables in the passage, with their headers, as JSON.
    tables: Field,
    /// The number of the document within its file, then of the passage within its document.
    record: Field,
    part: Field,
}

fn schema() -> (Schema, Fields) {
    let indexing = TextFieldIndexing::default().set_index_option(IndexRecordOption::WithFreqs);
    let searched = TextOptions::default().set_indexing_options(indexing.clone().set_tokenizer(ANALYZER));
    // Most passages have none of these terms, so a field's length would say little.
    let exact = TextOptions::default()
        .set_indexing_options(indexing.set_tokenizer(EXACT_ANALYZER).set_fieldnorms(false));
    let mut schema = Schema::builder();
    let fields = Fields {
        file: schema.add_text_field("file", STRING | STORED),
        identity: schema.add_text_field("identity", STRING),
        url: schema.add_text_field("url", STORED),
        title: schema.add_text_field("title", searched.clone() | STORED),
        name: schema.add_text_field("name", STRING),
        text: schema.add_text_field("text", STORED),
        words: schema.add_text_field("words", searched),
        codes: schema.add_text_field("codes", exact.clone()),
        stems: schema.add_text_field("stems", exact),
        locations: schema.add_text_field("locations", STORED),
        sketch: schema.add_text_field("sketch", STORED),
        page: schema.add_u64_field("page", STORED),
        published: schema.add_text_field("published", STORED),
        tables: schema.add_text_field("tables", STORED),
        record: schema.add_u64_field("record", STORED),
        part: schema.add_u64_field("part", STORED),
    };
    (schema.build(), fields)
}

fn index_error(folder: &Path, reason: impl Display) -> CorpusError {
    CorpusError::Index { folder: folder.to_owned(), reason: reason.to_string() }
}

/// Returns the parts of a file's name that its title lacks, so that the title's words do not count once more.
fn beyond_title(file_names: &str, title: &str) -> String {
    let title = words::tokenise(title);
    let is_new = |word: &words::Word| title.iter().all(|known| known.term != word.term);
    let parts = file_names.split_whitespace().filter(|part| words::tokenise(part).iter().any(is_new));
    Vec::from_iter(parts).join(" ")
}

/// Makes other processes wait while this one writes.
fn lock(folder: &Path) -> std::io::Result<std::fs::File> {
    std::fs::create_dir_all(folder)?;
    let file = std::fs::File::create(folder.join("refresh.lock"))?;
    file.lock().map(|()| file)
}

/// Parses the files in parallel, since parsing takes longer than indexing.
fn parse_in_parallel(files: &[(&String, &File)]) -> Vec<Result<Contents, ReadError>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            files.iter().map(|(_, file)| scope.spawn(|| documents::open_file(&file.path))).collect();
        let crashed = |_| Err(documents::parser_crashed());
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(crashed)).collect()
    })
}

impl Index {
    pub fn open(folder: PathBuf) -> Result<Self, CorpusError> {
        let (schema, fields) = schema();
        let open = || -> tantivy::Result<_> {
            let _lock = lock(&folder)?;
            let index = tantivy::Index::open_or_create(MmapDirectory::open(&folder)?, schema)?;
            index.tokenizers().register(ANALYZER, words::analyzer());
            Ok((index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?, index))
        };
        let (reader, index) = open().map_err(|error| index_error(&folder, error))?;
        Ok(Self { folder, index, reader, fingerprint: Mutex::default(), fields })
    }

    pub fn refresh(&self, files: &Files, progress: &dyn Fn(u64, u64)) -> Result<Summary, CorpusError> {
        let manifest = self.update(files, progress).map_err(|error| index_error(&self.folder, error))?;
        let warnings = manifest::warnings(&manifest, files);
        let files = manifest.values().filter(|entry| !entry.is_other_kind).count();
        Ok(Summary { files, passages: self.reader.searcher().num_docs(), warnings })
    }

    fn update(&self, files: &Files, progress: &dyn Fn(u64, u64)) -> tantivy::Result<Manifest> {
        let _lock = lock(&self.folder)?;
        let payload = self.index.load_metas()?.payload;
        let manifest: Manifest =
            payload.map(|payload| serde_json::from_str(&payload)).transpose()?.unwrap_or_default();
        let is_current =
            |url: &String, entry: &Entry| files.get(url).is_some_and(|file| entry.is_current(file));
        let (mut manifest, stale): (Manifest, Manifest) =
            manifest.into_iter().partition(|(url, entry)| is_current(url, entry));
        let fresh: Vec<_> = files.iter().filter(|(url, _)| !manifest.contains_key(*url)).collect();

        if !stale.is_empty() || !fresh.is_empty() {
            // A single writer thread keeps passages in file order, which breaks ties between equal scores.
            let mut writer: IndexWriter = self.index.writer_with_num_threads(1, WRITER_BYTES)?;
            for url in stale.keys() {
                writer.delete_term(Term::from_field_text(self.fields.file, url));
            }
            let mut done = 0;
            let total = fresh.iter().map(|(_, file)| file.stamp.bytes).sum();
            for batch in fresh.chunks(2 * std::thread::available_parallelism().map_or(1, usize::from)) {
                progress(done, total);
                for (&(url, file), contents) in batch.iter().zip(parse_in_parallel(batch)) {
                    let entry =
                        self.add_file(&writer, url, file, contents, &|read| progress(done + read, total))?;
                    manifest.insert(url.clone(), entry);
                    done += file.stamp.bytes;
                }
            }
            let mut commit = writer.prepare_commit()?;
            commit.set_payload(&serde_json::to_string(&manifest)?);
            commit.commit()?;
            writer.wait_merging_threads()?;
            progress(total, total);
        }
        self.reader.reload()?;
        Ok(manifest)
    }

    fn add_file(
        &self,
        writer: &IndexWriter,
        url: &str,
        file: &File,
        contents: Result<Contents, ReadError>,
        progress: &dyn Fn(u64),
    ) -> tantivy::Result<Entry> {
        let name = file.path.display();
        let mut record = 0;
        let mut read = 0;
        let mut caveats = Vec::new();
        let mut withheld = 0;
        let add = |document: Document| {
            if credentials::matches_text(&document.text) {
                withheld += 1;
                return Ok(());
            }
            // The name of a file of records says nothing of any one of them.
            let names = if document.url == url { &*file.names } else { "" };
            self.add_document(writer, url, names, record, &document)?;
            let before = read;
            record += 1;
            read += document.text.len() as u64;
            if read / BYTES_PER_REPORT > before / BYTES_PER_REPORT && read < file.stamp.bytes {
                progress(read);
            }
            caveats.extend(document.caveat.map(|caveat| format!("{name}: {caveat}")));
            tantivy::Result::Ok(())
        };
        let is_other_kind = matches!(contents, Err(ReadError::UnsupportedKind));
        let retry_at = matches!(contents, Err(ReadError::Transient(_)))
            .then(|| std::time::SystemTime::now() + manifest::RETRY_AFTER);
        let mut warnings = match contents {
            Ok(contents) => documents::drain(contents, &name.to_string(), add)?,
            Err(ReadError::UnsupportedKind) => Vec::new(),
            Err(cause) => vec![format!("skipped {name}: {cause}")],
        };
        if withheld > 0 && record > 0 {
            warnings.push(format!("skipped {name}, {withheld} of its records: they hold keys or passwords"));
        } else if withheld > 0 {
            warnings.push(format!("skipped {name}: {}", credentials::CAUSE));
        } else if record == 0 && warnings.is_empty() && !is_other_kind {
            warnings.push(format!("skipped {name}: it has no text"));
        }
        warnings.append(&mut caveats);
        Ok(Entry { stamp: file.stamp.clone(), warnings, is_other_kind, retry_at })
    }

    fn add_document(
        &self,
        writer: &IndexWriter,
        file: &str,
        file_names: &str,
        record: u64,
        document: &Document,
    ) -> tantivy::Result<()> {
        let fields = self.fields;
        let identity = address::identity(&document.url);
        let mut page = document.page;
        let names = title_links::names_of(&document.title);
        let language = Language::of(&document.text);
        let sketch = Sketch::of(&document.text);
        let file_names = &*beyond_title(file_names, &document.title);
        for (range, part) in document.passage_ranges().into_iter().zip(0u64..) {
            let passage = &document.text[range.clone()];
            let keywords = &*document.keywords;
            let keywords =
                if part == 0 { keywords } else { &keywords[..keywords.floor_char_boundary(KEYWORD_BYTES)] };
            let searched =
                [&document.title, file_names, keywords, &document.searched_text(range.clone())].join("\n");
            let mut entry = doc!(
                fields.file => file,
                fields.identity => identity.as_str(),
                fields.url => document.url.as_str(),
                fields.title => document.title.as_str(),
                fields.text => passage,
                fields.words => searched.as_str(),
                fields.codes => Vec::from_iter(words::codes(&searched)).join(" "),
                fields.sketch => sketch.0.as_str(),
                fields.record => record,
                fields.part => part,
            );
            for name in &names {
                entry.add_text(fields.name, name);
            }
            if let Some(page) = &mut page {
                entry.add_u64(fields.page, u64::from(*page));
                *page += passage.matches(PAGE_BREAK).count() as u32;
            }
            if let Some(published) = &document.published {
                entry.add_text(fields.published, published);
            }
            if let Some(language) = language {
                let stems =
                    words::tokenise(&searched).into_iter().map(|word| language.term(&searched[word.range]));
                entry.add_text(fields.stems, Vec::from_iter(stems).join(" "));
                entry.add_text(fields.stems, language.code());
            }
            let locations = document.locations.of_slice(range.clone());
            if !locations.is_empty() {
                entry.add_text(fields.locations, serde_json::to_string(&locations)?);
            }
            let tables = tables::of_slice(&document.tables, range);
            if !tables.is_empty() {
                entry.add_text(fields.tables, serde_json::to_string(&tables)?);
            }
            writer.add_document(entry)?;
        }
        Ok(())
    }
}
