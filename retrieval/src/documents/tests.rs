use std::io::Write;

use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

use super::*;
use crate::tables::tests::headed_sentences;
use crate::testing::{pdf, pdf_with_metadata};

fn origin(name: &str, content_type: &str) -> Origin {
    Origin { url: format!("file:///{name}"), name: name.into(), content_type: content_type.into() }
}

pub(super) fn read(name: &str, bytes: impl Into<Vec<u8>>) -> Result<Document, String> {
    read_bytes(bytes.into(), &origin(name, "")).map_err(|cause| cause.to_string())
}

/// Writes each record as `title|url|text`, followed by the warnings.
pub(super) fn records(name: &str, bytes: impl Into<Vec<u8>>) -> Vec<String> {
    let contents = open(Cursor::new(bytes.into()), origin(name, "")).unwrap();
    let mut seen = Vec::new();
    let note = |it: Document| {
        seen.push(format!("{}|{}|{}", it.title, it.url, it.text));
        Ok::<_, ()>(())
    };
    let warnings = drain(contents, name, note).unwrap();
    [seen, warnings].concat()
}

/// Writes the location of the first place where the document has these words.
pub(super) fn location_of(document: &Document, words: &str) -> String {
    let at = document.text.find(words).unwrap_or_else(|| panic!("{words} is not in {}", document.text));
    document.location_at(at).map(ToString::to_string).unwrap_or_default()
}

pub(crate) fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub(crate) fn docx(body: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("word/document.xml", zip::write::SimpleFileOptions::default()).unwrap();
    write!(archive, "<w:document xmlns:w='w'><w:body>{body}</w:body></w:document>").unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_page_gives_its_main_text_with_headings_apart() {
    let story =
        "The mill at Ulvay ground oats for two hundred years, until the river changed its course. ".repeat(4);
    let html = format!(
        "<html><head><title>The mill</title><meta property='article:published_time' content='2021-05-06T07:00:00Z'></head>\
         <body><nav><a href='/'>Home</a><a href='/shop'>Shop</a></nav><article><p>{story}</p><h2>The fire</h2>\
         <p>It burned in\n   <b>1901</b> &amp; was never rebuilt. Write &lt;script&gt; to us.</p><script>alert(1)</script></article>\
         <footer>All rights reserved</footer></body></html>"
    );
    let page = read("download.bin", html).unwrap();
    let rest = "The fire\n\nIt burned in 1901 & was never rebuilt. Write <script> to us.";
    assert_eq!(page.text, format!("{}\n\n{rest}", story.trim()));
    assert_eq!((&*page.title, page.published.as_deref()), ("The mill", Some("2021-05-06")));
    assert_eq!(read("a.html", "<p>Closed today.").unwrap().text, "Closed today.");
}

#[test]
fn a_page_is_worded_as_a_browser_shows_it_and_keeps_its_tables_but_not_its_comments() {
    let story =
        "It stood by the river for two hundred years, and all the island brought its oats there. ".repeat(3);
    let html = format!(
        "<html><body><div class='post has-comments'><h1>Mill</h1><div><p>{story}</p>\
         <p>It is in <a href='/u'>Ulvay</a>, and un<i>der</i>used.</p><p><ruby>水車<rt>すいしゃ</rt></ruby>は\n古い。</p>\
         <table><tr><th>Built</th><td><b>1790</b></td></tr><tr><th>Wheel</th><td>4 m</td></tr></table>\
         <div class='shareBar'>Share this with all of your friends.</div></div></div>\
         <div id='comments'><p>First! {story}{story}</p></div></body></html>"
    );
    let rest = "It is in Ulvay, and underused.\n\n水車は古い。\n\nBuilt | 1790\n\nWheel | 4 m";
    assert_eq!(read("a.html", html).unwrap().text, format!("{}\n\n{rest}", story.trim()));
}

#[test]
fn a_charset_comes_from_the_bom_the_header_the_tag_or_the_detector() {
    let russian = "Мельница сгорела в начале прошлого века.";
    let japanese = "水車小屋は前の世紀の初めに焼けてしまいました。";
    let page = |head: &str, text: &str| format!("<html><head>{head}</head><body><p>{text}</p></body></html>");
    let late = format!(
        "<!-- <meta charset=koi8-r> --><script>{}</script><META HTTP-EQUIV=Content-Type CONTENT='text/html; charset=gb2312'>",
        " ".repeat(2000)
    );
    let mislabelled = page("<meta charset=gbk>", russian);
    for (bytes, header, text) in [
        (utf16(&format!("\u{feff}{mislabelled}")), "text/html; charset=gbk", russian),
        (WINDOWS_1251.encode(&mislabelled).0.into(), "text/html;charset=\"cp1251\"", russian),
        (GBK.encode(&page(&late, "磨坊")).0.into(), "", "磨坊"),
        (SHIFT_JIS.encode(&page("", japanese)).0.into(), "text/html", japanese),
    ] {
        assert_eq!(read_bytes(bytes, &origin("page", header)).unwrap().text, text);
    }
    assert_eq!(read("a.txt", SHIFT_JIS.encode(japanese).0).unwrap().text, japanese);
}

#[test]
fn two_columns_are_read_in_order_however_they_are_drawn() {
    let left = [
        "The old mill stood by the river and its",
        "wheel was turned by a slow and well-",
        "known current that came from the sur-",
        "rounding hills. That well-known stream",
    ];
    let right = [
        "was dammed in the spring of that year",
        "and the miller moved to the coast with",
        "all of his family, where he took up the",
        "building of boats for the ferry company.",
    ];
    let column = |x, lines: [&'static str; 4]| [0, 1, 2, 3].map(|at| (x, 700 - 12 * at as u32, lines[at]));
    let left = column(72, left);
    let right = column(260, right);
    let by_rows: Vec<_> = left.iter().zip(&right).flat_map(|(a, b)| [*a, *b]).collect();
    for drawn in [[left, right].concat(), [right, left].concat(), by_rows] {
        let paper = read("paper", pdf(&[&[], &[(72, 700, "A short first page.")], &drawn])).unwrap();
        let (before, last) = paper.text.rsplit_once('\u{c}').unwrap();
        assert_eq!(
            last.trim(),
            "The old mill stood by the river and its wheel was turned by a slow and well-known current that came from \
             the surrounding hills. That well-known stream was dammed in the spring of that year and the miller moved to \
             the coast with all of his family, where he took up the building of boats for the ferry company."
        );
        assert_eq!(paper.page_at(before.find('A').unwrap()), Some(2));
        assert_eq!(paper.page_at(paper.text.len()), Some(3));
    }
}

#[test]
fn word_documents_read_as_with_changes_accepted() {
    let run = |text| format!("<w:r><w:t xml:space='preserve'>{text}</w:t></w:r>");
    let cell = |text| format!("<w:tc><w:p>{}</w:p></w:tc>", run(text));
    let [first, second, inserted] = ["Gr", "inds ", "oats &amp; barley."].map(run);
    let changes = format!("<w:del><w:r><w:delText>rye</w:delText></w:r></w:del><w:ins>{inserted}</w:ins>");
    let row = ["Built", "1790"].map(cell).concat();
    let body = format!("<w:p>{first}{second}{changes}</w:p><w:tbl><w:tr>{row}</w:tr></w:tbl>");
    assert_eq!(read("no-extension", docx(&body)).unwrap().text, "Grinds oats & barley.\n\nBuilt | 1790");
}

#[test]
fn records_read_the_same_however_they_were_saved() {
    let clean = "title,url,text\nCafé,u,\"Crème, sold here.\"\nMill,v,Oats.\n";
    let with_title = "Export of May;;\n;;\nTitle; URL ;TEXT\nCafé;u;Crème, sold here.\nMill;v;Oats.\n;;";
    let json = serde_json::json!([{"Title": "Café", "url": "u", "text": "Crème, sold here."}, {"title": "Mill", "URL": "v", "text": "Oats."}]);
    for (name, bytes) in [
        ("rows.csv", clean.into()),
        ("rows", clean.into()),
        ("rows.CSV", format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into()),
        ("rows.csv", with_title.into()),
        ("rows.csv", "sep=|\ntext|url|title\nCrème, sold here.|u|Café\nOats.|v|Mill".into()),
        ("rows.txt", utf16("\u{feff}title\turl\ttext\r\nCafé\tu\tCrème, sold here.\r\nMill\tv\tOats.\r\n")),
        ("rows.csv", WINDOWS_1252.encode(clean).0.into()),
        ("rows.json", format!("{json:#}").into()),
        ("rows.jsonl", format!("{:#}\n{:#}", json[0], json[1]).into()),
        ("rows.txt", format!("{}\n\n{}", json[0], json[1]).into()),
    ] {
        let expected = ["Café|u|Crème, sold here.", "Mill|v|Oats."];
        assert_eq!(records(name, bytes.clone()), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_table_with_no_text_column_names_its_columns_in_each_row_and_prose_is_no_table() {
    let table = read("mills.csv", "Mills\n\nName,Built,Note\nUlvay,1790,\nKeel,1802,\"=1+1\"").unwrap();
    assert_eq!(table.text, "Mills\n\nName: Ulvay; Built: 1790\n\nName: Keel; Built: 1802; Note: =1+1");
    let grouped = read("a.csv", "Mill,Size,\nName,Wheel,Roof\n\u{1b}[32mKeel\u{1b}[0m,4,9").unwrap();
    assert_eq!(grouped.text, "Mill; Size\n\nName: Keel; Wheel: 4; Roof: 9");
    let prose = "Dear Ann, hello.\nIt rained, again.\nWe stayed in, reading.";
    assert_eq!(read("letter.txt", prose).unwrap().text, prose);
}

#[test]
fn a_row_is_located_as_a_spreadsheet_program_numbers_it() {
    let table = read("a.csv", "Name,Note\nUlvay,\"Two\nlines\n\"\n\nKeel,One").unwrap();
    assert_eq!([location_of(&table, "Ulvay"), location_of(&table, "Keel")], ["row 2", "row 4"]);
    let texts = read("a.csv", "sep=;\ntitle;text\nUlvay;It burned.\nKeel;It stands.").unwrap();
    assert_eq!([location_of(&texts, "Ulvay"), location_of(&texts, "It stands.")], ["row 2", "row 3"]);
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    assert_eq!(
        records("a.csv", "title,text\n\nA,one, two\nB,Fine.\nC,\"never closed\nD,Lost."),
        [
            "B|file:///a.csv?line=4|Fine.",
            "skipped a.csv, line 3: it has more cells than the header; put text that holds ',' in quotes",
            "skipped a.csv, from line 5 on: a quotation mark there is never closed"
        ]
    );
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let valid = pdf(&[&[(72, 700, "Text.")]]);
    let deep_json = format!("{{\"text\": {}", "[".repeat(100_000));
    for (name, bytes, cause) in [
        ("a.pdf", valid[..valid.len() / 2].to_vec(), "cut short"),
        ("a.pdf", pdf(&[&[], &[]]), "it has no text; if it is a scan"),
        ("a.pdf", b"%PDF-1.4 nonsense %%EOF".to_vec(), "damaged"),
        ("a.docx", docx("")[..60].to_vec(), "cut short"),
        ("a.docx", docx(&("<w:p>".repeat(600) + &"</w:p>".repeat(600))), "nested more than 512 deep"),
        ("a.docx", docx(&" ".repeat(65 << 20)), "larger than 64 MB"),
        ("a.html", "<div><b>".repeat(100_000).into(), "nested more than 512 deep"),
        ("a.html", format!("<p>{}", "x".repeat(16 << 20)).into(), "more than 16 MB"),
        ("a.jsonl", deep_json.into(), "line 1: its JSON is nested more than 127 deep"),
        ("a.jsonl", utf16("{\"text\": \"Crème\"}"), "UTF-16 without a byte-order mark"),
        ("a.html", b"<meta charset=utf-8><p>Cr\xe8me".into(), "it is not valid UTF-8"),
        ("a.txt", ["Мельница".as_bytes(), b" \xff."].concat(), "it mixes UTF-8 with"),
        ("a.json", "[\n{\"text\": \"a\"},\n{oops}]".into(), "line 3: it is not valid JSON"),
        ("a.txt", vec![b'x'; 65 << 20], "larger than 64 MB"),
        ("a.css", "p { color: red }".into(), "it is a style sheet, a script or the like; only HTML"),
        ("scan", b"\xFF\xD8\xFF\xE0\0\x10JFIF\0\x01\x01\0".into(), "it is an image; only HTML"),
        ("a.zip", b"PK\x03\x04\0\0".into(), "it is an archive"),
    ] {
        let problem = read(name, bytes).unwrap_err();
        assert!(problem.contains(cause), "{name}: {problem}");
    }
    let entities = crate::xml::parse("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>").unwrap_err();
    assert_eq!(entities, "its XML declares entities");
}

#[test]
fn exponents_and_empty_cells_keep_their_meaning() {
    let story = "The mill at Ulvay ground oats for two hundred years, until the river moved. ".repeat(4);
    let page = format!(
        "<html><body><article><p>{story}</p><div id='related-work'><h2>Related work</h2>\
         <p>The 1<sup>st</sup> mill ground 10<sup>6</sup> sacks at <del>4</del><ins>5</ins> pence each. {story}</p></div>\
         <table><tr><th>Mill<th>Built<th>Burned<tr><td>Ulvay mill<td><td>1901</table><p>{story} Again.</p></article>"
    );
    let text = read("a.html", page).unwrap().text;
    assert!(text.contains("The 1st mill ground 10^6 sacks at 5 pence each."), "{text}");
    assert!(text.contains("Ulvay mill | | 1901"), "{text}");

    let raised = "<w:r><w:t>10</w:t></w:r><w:r><w:rPr><w:vertAlign/></w:rPr><w:t>6</w:t></w:r>";
    let row = format!(
        "<w:tr><w:trPr/><w:tc><w:p><w:t>a</w:t></w:p></w:tc><w:tc/><w:tc><w:p>{raised}</w:p></w:tc></w:tr>"
    );
    assert_eq!(read("a.docx", docx(&row)).unwrap().text, "a | | 10^6");
    assert_eq!(title_text("Vec<T> &amp; friends"), "Vec<T> & friends");
}

#[test]
fn tags_left_open_in_cells_are_not_nesting_and_a_slash_closes_no_div() {
    let rows = "<tr><td><font>One.</td><td><b>Two.".repeat(600);
    assert!(html::decode(format!("<table>{rows}</table>").as_bytes(), None).is_ok());
    assert!(html::decode("<div/>".repeat(600).as_bytes(), None).is_err());
}

#[test]
fn a_body_column_holds_documents_only_if_it_is_prose() {
    let indexed = records("a.csv", ",text\n0,One\n1,Two\n");
    assert_eq!(indexed, ["a|file:///a.csv?line=2|One", "a|file:///a.csv?line=3|Two"]);
    assert_eq!(read("a.csv", "make,body\nFiat,sedan\n").unwrap().text, "make: Fiat; body: sedan");
}

/// Reads the same tables as a page and as a Word document. A row that starts with `*` is marked as a header.
fn headed_rows(tables: &[&[&str]]) -> Vec<String> {
    let mut html = String::new();
    let mut word = String::new();
    for table in tables {
        html += "<table>";
        word += "<w:tbl>";
        for row in *table {
            let (tag, mark) = if row.starts_with('*') { ("th", "<w:tblHeader/>") } else { ("td", "") };
            html += "<tr>";
            word += &format!("<w:tr><w:trPr>{mark}</w:trPr>");
            for cell in row.trim_start_matches('*').split(',') {
                html += &format!("<{tag}>{cell}</{tag}>");
                word += &format!("<w:tc><w:p><w:r><w:t>{cell}</w:t></w:r></w:p></w:tc>");
            }
            word += "</w:tr>";
        }
        html += "</table>";
        word += "</w:tbl>";
    }
    let story =
        "The piers of the islands were built over two hundred years, mostly of local stone. ".repeat(3);
    let page =
        read("a.html", format!("<html><body><article><p>{story}</p>{html}<p>{story} So.</p>")).unwrap();
    let mut rows = headed_sentences(&page);
    rows.retain(|sentence| sentence.contains('|'));
    assert_eq!(headed_sentences(&read("a.docx", docx(&word)).unwrap()), rows);
    rows
}

#[test]
fn tables_that_touch_keep_their_own_headers_and_a_row_is_one_sentence() {
    let marked = ["*Pier,Note", "Holm,It is old. It leans.", "*Total,12", "*Ship,Flag", "Ada,red"];
    let expected = [
        "Pier | Note",
        "Holm | It is old. It leans. <- Pier | Note",
        "Total | 12 <- Pier | Note",
        "Ship | Flag",
        "Ada | red <- Ship | Flag",
        "Owner | Keel",
        "Pier | Size",
        "Name | Metres",
        "Holm | 90 <- Pier | Size / Name | Metres",
    ];
    assert_eq!(
        headed_rows(&[&marked, &["Owner,Keel"], &["*Pier,Size", "*Name,Metres", "Holm,90"]]),
        expected
    );
}

#[test]
fn an_unmarked_first_row_is_a_header_only_above_a_column_of_numbers() {
    let last = |rows: &[&str]| headed_rows(&[rows]).pop().unwrap();
    assert_eq!(last(&["Pier,Berths", "Holm,4", "Keel,9"]), "Keel | 9 <- Pier | Berths");
    assert_eq!(last(&["Pier,2023,2024", "Holm,410,388"]), "Holm | 410 | 388 <- Pier | 2023 | 2024");
    for headless in [
        ["Ulvay,7", "Holm,4", "Keel,9"],
        ["Ulvay,1790", "Holm,1802", "Keel,1811"],
        ["Owner,Keel", "Stone,granite", "Built,1790"],
    ] {
        assert!(!last(&headless).contains("<-"), "{headless:?}");
    }
}

#[test]
fn a_first_row_in_bold_is_a_header_and_labels_down_the_side_are_not() {
    let last = |name, bytes: Vec<u8>| headed_sentences(&read(name, bytes).unwrap()).pop().unwrap();
    let bold = "<html><table><tr><td><b>Pier</b><td><b>Owner</b><tr><td>Holm pier<td>Ada Keel</table>";
    assert_eq!(last("a.html", bold.into()), "Holm pier | Ada Keel <- Pier | Owner");
    let labels = "<html><table><tr><th>Name<td>Holm pier<tr><th>Built<td>1790<tr><th>Berths<td>12</table>";
    assert_eq!(last("a.html", labels.into()), "Berths | 12");

    let row = |cells: [&str; 2], bold: u8| {
        let cell =
            |text| format!("<w:tc><w:r><w:rPr><w:b w:val='{bold}'/></w:rPr><w:t>{text}</w:t></w:r></w:tc>");
        format!("<w:tr>{}</w:tr>", cells.map(cell).concat())
    };
    let table = format!("<w:tbl>{}{}</w:tbl>", row(["Pier", "Owner"], 1), row(["Holm", "Keel"], 0));
    assert_eq!(last("a.docx", docx(&table)), "Holm | Keel <- Pier | Owner");
}

#[test]
fn a_text_is_dated_by_its_metadata() {
    let page = |head: &str| format!("<html><head>{head}</head><body><p>It burned.</p></body></html>");
    let linked_data = r#"<script type="application/ld+json">{"@graph": [{"@type": "Book", "datePublished": "1901-01-01"},
        {"@type": "WebPage", "datePublished": "2021-05-06T23:00:00-08:00"}]}</script>"#;
    let edited = "<meta property=article:modified_time content=2024-01-01><meta property=article:published_time content=2021-05-06>";
    for (name, text) in [
        ("a.html", page(linked_data)),
        ("a.html", page(edited)),
        ("a.html", page("<meta name=citation_publication_date content=2021/05/06>")),
        (
            "a.md",
            "---\npublished: true\nevent:\n  date: 1901-01-01\n\npubDate: 'May 6 2021'\n---\nIt burned."
                .into(),
        ),
        ("a.md", "+++\ntitle = \"Mill\"\ndate = 2021-05-06T07:00:00Z\n+++\nIt burned.".into()),
        ("a.jsonl", r#"{"text": "It burned.", "year": 2021, "publishedAt": "2021-05-06T07:00:00Z"}"#.into()),
        ("a.jsonl", r#"{"page_content": "It burned.", "metadata": {"date": 1620284400}}"#.into()),
        ("a.csv", "Publication date,text\n06.05.2021,It burned.\n".into()),
    ] {
        let document = read(name, text.clone()).unwrap();
        assert_eq!(
            (&*document.text, document.published.as_deref()),
            ("It burned.", Some("2021-05-06")),
            "{text}"
        );
    }
    let ruled = "---\nNote: it burned.\n\nDate: 1901\n---\n\nIt was never rebuilt.";
    assert_eq!(read("a.md", ruled).unwrap().text, ruled);
}

#[test]
fn a_word_document_or_a_pdf_is_dated_by_its_publication_and_not_by_its_creation() {
    let word = |name: &str, part: &str| {
        let file = Cursor::new(docx("<w:p><w:t>It burned.</w:t></w:p>"));
        let mut archive = zip::ZipWriter::new_append(file).unwrap();
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(part.as_bytes()).unwrap();
        read("a.docx", archive.finish().unwrap().into_inner()).unwrap().published
    };
    let cover = "<CoverPageProperties><PublishDate>2021-05-06T00:00:00</PublishDate></CoverPageProperties>";
    assert_eq!(word("customXml/item1.xml", cover).as_deref(), Some("2021-05-06"));
    assert_eq!(
        word("docProps/core.xml", "<coreProperties><created>2013-12-23</created></coreProperties>"),
        None
    );

    let paper = |description: &str| {
        let metadata = format!(
            "<?xpacket begin='\u{feff}'?><x:xmpmeta xmlns:x='x' xmlns:rdf='r' xmlns:prism='p' xmlns:xmp='m'>\
             <rdf:RDF>{description}</rdf:RDF></x:xmpmeta><?xpacket end='w'?>"
        );
        read("a.pdf", pdf_with_metadata(&[&[(72, 700, "It burned.")]], Some(&metadata))).unwrap().published
    };
    let element = "<rdf:Description><prism:coverDate>2021-05-06</prism:coverDate></rdf:Description>";
    assert_eq!(paper(element).as_deref(), Some("2021-05-06"));
    assert_eq!(paper("<rdf:Description prism:publicationDate='2021-05'/>").as_deref(), Some("2021-05"));
    assert_eq!(paper("<rdf:Description xmp:CreateDate='2024-01-01'/>"), None);
}
