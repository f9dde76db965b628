mod open_document;
mod rich_text;
mod slides_and_sheets;
mod word;

use std::io::{Cursor, Write};

use super::parse;
use crate::documents::Article;

/// The prefixes that the tests' XML may use. The readers go by local names.
const PREFIXES: [&str; 7] = ["w", "m", "r", "text", "table", "style", "draw"];

/// Makes an archive of XML parts, and declares the prefixes on each one's root.
fn archive(parts: &[(&str, &str)]) -> Vec<u8> {
    let declarations = PREFIXES.map(|prefix| format!(" xmlns:{prefix}='{prefix}'")).concat();
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, source) in parts {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        let (root, rest) = source.split_at(source.find([' ', '/', '>']).unwrap());
        write!(archive, "{root}{declarations}{rest}").unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Makes a part that links to others. Each link's id is its target.
fn links(kinds_and_targets: &[(&str, &str)]) -> String {
    let link = |(kind, target): &(&str, &str)| {
        format!("<Relationship Id='{target}' Type='x/{kind}' Target='{target}'/>")
    };
    format!("<Relationships>{}</Relationships>", String::from_iter(kinds_and_targets.iter().map(link)))
}

/// Makes an OLE compound file with one stream, which is padded to the least size that is stored in whole sectors.
fn compound_file(name: &str, stream: &[u8]) -> Vec<u8> {
    const END: u32 = 0xFFFF_FFFE;
    const FREE: u32 = u32::MAX;
    let bytes = |numbers: &[u32]| Vec::from_iter(numbers.iter().flat_map(|it| it.to_le_bytes()));
    let padded = |mut bytes: Vec<u8>, length: usize, with: u8| {
        bytes.resize(length, with);
        bytes
    };
    let entry = |name: &str, kind: u8, child: u32, start: u32, size: u32| {
        let units = Vec::from_iter(name.encode_utf16().flat_map(u16::to_le_bytes));
        let length = units.len() as u8 + 2;
        let tree = bytes(&[FREE, FREE, child]);
        [padded(units, 64, 0), vec![length, 0, kind, 1], tree, vec![0; 36], bytes(&[start, size, 0])].concat()
    };
    let header = bytes(&[
        0xE011_CFD0,
        0xE11A_B1A1,
        0,
        0,
        0,
        0,
        0x3_003E,
        0x9_FFFE,
        6,
        0,
        0,
        1,
        1,
        0,
        4096,
        END,
        0,
        END,
        0,
        0,
    ]);
    let chains = bytes(&[0xFFFF_FFFD, END, 3, 4, 5, 6, 7, 8, 9, END]);
    let directory = [entry("Root Entry", 5, 1, END, 0), entry(name, 2, FREE, 2, 4096)].concat();
    [
        padded(header, 512, 0xFF),
        padded(chains, 512, 0xFF),
        padded(directory, 512, 0),
        padded(stream.to_vec(), 4096, 0),
    ]
    .concat()
}

fn paragraphs(article: &Article) -> Vec<&str> {
    article.text.split("\n\n").collect()
}

fn location(article: &Article, words: &str) -> String {
    article.locations.at(article.text.find(words).unwrap()).map(ToString::to_string).unwrap_or_default()
}

fn header<'a>(article: &'a Article, words: &str) -> Option<&'a str> {
    let at = article.text.find(words).unwrap();
    crate::tables::overlapping(article.tables.as_ref()?, at..at + 1).next()?.header.as_deref()
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_its_cause() {
    let sheet = |rows: &str| {
        format!("<content><body><spreadsheet><table>{rows}</table></spreadsheet></body></content>")
    };
    let repeated = sheet(
        "<table-row number-rows-repeated='4000000000'><table-cell><p>LONG</p></table-cell></table-row>",
    )
    .replace("LONG", &"x".repeat(10_000));
    let wide = "<document><tbl><tr><tc><tcPr><gridSpan val='4000000000'/></tcPr></tc></tr></tbl></document>";
    let encrypted =
        [("content.xml", "<x/>"), ("META-INF/manifest.xml", "<manifest><encryption-data/></manifest>")];
    for (bytes, cause) in [
        (compound_file("EncryptedPackage", b""), "password"),
        (archive(&encrypted), "password"),
        (compound_file("WordDocument", b""), "save it as DOCX"),
        (compound_file("PowerPoint Document", b""), "save it as PPTX"),
        (compound_file("Workbook", b"")[..100].to_vec(), "damaged"),
        (archive(&[("xl/workbook.bin", "<x/>")]), "XLSB"),
        (archive(&[("other.xml", "<x/>")]), "no office document"),
        (archive(&[("content.xml", &repeated)]), "million cells"),
        (archive(&[("word/document.xml", wide)]), "more than 1024 columns"),
        (format!("{{\\rtf1{}", "{".repeat(600)).into(), "nested more than 512 deep"),
    ] {
        let message = parse(bytes).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
