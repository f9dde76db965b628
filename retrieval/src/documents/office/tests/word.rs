use super::*;

fn word(body: &str, other_parts: &[(&str, &str)]) -> Article {
    let document = format!("<document><body>{body}</body></document>");
    parse(archive(&[&[("word/document.xml", &*document)], other_parts].concat())).unwrap()
}

fn run(properties: &str, text: &str) -> String {
    format!("<r><rPr>{properties}</rPr><t>{text}</t></r>")
}

fn paragraph(properties: &str, text: &str) -> String {
    format!("<p><pPr>{properties}</pPr>{}</p>", run("", text))
}

/// Reads a paragraph in which `|` separates the runs, and one that starts with `^` or `_` is a script.
fn scripts(runs: &str) -> String {
    let run = |text: &str| match text.split_at_checked(1) {
        Some(("^", text)) => run("<vertAlign val='superscript'/>", text),
        Some(("_", text)) => run("<vertAlign val='subscript'/>", text),
        _ => run("", text),
    };
    word(&format!("<p>{}</p>", String::from_iter(runs.split('|').map(run))), &[]).text
}

#[test]
fn symbol_fonts_give_the_characters_that_they_draw() {
    let symbol = |font: &str, code: &str| format!("<r><sym font='{font}' char='{code}'/></r>");
    let runs = [
        run("<rFonts ascii='Symbol'/>", "m£±~þ"),
        symbol("Symbol", "F057"),
        symbol("Wingdings", "F0FE"),
        symbol("Wingdings 2", "A3"),
        symbol("Webdings", "F021"),
    ];
    let article = word(&format!("<p>{}</p>", runs.concat()), &[]);
    assert_eq!(article.text, "μ≤±∼⎭Ω☑☐\u{FFFD}");
    assert!(article.caveat.unwrap().contains("symbols"));
}

#[test]
fn scripts_never_join_a_figure() {
    assert_eq!(scripts("10|^-|^4| m|^2| on the 1|^st"), "10^(-4) m^2 on the 1st");
    assert_eq!(scripts("H|_2|O, 101|_2|, C|_max|, |^14|C"), "H2O, 101_2, C_max, ^(14)C");
    assert_eq!(scripts("5 in.|^2"), "5 in.^2");
    assert_eq!(scripts("It rose in 2019.|^12| At 20 |^o|C."), "It rose in 2019. [note 12] At 20 °C.");
}

#[test]
fn equations_are_linear_and_keep_their_grouping() {
    let half = "<f><num><r><t>1</t></r></num><den><r><t>2</t></r></den></f>";
    let square = "<sSup><e><r><t>x</t></r></e><sup><r><t>2</t></r></sup></sSup>";
    for (equation, expected) in [
        (format!("<r><t>3</t></r>{half}"), "3 1/2"),
        (format!("{half}{square}<r><t>y</t></r>"), "(1/2)x^2 y"),
        ("<f><num><r><t>a+b</t></r></num><den><r><t>2c</t></r></den></f>".into(), "(a+b)/(2c)"),
        (format!("<sSup><e>{half}</e><sup><r><t>n-1</t></r></sup></sSup>"), "(1/2)^(n-1)"),
        (format!("<rad><deg/><e>{square}</e></rad>"), "√(x^2)"),
    ] {
        assert_eq!(word(&format!("<p><oMath>{equation}</oMath></p>"), &[]).text, expected);
    }
}

#[test]
fn struck_hidden_and_deleted_text_is_left_out_also_through_styles() {
    let styles = "<styles><style styleId='Old'><basedOn val='Older'/></style>\
        <style styleId='Older'><basedOn val='Old'/><rPr><dstrike/></rPr></style>\
        <style styleId='Draft'><rPr><vanish/></rPr></style></styles>";
    let body = [
        format!(
            "<p><pPr><rPr><del/></rPr></pPr>{}{}</p>",
            run("", "The fee is "),
            run("<rStyle val='Old'/>", "400")
        ),
        format!(
            "<p><moveFrom>{}</moveFrom><ins>{}</ins></p>",
            run("", "9"),
            run("<strike val='0'/>", "250.")
        ),
        paragraph("<pStyle val='Draft'/>", "Ask Ada."),
        format!("<tbl><tr><trPr><del/></trPr><tc>{}</tc></tr></tbl>", paragraph("", "Gone")),
    ];
    assert_eq!(word(&body.concat(), &[("word/styles.xml", styles)]).text, "The fee is 250.");
}

#[test]
fn lists_and_headings_are_numbered_and_headings_are_locations() {
    let styles = "<styles><style styleId='H'><name val='heading 1'/><pPr><numPr><numId val='1'/></numPr></pPr></style></styles>";
    let numbering = "<numbering><abstractNum abstractNumId='0'>\
        <lvl ilvl='0'><start val='4'/><numFmt val='upperRoman'/><lvlText val='%1.'/></lvl>\
        <lvl ilvl='1'><numFmt val='lowerLetter'/><lvlText val='%1(%2)'/></lvl></abstractNum>\
        <num numId='1'><abstractNumId val='0'/></num>\
        <num numId='2'><abstractNumId val='0'/><lvlOverride ilvl='1'><startOverride val='7'/></lvlOverride></num></numbering>";
    let item =
        |list: u8, text| paragraph(&format!("<numPr><ilvl val='1'/><numId val='{list}'/></numPr>"), text);
    let heading = |text| paragraph("<pStyle val='H'/>", text);
    let body = [
        heading("Rent"),
        item(1, "Pay."),
        heading("Notice"),
        item(1, "Write."),
        item(2, "Wait."),
        item(2, "Go."),
        item(0, "End."),
    ];
    let article = word(&body.concat(), &[("word/styles.xml", styles), ("word/numbering.xml", numbering)]);
    assert_eq!(
        paragraphs(&article),
        ["IV. Rent", "IV(a) Pay.", "V. Notice", "V(a) Write.", "V(g) Wait.", "V(h) Go.", "End."]
    );
    assert_eq!(location(&article, "Wait"), "under “V. Notice”");
}

#[test]
fn notes_and_text_boxes_follow_their_paragraph_and_a_header_appears_once() {
    let text_box = format!("<txbxContent>{}</txbxContent>", paragraph("", "Boxed."));
    let body = format!(
        "<p>{}<r><footnoteReference id='7'/></r><r><AlternateContent><Choice><drawing>{text_box}</drawing></Choice>\
         <Fallback><pict>{text_box}</pict></Fallback></AlternateContent></r></p>\
         <sectPr><headerReference r:id='a.xml'/><headerReference r:id='b.xml'/></sectPr>",
        run("", "It cost 40")
    );
    let header = format!("<hdr>{}{}</hdr>", paragraph("", "QP-417"), paragraph("", "2"));
    let parts = [
        (
            "word/footnotes.xml",
            &*format!("<footnotes><footnote id='7'>{}</footnote></footnotes>", paragraph("", "Net.")),
        ),
        ("word/_rels/document.xml.rels", &links(&[("header", "a.xml"), ("header", "b.xml")])),
        ("word/a.xml", &header),
        ("word/b.xml", &header),
    ];
    assert_eq!(
        paragraphs(&word(&body, &parts)),
        ["QP-417", "It cost 40 [note 1]", "[note 1] Net.", "Boxed."]
    );
}

#[test]
fn a_form_shows_what_was_filled_in() {
    let field = |data: &str| {
        format!(
            "<r><fldChar fldCharType='begin'><ffData>{data}</ffData></fldChar><instrText>FORM</instrText><fldChar fldCharType='end'/></r>"
        )
    };
    let controls = [
        field("<checkBox><default val='0'/><checked/></checkBox>"),
        run("", "Insured "),
        format!(
            "<sdt><sdtPr><checkbox><checked val='0'/></checkbox></sdtPr><sdtContent>{}</sdtContent></sdt>",
            run("", "x")
        ),
        run("", " Paid by "),
        field("<ddList><result val='1'/><listEntry val='cash'/><listEntry val='card'/></ddList>"),
        format!(
            "<sdt><sdtPr><showingPlcHdr/></sdtPr><sdtContent>{}</sdtContent></sdt>",
            run("", "Click here")
        ),
    ];
    assert_eq!(word(&format!("<p>{}</p>", controls.concat()), &[]).text, "☑ Insured ☐ Paid by card");
}

#[test]
fn cells_stay_in_their_columns() {
    let cell = |properties: &str, text| format!("<tc><tcPr>{properties}</tcPr>{}</tc>", paragraph("", text));
    let nested = format!("<tc><tbl><tr>{}{}</tr></tbl></tc>", cell("", "Ewes"), cell("", "9"));
    let rows = [
        ["<trPr><tblHeader/></trPr>".into(), cell("", "Isle"), cell("<gridSpan val='2'/>", "Sheep")],
        [cell("<vMerge val='restart'/>", "Holm"), nested, cell("", "410")],
        [cell("<vMerge/>", ""), cell("", "7"), cell("", "388")],
        ["<trPr><gridBefore val='1'/></trPr>".into(), cell("", "1"), cell("", "2")],
    ];
    let article =
        word(&format!("<tbl>{}</tbl>", rows.map(|row| format!("<tr>{}</tr>", row.concat())).concat()), &[]);
    assert_eq!(
        paragraphs(&article),
        ["Isle | Sheep | Sheep", "Holm | | 410", "Ewes | 9", "Holm | 7 | 388", "| 1 | 2"]
    );
    assert_eq!([header(&article, "388"), header(&article, "Ewes")], [Some("Isle | Sheep | Sheep"), None]);
}
