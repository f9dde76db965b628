//! Unpacks the parts of an office file's ZIP archive, and follows the links between them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::io::{Cursor, Read};

use percent_encoding::percent_decode_str;
use zip::ZipArchive;

use super::markup::{attribute, children};
use super::{HAS_PASSWORD, damaged};
use crate::documents::{MAX_BYTES, charset};
use crate::xml;

/// The most that is unpacked from one file. A part counts each time that it is read.
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const USUAL_MAIN_PARTS: [&str; 5] =
    ["word/document.xml", "word/document2.xml", "ppt/presentation.xml", "xl/workbook.xml", "xl/workbook.bin"];

pub(super) struct Package {
    archive: RefCell<ZipArchive<Cursor<Vec<u8>>>>,
    /// Each part's index, by its name in lower case.
    parts: HashMap<String, usize>,
    unpacked_bytes: Cell<u64>,
}

/// The links from one part to others, by their ids.
#[derive(Default)]
pub(super) struct Links(BTreeMap<String, Link>);

struct Link {
    /// The last word of the link's type, such as `header`.
    kind: String,
    part: String,
}

impl Package {
    pub fn open(bytes: Vec<u8>) -> Result<Self, String> {
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let mut parts = HashMap::new();
        for index in 0..archive.len() {
            let Ok(file) = archive.by_index_raw(index) else { continue };
            if file.encrypted() {
                return Err(HAS_PASSWORD.into());
            }
            parts.insert(key(&String::from_utf8_lossy(file.name_raw())), index);
        }
        Ok(Self { archive: RefCell::new(archive), parts, unpacked_bytes: Cell::new(0) })
    }

    pub fn has(&self, part: &str) -> bool {
        self.parts.contains_key(&key(part))
    }

    /// Returns the text of a part, or `None` if there is no such part.
    pub fn read(&self, part: &str) -> Result<Option<String>, String> {
        let Some(&index) = self.parts.get(&key(part)) else { return Ok(None) };
        if self.unpacked_bytes.get() > MAX_UNPACKED_BYTES {
            return Err(format!("it unpacks to more than {} MB; split it", MAX_UNPACKED_BYTES >> 20));
        }
        let failed = |cause: String| format!("its {part} cannot be unpacked: {cause}");
        let mut archive = self.archive.borrow_mut();
        let file = archive.by_index(index).map_err(|error| failed(error.to_string()))?;
        let mut bytes = Vec::new();
        let outcome = file.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        self.unpacked_bytes.set(self.unpacked_bytes.get() + bytes.len() as u64);
        if outcome.map_err(|error| failed(error.to_string()))? as u64 > MAX_BYTES {
            return Err(failed(format!("it is larger than {} MB; split it", MAX_BYTES >> 20)));
        }
        // The formats allow only UTF-8, and UTF-16 with a byte-order mark.
        charset::try_decode(&bytes, Some(encoding_rs::UTF_8)).map(Some)
    }

    pub fn required(&self, part: &str) -> Result<String, String> {
        self.read(part)?.ok_or_else(|| damaged(format!("{part} is missing")))
    }

    /// Returns the text of the part that is linked as `kind`, or else has the usual name. It is an empty element if
    /// there is neither.
    pub fn linked(&self, links: &Links, kind: &str, usual_name: &str) -> Result<String, String> {
        let part = links.of_kind(kind).next().unwrap_or(usual_name);
        Ok(self.read(part)?.unwrap_or_else(|| "<none/>".into()))
    }

    pub fn main_part(&self) -> Result<Option<String>, String> {
        let links = self.links("")?;
        let main = links.of_kind("officeDocument").chain(USUAL_MAIN_PARTS).find(|part| self.has(part));
        Ok(main.map(str::to_owned))
    }

    pub fn links(&self, part: &str) -> Result<Links, String> {
        let (folder, file) = part.rsplit_once('/').unwrap_or(("", part));
        let mut links = Links::default();
        let Some(source) = self.read(&format!("{folder}/_rels/{file}.rels"))? else { return Ok(links) };
        for link in children(xml::parse(&source)?.root_element()) {
            let [id, kind, target] =
                ["Id", "Type", "Target"].map(|it| attribute(link, it).unwrap_or_default());
            let kind = kind.rsplit('/').next().unwrap_or_default().to_owned();
            links.0.insert(id.to_owned(), Link { kind, part: resolve(folder, target) });
        }
        Ok(links)
    }
}

impl Links {
    pub fn part(&self, id: &str) -> Option<&str> {
        self.0.get(id).map(|link| &*link.part)
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.0.values().filter(move |link| link.kind == kind).map(|link| &*link.part)
    }

    /// Whether the part has comments, of the old kind or in threads.
    pub fn has_comments(&self) -> bool {
        self.0.values().any(|link| matches!(&*link.kind, "comments" | "threadedComment"))
    }
}

fn key(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().replace('\\', "/").trim_start_matches('/').to_lowercase()
}

pub(super) fn resolve(folder: &str, target: &str) -> String {
    let folder = if target.starts_with('/') { "" } else { folder };
    let mut steps = Vec::new();
    for step in folder.split('/').chain(target.split('/')) {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            _ => steps.push(step),
        }
    }
    steps.join("/")
}
