//! Makes small PDFs from the instructions that draw their pages.

mod characters;
mod layout;
mod scans;

use super::*;

/// `/F` is Courier, whose glyphs are all 0.6 em wide. `/R` is as wide, and shows capitals as Hebrew letters and small
/// letters as Arabic ones. `/U` gives no Unicode. Further objects are numbered from 4.
const FONTS: &str = "/Font << /F << /Subtype /Type1 /BaseFont /Courier /Encoding /WinAnsiEncoding >> \
    /B << /Subtype /Type1 /BaseFont /Courier-Bold >> /S << /Subtype /Type1 /BaseFont /Symbol >> \
    /R << /Subtype /Type1 /BaseFont /Courier /ToUnicode 3 0 R >> \
    /U << /Subtype /Type0 /BaseFont /Opaque /Encoding /Identity-H /DescendantFonts [<< /Subtype /CIDFontType2 \
    /BaseFont /Opaque /CIDSystemInfo << /Registry (Adobe) /Ordering (Identity) /Supplement 0 >> >>] >> >>";
const CHARACTER_MAP: &str = "1 begincodespacerange\n<00> <FF>\nendcodespacerange\n3 beginbfrange\n\
    <20> <40> <0020>\n<41> <5A> <05D0>\n<61> <70> <0627>\nendbfrange";

#[derive(Default)]
struct Pdf<'a> {
    catalog: &'a str,
    page: &'a str,
    resources: &'a str,
    objects: &'a [String],
}

impl Pdf<'_> {
    fn with_pages(&self, pages: &[String]) -> Vec<u8> {
        let Self { catalog, page, resources, .. } = self;
        let first = 4 + self.objects.len();
        let kids = Vec::from_iter((0..pages.len()).map(|at| format!("{} 0 R", first + 2 * at))).join(" ");
        let mut objects = vec![
            format!("<< /Type /Catalog /Pages 2 0 R {catalog} >>"),
            format!(
                "<< /Type /Pages /Kids [{kids}] /Count {} /Resources << {FONTS} {resources} >> >>",
                pages.len()
            ),
            stream("", CHARACTER_MAP),
        ];
        objects.extend_from_slice(self.objects);
        for content in pages {
            let contents = objects.len() + 2;
            objects.push(format!(
                "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {contents} 0 R {page} >>"
            ));
            objects.push(stream("", content));
        }
        let mut file = "%PDF-1.5\n".to_owned();
        let mut table = "0000000000 65535 f \n".to_owned();
        for (object, number) in objects.iter().zip(1..) {
            table += &format!("{:010} 00000 n \n", file.len());
            file += &format!("{number} 0 obj\n{object}\nendobj\n");
        }
        let (size, start) = (objects.len() + 1, file.len());
        format!("{file}xref\n0 {size}\n{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n").into()
    }

    fn text(&self, content: &str) -> String {
        without_ocr(self.with_pages(&[content.to_owned()])).unwrap().text
    }
}

fn stream(entries: &str, data: &str) -> String {
    format!("<< {entries} /Length {} >>\nstream\n{data}\nendstream", data.len())
}

/// Draws text in ten-point Courier, so each character is six points wide.
fn at(x: i32, y: i32, text: &str) -> String {
    format!("BT /F 10 Tf {x} {y} Td ({text}) Tj ET\n")
}

/// Draws a line, in which `{…}` is raised and `<…>` is lowered.
fn scripted(y: i32, text: &str) -> String {
    let text = text.replace('{', ") Tj /F 7 Tf 4 Ts (").replace('<', ") Tj /F 7 Tf -2 Ts (");
    at(72, y, &text.replace(['}', '>'], ") Tj /F 10 Tf 0 Ts ("))
}

fn without_ocr(bytes: Vec<u8>) -> Result<Article, String> {
    read(bytes, "/no/such/program", Instant::now() + ocr::TIME_LIMIT)
}

fn article(pages: &[String]) -> Article {
    without_ocr(Pdf::default().with_pages(pages)).unwrap()
}

fn text(content: &str) -> String {
    Pdf::default().text(content)
}
