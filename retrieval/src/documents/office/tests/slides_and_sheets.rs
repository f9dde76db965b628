use super::*;
use crate::documents::office::sheets::numbers::NumberStyle;

fn shape(kind: &str, paragraphs: &str) -> String {
    format!("<sp><nvSpPr><nvPr><ph type='{kind}'/></nvPr></nvSpPr><txBody>{paragraphs}</txBody></sp>")
}

#[test]
fn slides_are_read_in_the_order_of_the_show_with_their_charts_and_notes() {
    let item = "<p><pPr><buAutoNum type='arabicPeriod'/></pPr><r><t>10</t></r><r><rPr baseline='30000'/><t>6</t></r>\
        <r><rPr strike='sngStrike'/><t>0</t></r><r><rPr><sym typeface='Symbol'/></rPr><t> \u{F06D}g</t></r></p>";
    let slide = format!(
        "<sld><spTree>{}{}<graphicFrame><graphic><graphicData><chart r:id='chart.xml'/></graphicData></graphic></graphicFrame></spTree></sld>",
        shape("body", &item.repeat(2)),
        shape("title", "<p><r><t>Doses</t></r></p>")
    );
    let chart = "<chartSpace><chart><ser><tx><v>Share</v></tx><cat><pt idx='0'><v>Holm</v></pt><pt idx='1'><v>Keel</v></pt></cat>\
        <val><formatCode>0%</formatCode><pt idx='1'><v>0.15</v></pt></val></ser></chart></chartSpace>";
    let article = parse(archive(&[
        ("ppt/presentation.xml", "<presentation><sldIdLst><sldId id='1' r:id='b.xml'/><sldId id='2' r:id='a.xml'/></sldIdLst></presentation>"),
        ("ppt/_rels/presentation.xml.rels", &links(&[("slide", "a.xml"), ("slide", "b.xml")])),
        ("ppt/a.xml", &slide),
        ("ppt/b.xml", &slide.replace("<sld>", "<sld show='0'>")),
        ("ppt/_rels/a.xml.rels", &links(&[("chart", "chart.xml"), ("notesSlide", "../notes.xml")])),
        ("ppt/chart.xml", chart),
        ("notes.xml", &format!("<notes>{}</notes>", shape("body", "<p><r><t>Go slowly.</t></r></p>"))),
    ]))
    .unwrap();
    assert_eq!(
        paragraphs(&article),
        ["Doses", "1. 10^6 μg", "2. 10^6 μg", "| Share", "Keel | 15%", "[speaker notes] Go slowly."]
    );
    assert_eq!(location(&article, "15%"), "slide 2, under “Doses”");
    assert_eq!(article.caveat.as_deref(), Some("not read: hidden slide 1"));
}

#[test]
fn a_sheet_is_read_as_it_is_shown() {
    let text = |at: &str, text: &str| format!("<c r='{at}' t='inlineStr'><is><t>{text}</t></is></c>");
    let number = |at: &str, style: u8, value: &str| format!("<c r='{at}' s='{style}'><v>{value}</v></c>");
    let rows = [
        ("r='1'", text("B1", "Harbour budget")),
        ("r='3'", [text("B3", "Isle"), text("C3", "Share"), text("D3", "Due"), text("E3", "Cost")].concat()),
        (
            "r='4'",
            [
                text("B4", "Holm"),
                number("C4", 1, "0.15"),
                number("D4", 2, "45123"),
                number("E4", 3, "-1234.5"),
            ]
            .concat(),
        ),
        (
            "r='5'",
            [
                number("C5", 4, "400"),
                "<c r='D5' t='s'><v>0</v></c>".into(),
                number("E5", 0, "0.30000000000000004"),
            ]
            .concat(),
        ),
        ("r='6' hidden='1'", text("B6", "Secret")),
    ];
    let rows = rows.map(|(attributes, cells)| format!("<row {attributes}>{cells}</row>")).concat();
    let styles = "<styleSheet><numFmts><numFmt numFmtId='164' formatCode='#,##0.00 \"€\"'/></numFmts>\
        <fonts><font/><font><strike/></font></fonts>\
        <cellXfs><xf/><xf numFmtId='9'/><xf numFmtId='14'/><xf numFmtId='164'/><xf fontId='1'/></cellXfs></styleSheet>";
    let article = parse(archive(&[
        ("xl/workbook.xml", "<workbook><sheets><sheet name='Plan' r:id='a.xml'/><sheet name='Old' state='hidden' r:id='a.xml'/></sheets></workbook>"),
        ("xl/_rels/workbook.xml.rels", &links(&[("worksheet", "a.xml")])),
        ("xl/a.xml", &format!("<worksheet><sheetData>{rows}</sheetData><mergeCells><mergeCell ref='B4:B5'/></mergeCells></worksheet>")),
        ("xl/styles.xml", styles),
        ("xl/sharedStrings.xml", "<sst><si><r><t>10</t></r><r><rPr><vertAlign val='superscript'/></rPr><t>6</t></r></si></sst>"),
    ]))
    .unwrap();
    let expected = [
        "Plan",
        "Harbour budget",
        "Isle | Share | Due | Cost",
        "Holm | 15% | 2023-07-16 | -1,234.50 €",
        "Holm | | 10^6 | 0.3",
    ];
    assert_eq!(paragraphs(&article), expected);
    assert_eq!(location(&article, "10^6"), "sheet “Plan”, row 5");
    assert_eq!(header(&article, "10^6"), Some(expected[2]));
    assert_eq!(
        article.caveat.unwrap(),
        "not read: hidden rows or columns of sheet “Plan”, hidden sheet “Old”"
    );
}

#[test]
fn a_number_is_rounded_as_excel_rounds_it() {
    for (code, value, shown) in [
        ("0.00", 1.005, "1.01"),
        ("0.0%", -0.1565, "-15.7%"),
        ("yyyy-mm-dd hh:mm:ss", 45123.999999, "2023-07-17 00:00:00"),
        ("yyyy-mm-dd", -3.0, "-3"),
        (";;;", 5.0, ""),
    ] {
        assert_eq!(NumberStyle::of_code(code).show(value, false).trim(), shown);
    }
}

#[test]
fn an_old_workbook_keeps_its_formats() {
    let record = |kind: u16, words: &[u16], bytes: &[u8]| {
        let head = [kind, (2 * words.len() + bytes.len()) as u16];
        Vec::from_iter(head.iter().chain(words).flat_map(|it| it.to_le_bytes()).chain(bytes.iter().copied()))
    };
    let font = |script| record(0x31, &[200, 0, 0, 400, script, 0, 0], b"\x01\x00A");
    let style = |number_format| record(0xE0, &[0, number_format, 0, 0, 0, 0, 0, 0, 0, 0], b"");
    let globals = |sheet_start: usize| {
        let strings = record(0xFC, &[1, 0, 1, 0], b"\x03\x00\x08\x01\x00106\x02\x00\x01\x00");
        let sheet = record(0x85, &[sheet_start as u16, 0, 0], b"\x04\x00Plan");
        let start = record(0x809, &[0x600, 5, 0, 0, 0, 0, 0, 0], b"");
        [start, font(0), font(1), style(0), style(9), style(14), sheet, strings, record(0xA, &[], b"")]
            .concat()
    };
    let stream = [
        globals(globals(0).len()),
        record(0x809, &[0x600, 0x10, 0, 0, 0, 0, 0, 0], b""),
        record(0xFD, &[2, 0, 0, 0, 0], b""),
        record(0x203, &[2, 1, 1], &0.15f64.to_le_bytes()),
        record(0x203, &[2, 2, 2], &45123f64.to_le_bytes()),
        record(0xA, &[], b""),
    ];
    let article = parse(compound_file("Workbook", &stream.concat())).unwrap();
    assert_eq!(paragraphs(&article), ["Plan", "10^6 | 15% | 2023-07-16"]);
    assert_eq!(location(&article, "15%"), "sheet “Plan”, row 3");
}
