//! Reads an EPUB book's chapters in the order of its spine.

use std::collections::{HashMap, HashSet};
use std::io::{Cursor, Read};

use percent_encoding::percent_decode_str;
use roxmltree::Node;
use url::Url;
use zip::ZipArchive;

use super::html::{self, Styles};
use super::parts::{Parts, under_last_heading};
use super::{Article, MAX_BYTES, ReadError, charset, invalid};
use crate::{dates, xml};

const CONTAINER: &str = "META-INF/container.xml";
const ENCRYPTION: &str = "META-INF/encryption.xml";
/// Each chapter gets a copy of the book's styles, so only this much CSS is read.
const MAX_STYLE_BYTES: usize = 256 << 10;

struct Book {
    archive: ZipArchive<Cursor<Vec<u8>>>,
    /// How many more bytes may be unpacked.
    budget: u64,
}

pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, ReadError> {
    let archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| invalid(format!("it is damaged or cut short ({error})")))?;
    let mut book = Book { archive, budget: MAX_BYTES };
    let package_path = book.package_path()?;
    let package = book.required_text(&package_path)?;
    let package = xml::parse(&package).map_err(invalid)?;
    let elements = |name: &'static str| package.descendants().filter(move |node| node.has_tag_name(name));
    let path_of = |item: Node| resolve(&package_path, item.attribute("href").unwrap_or_default());

    let mut css = String::new();
    for sheet in elements("item").filter(|item| item.attribute("media-type") == Some("text/css")) {
        css += &book.text(&path_of(sheet))?.unwrap_or_default();
    }
    let mut styles = Styles::default();
    styles.add_sheet(&css[..css.floor_char_boundary(MAX_STYLE_BYTES)]);

    let encrypted = book.encrypted_paths()?;
    let items: HashMap<&str, Node> =
        elements("item").filter_map(|item| Some((item.attribute("id")?, item))).collect();
    let mut seen = HashSet::new();
    let mut parts = Parts::default();
    let mut heading = None;
    for id in elements("itemref").filter_map(|entry| entry.attribute("idref")).filter(|id| seen.insert(*id)) {
        let Some(&item) = items.get(id) else {
            parts.note_unread(format!("its chapter {id} is missing"));
            continue;
        };
        let path = path_of(item);
        if encrypted.contains(&path) {
            return Err(invalid("it is encrypted with DRM"));
        }
        // The table of contents only repeats the headings.
        if item.attribute("properties").is_some_and(|list| list.split(' ').any(|it| it == "nav")) {
            continue;
        }
        match read_chapter(item, book.bytes(&path)?, &styles) {
            Ok(chapter) => parts.push(chapter, under_last_heading(&mut heading))?,
            Err(cause) => parts.note_unread(format!("its chapter {path} was not read: {cause}")),
        }
    }
    let names = ["creator", "contributor", "subject"].into_iter().flat_map(elements).map(xml::text);
    let is_publication =
        |date: &Node| date.attributes().all(|it| it.name() != "event" || it.value() == "publication");
    Ok(Article {
        title: elements("title").next().map(|title| xml::text(title).trim().to_owned()),
        published: elements("date").filter(is_publication).find_map(|date| dates::parse(&xml::text(date))),
        keywords: Vec::from_iter(names).join("\n"),
        ..parts.finish()?
    })
}

fn read_chapter(item: Node, bytes: Option<Vec<u8>>, styles: &Styles) -> Result<Article, ReadError> {
    if item.attribute("media-type").is_some_and(|kind| kind.starts_with("image/")) {
        return Err(invalid("it is an image"));
    }
    let xhtml =
        charset::try_decode(&bytes.ok_or_else(|| invalid("it is missing"))?, None).map_err(invalid)?;
    html::whole_text(&html::close_empty_tags(&xhtml), styles)
}

/// Returns the path in the archive that a link in the file at `base` leads to.
fn resolve(base: &str, link: &str) -> String {
    let url = Url::parse(&format!("book:///{base}")).and_then(|base| base.join(link));
    url.map(|url| percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into())
        .unwrap_or_default()
}

impl Book {
    fn package_path(&mut self) -> Result<String, ReadError> {
        let container = self.required_text(CONTAINER)?;
        let container = xml::parse(&container).map_err(invalid)?;
        let path = container.descendants().find_map(|node| node.attribute("full-path"));
        path.map(str::to_owned).ok_or_else(|| invalid(format!("its {CONTAINER} names no book")))
    }

    /// Books without DRM list their fonts here too.
    fn encrypted_paths(&mut self) -> Result<HashSet<String>, ReadError> {
        let Some(list) = self.text(ENCRYPTION)? else { return Ok(HashSet::new()) };
        let list = xml::parse(&list).map_err(invalid)?;
        Ok(list.descendants().filter_map(|node| Some(resolve("", node.attribute("URI")?))).collect())
    }

    fn required_text(&mut self, path: &str) -> Result<String, ReadError> {
        self.text(path)?.ok_or_else(|| invalid(format!("it is damaged: its {path} is missing")))
    }

    fn text(&mut self, path: &str) -> Result<Option<String>, ReadError> {
        Ok(self.bytes(path)?.map(|bytes| charset::decode(&bytes, None)))
    }

    fn bytes(&mut self, path: &str) -> Result<Option<Vec<u8>>, ReadError> {
        let Some(index) = self.archive.index_for_name(path) else { return Ok(None) };
        let damaged = |error: String| invalid(format!("its {path} cannot be unpacked: {error}"));
        let file = self.archive.by_index(index).map_err(|error| damaged(error.to_string()))?;
        let mut bytes = Vec::new();
        file.take(self.budget + 1).read_to_end(&mut bytes).map_err(|error| damaged(error.to_string()))?;
        let too_large = || invalid(format!("its text unpacks to more than {} MB", MAX_BYTES >> 20));
        self.budget = self.budget.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
        Ok(Some(bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::documents::tests::{location_of, read};

    fn book(files: &[(&str, &str)]) -> Vec<u8> {
        let package = "<package xmlns:dc='dc'><metadata><dc:title>Piers</dc:title><dc:creator>Ada Keel</dc:creator>\
            <dc:date>2021-05-06</dc:date></metadata><manifest><item id='a' href='a.xhtml'/><item id='c' href='c.xhtml'/>\
            <item id='b' href='../text/b%20b.xhtml'/><item id='s' href='s.css' media-type='text/css'/></manifest>\
            <spine><itemref idref='b'/><itemref idref='a'/><itemref idref='c'/></spine></package>";
        let container = "<container><rootfile full-path='book/p.opf'/></container>";
        let fixed = [("mimetype", "application/epub+zip"), (CONTAINER, container), ("book/p.opf", package)];
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, text) in fixed.iter().chain(files) {
            archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(text.as_bytes()).unwrap();
        }
        archive.finish().unwrap().into_inner()
    }

    #[test]
    fn a_book_is_read_in_the_order_of_its_spine_and_a_missing_chapter_is_named() {
        let files = [
            ("book/a.xhtml", "<html><head><title/></head><p>It cost <i class='old'>400</i> 250.</p></html>"),
            ("text/b b.xhtml", "<h1>Holm</h1><p>It leans.</p>"),
            ("book/s.css", ".old { text-decoration: line-through }"),
        ];
        let document = read("download", book(&files)).unwrap();
        assert_eq!(document.text, "Holm\n\nIt leans.\n\nIt cost 250.");
        assert_eq!(location_of(&document, "250"), "under “Holm”");
        assert_eq!((&*document.title, &*document.keywords), ("Piers", "Ada Keel"));
        assert_eq!(document.published.unwrap(), "2021-05-06");
        assert_eq!(document.caveat.unwrap(), "its chapter book/c.xhtml was not read: it is missing");
    }

    #[test]
    fn a_book_with_drm_or_too_much_text_is_refused() {
        let locked = book(&[(ENCRYPTION, "<encryption><CipherReference URI='book/a.xhtml'/></encryption>")]);
        assert_eq!(read("a.epub", locked).unwrap_err(), "it is encrypted with DRM");
        let huge = book(&[("book/a.xhtml", &" ".repeat(65 << 20))]);
        assert_eq!(read("a.epub", huge).unwrap_err(), "its text unpacks to more than 64 MB");
    }
}
