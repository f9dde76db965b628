use super::*;

/// Block letters, five dots wide and seven high.
const LETTERS: [(char, [u8; 7]); 5] = [
    ('T', [31, 4, 4, 4, 4, 4, 4]),
    ('H', [17, 17, 17, 31, 17, 17, 17]),
    ('E', [31, 16, 16, 30, 16, 16, 31]),
    ('I', [14, 4, 4, 4, 4, 4, 14]),
    ('L', [16, 16, 16, 16, 16, 16, 31]),
];
const SCAN: &str = "q 612 0 0 792 0 0 cm /Scan Do Q ";

/// Makes a file whose pages may draw [`SCAN`], a picture of the words `THE HILL`.
fn with_scan(pages: &[String]) -> Vec<u8> {
    let mut dots = vec![[u8::MAX; 64]; 660];
    for (letter, column) in "THE HILL".chars().zip(8..) {
        let rows = LETTERS.iter().find(|(it, _)| *it == letter).map_or([0; 7], |(_, rows)| *rows);
        rows.iter().zip(&mut dots[200..]).for_each(|(row, dots)| dots[column] = !row);
    }
    let data = String::from_iter(dots.iter().flatten().map(|byte| format!("{byte:02x}"))) + ">";
    let entries = "/Subtype /Image /Width 512 /Height 660 /ImageMask true /Filter /ASCIIHexDecode";
    let objects = [stream(entries, &data)];
    Pdf { resources: "/XObject << /Scan 4 0 R >>", objects: &objects, ..Pdf::default() }.with_pages(pages)
}

fn is_ocr(read: &Article, words: &str) -> bool {
    read.locations.at(read.text.find(words).unwrap()).is_some_and(|location| location.ocr)
}

#[test]
fn without_ocr_scans_and_pages_without_unicode_are_named_and_the_rest_is_kept() {
    let opaque = "BT /U 10 Tf 72 700 Td <002400250026> Tj ET".to_owned();
    let stamped = SCAN.to_owned() + &at(72, 400, "Received");
    let read = without_ocr(with_scan(&[at(72, 700, "Typed."), stamped, opaque])).unwrap();
    assert_eq!(Vec::from_iter(read.text.split_whitespace()), ["Typed.", "Received"]);
    let expected = "page 2, which may be scanned, could not be read (install Tesseract for OCR); \
        page 3, whose fonts give no Unicode, could not be read (install Tesseract for OCR)";
    assert_eq!(read.caveat.unwrap(), expected);
    assert!(without_ocr(with_scan(&[SCAN.into()])).unwrap_err().contains("install Tesseract"));
}

#[test]
fn the_background_of_slides_is_no_scan() {
    let slides = ["Tides", "Ferries"].map(|title| SCAN.to_owned() + &at(72, 400, title));
    assert_eq!(without_ocr(with_scan(&slides)).unwrap().caveat, None);
}

#[test]
fn the_unpainted_text_of_a_scan_is_kept_and_marked_as_ocr() {
    let recognised = format!("{SCAN} 3 Tr {}", at(72, 500, "The hill."));
    let read = without_ocr(with_scan(&[recognised, at(72, 700, "Typed.")])).unwrap();
    assert!(is_ocr(&read, "The hill.") && !is_ocr(&read, "Typed."));
    assert_eq!(read.caveat, None);
}

#[test]
#[ignore = "needs Tesseract"]
fn tesseract_reads_a_scan_unless_time_has_run_out() {
    let file = with_scan(&[at(72, 700, "Typed."), SCAN.into()]);
    let scanned = parse(file.clone()).unwrap();
    assert!(is_ocr(&scanned, "THE") && !is_ocr(&scanned, "Typed."), "{scanned:?}");
    let late = read(file, "tesseract", Instant::now()).unwrap();
    assert!(late.text.starts_with("Typed."));
    assert!(late.caveat.unwrap().starts_with("page 2, which may be scanned, could not be read (OCR stopped"));
}
