use std::cell::Cell;
use std::fs;

use super::*;
use crate::documents::tests::{docx, utf16};

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, bytes)| folder.write(name, bytes));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("corpus").join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn open(&self) -> Result<(Corpus, Summary), CorpusError> {
        let corpus = Corpus::open(&[self.path("")], &self.0.path().join("indexes"))?;
        let summary = corpus.refresh(&|_, _| ())?;
        Ok((corpus, summary))
    }
}

async fn titles(corpus: &Corpus, query: &str) -> Vec<String> {
    let found = corpus.search(&SearchRequest::new(query, 10)).await.unwrap();
    found.into_iter().map(|document| document.title).collect()
}

#[tokio::test]
async fn each_kind_of_file_is_found_by_its_words_and_has_a_link_that_opens_it() {
    let folder = Folder::with(&[
        ("notes/Q3 plan.md", b"---\ntags: x\n---\n# The plan\n\nWe are hiring bakers."),
        ("bridge.TXT", "Cầu Long Biên opened in 1903. 长江大桥在武汉。".as_bytes()),
        ("rows.jsonl", br#"{"title": "Mill", "url": "https://example.org/mill", "text": "It grinds oats."}"#),
    ]);
    let (corpus, summary) = folder.open().unwrap();
    assert_eq!(summary, Summary { files: 3, passages: 3, warnings: Vec::new() });
    assert_eq!(titles(&corpus, "Who grinds (oat*)? title:\"").await, ["Mill"]);
    assert_eq!(titles(&corpus, "cau long bien").await, ["bridge"]);
    assert_eq!(titles(&corpus, "大桥在哪里").await, ["bridge"]);
    assert!(titles(&corpus, "?!").await.is_empty());

    let plan = corpus.search(&SearchRequest::new("hire a baker", 1)).await.unwrap().remove(0);
    assert_eq!((plan.title.as_str(), plan.text.as_str()), ("The plan", "We are hiring bakers."));
    assert!(plan.url.ends_with("/notes/Q3%20plan.md"));
    assert!(url::Url::parse(&plan.url).unwrap().to_file_path().unwrap().is_file());
}

#[tokio::test]
async fn only_changed_files_are_read_again() {
    let folder = Folder::with(&[("a.txt", b"oats"), ("b.txt", b"barley"), ("c.txt", b"spelt")]);
    let (corpus, _) = folder.open().unwrap();
    let bytes_read = || {
        let total = Cell::new(None);
        corpus.refresh(&|_, bytes| total.set(Some(bytes))).unwrap();
        total.get()
    };
    assert_eq!(bytes_read(), None);

    folder.write("a.txt", b"wheat");
    fs::remove_file(folder.path("b.txt")).unwrap();
    assert_eq!(bytes_read(), Some(5));
    assert!(titles(&corpus, "oats barley").await.is_empty());
    assert_eq!(titles(&corpus, "wheat spelt").await.len(), 2);
}

#[tokio::test]
async fn opening_a_url_gives_back_all_of_its_text() {
    let long = (0..300).map(|n| format!("Fact {n} is here.")).collect::<Vec<_>>().join(" ");
    let row = |url: &str, text: &str| serde_json::json!({"title": "T", "url": url, "text": text}).to_string();
    let rows =
        [row("https://example.org/a", &long), row("https://example.org/a#more", "The end.")].join("\n");
    let (corpus, summary) = Folder::with(&[("rows.jsonl", rows.as_bytes())]).open().unwrap();
    assert!(summary.passages > 4);
    let whole = corpus.open("https://example.org/a").await.unwrap().unwrap();
    assert_eq!(whole.text, format!("{long}\n\nThe end."));
    assert!(corpus.open("file:///etc/passwd").await.is_err());
}

#[tokio::test]
async fn files_read_the_same_however_they_were_saved() {
    let clean = "{\"title\": \"Café\", \"url\": \"u\", \"text\": \"Crème is sold.\"}\n";
    for saved in [
        format!("\u{feff}\r\n{}\r\n", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace("title", "Title").replace("text", "TEXT").into_bytes(),
        utf16(&format!("\u{feff}{clean}")),
        encoding_rs::WINDOWS_1252.encode(clean).0.into_owned(),
    ] {
        let folder = Folder::with(&[("rows.JSONL", &saved)]);
        let (corpus, summary) = folder.open().unwrap();
        let found = corpus.search(&SearchRequest::new("creme", 5)).await.unwrap();
        assert_eq!(found, [Document::new("u", "Café", "Crème is sold.")]);
        assert!(summary.warnings.is_empty());
    }
}

#[test]
fn what_is_skipped_is_named_each_time_and_an_empty_corpus_is_an_error() {
    let folder = Folder::with(&[
        ("rows.jsonl", b"{\"text\": \"ok\"}\n{\"text\": oops}\n{\"title\": \"T\"}"),
        ("photo.png", b"\x89PNG\0\0\0\x0dIHDR"),
    ]);
    for _ in 0..2 {
        let warnings = folder.open().unwrap().1.warnings;
        assert!(warnings[0].ends_with("rows.jsonl, line 2: it is not valid JSON at column 10"));
        assert!(warnings[1].ends_with("rows.jsonl, line 3: it has no `text`"));
        assert!(warnings[2].contains("photo.png"));
    }
    let error = Folder::with(&[("zeros.txt", b"\0\0\0\x01")]).open().err().unwrap().to_string();
    assert!(error.contains("has no text to search"), "{error}");
    assert!(error.ends_with("zeros.txt: it is not text"), "{error}");
}

#[tokio::test]
async fn following_gives_one_passage_for_each_new_name_chosen_by_the_words_around_it() {
    let rows = [
        ("Dunmore Mill", "It grinds oats."),
        ("Tarn (band)", "They play jazz."),
        ("Tarn (river)", "It drives many wheels."),
        ("Ada Keel", "She was born in Leeds."),
        ("Holm", "It is an island."),
    ];
    let rows = rows.map(|(title, text)| serde_json::json!({"title": title, "text": text}).to_string());
    let folder = Folder::with(&[("rows.jsonl", rows.join("\n").as_bytes())]);
    let (corpus, _) = folder.open().unwrap();
    let quote = "Ada Keel built Dunmore Mill on Holm, where the Tarn turns its wheels for Ada Keel.";
    let context =
        LinkContext { quotes: vec![("Dunmore Mill".into(), quote.into())], followed: vec!["Holm".into()] };
    let followed = async |limit| {
        let found = corpus.follow(SearchRequest::new("Who was born in Leeds?", limit), context.clone()).await;
        Vec::from_iter(found.unwrap().into_iter().map(|document| document.title))
    };
    assert_eq!(followed(9).await, ["Ada Keel", "Tarn (river)"]);
    assert_eq!(followed(1).await, ["Ada Keel"]);
}

#[tokio::test]
async fn a_row_far_down_a_table_is_found_by_its_column_and_comes_with_its_header() {
    let names = ["Pier", "Length (m)", "Passengers a day"].map(String::from);
    let body = (0..600).map(|n| [format!("Pier P{n}"), (10_000 + n).to_string(), (20_000 + n).to_string()]);
    let rows = Vec::from_iter([names].into_iter().chain(body));
    let written = |before: &str, between: &str, after: &str| {
        String::from_iter(rows.iter().map(|row| format!("{before}{}{after}", row.join(between))))
    };
    let markdown = written("", " | ", "\n").replacen('\n', "\n-|-|-\n", 1);
    let html =
        format!("<!doctype html><title>Piers</title><table>{}</table>", written("<tr><td>", "<td>", ""));
    let word = written("<w:tr><w:tc><w:t>", "</w:t></w:tc><w:tc><w:t>", "</w:t></w:tc></w:tr>");
    let word = docx(&format!("<w:tbl>{word}</w:tbl>"));
    for (name, bytes) in [("a.md", markdown.into_bytes()), ("a.html", html.into_bytes()), ("a.docx", word)] {
        let folder = Folder::with(&[(name, &bytes)]);
        let (corpus, _) = folder.open().unwrap();
        let request = SearchRequest::new("Which has 20555 passengers a day?", 1);
        let passage = corpus.search(&request).await.unwrap().remove(0);
        assert!(passage.text.contains("Pier P555 | 10555 | 20555"), "{name}: {}", passage.text);
        for sentence in passage.sentence_ranges() {
            assert_eq!(passage.table_header_at(sentence.start), Some("Pier | Length (m) | Passengers a day"));
        }
        let whole = corpus.open(&passage.url).await.unwrap().unwrap();
        assert!(whole.text.contains(&passage.text));
        let whole = Document { sketch: Default::default(), ..whole };
        assert_eq!(whole, crate::documents::read_file(&folder.path(name)).unwrap().0);
    }
}

#[tokio::test]
async fn an_index_in_an_older_format_is_built_anew() {
    let folder = Folder::with(&[("mill.txt", b"It grinds oats.")]);
    let roots = [folder.path("").canonicalize().unwrap()];
    for format in 1..index::FORMAT {
        let name = blake3::hash(format!("{format} {roots:?}").as_bytes()).to_hex();
        let older = folder.0.path().join("indexes").join(&name[..16]);
        fs::create_dir_all(&older).unwrap();
        let mut schema = tantivy::schema::Schema::builder();
        schema.add_text_field("text", tantivy::schema::STORED);
        tantivy::Index::create_in_dir(older, schema.build()).unwrap();
    }
    assert_eq!(titles(&folder.open().unwrap().0, "oats").await, ["mill"]);
}

#[tokio::test]
async fn records_that_differ_by_their_dates_are_found_and_opened_with_them() {
    let record =
        |url: &str, date: &str| format!(r#"{{"url": "{url}", "date": "{date}", "text": "The fare rose."}}"#);
    let records =
        [record("https://a.test/", "2019-04-01"), record("https://b.test/", "02.11.2024")].join("\n");
    let folder = Folder::with(&[("fares.jsonl", records.as_bytes())]);
    let (corpus, _) = folder.open().unwrap();
    let found = corpus.search(&SearchRequest::new("fare", 5)).await.unwrap();
    let dates = Vec::from_iter(found.iter().map(|notice| notice.published.as_deref()));
    assert_eq!(dates, [Some("2019-04-01"), Some("2024-11-02")]);
    assert_eq!(corpus.open("https://b.test/").await.unwrap().unwrap().published, found[1].published);
}

#[tokio::test]
async fn every_word_of_a_long_query_counts() {
    let folder = Folder::with(&[("mill.txt", b"It grinds oats."), ("ferry.txt", b"It carries zinc.")]);
    let (corpus, _) = folder.open().unwrap();
    let filler = String::from_iter((0..3000).map(|number| format!("word{number} ")));
    assert_eq!(titles(&corpus, &format!("{filler} zinc")).await, ["ferry"]);
}
