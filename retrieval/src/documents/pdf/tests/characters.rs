use super::*;

#[test]
fn raised_and_lowered_text_never_joins_a_figure() {
    for (drawn, expected) in [
        ("It held 10{6} cells in 3 x 10{-4} m{2}.", "It held 10^6 cells in 3 x 10^(-4) m^2."),
        ("H<2>O, log<2>8 and 101<2> on the 1{st}.", "H2O, log_(2)8 and 101_2 on the 1st."),
        (
            "It closed in 1962.{14} The mill{3,4} held {14}C.",
            "It closed in 1962. [note 14] The mill [note 3,4] held ^14C.",
        ),
    ] {
        assert_eq!(text(&scripted(700, drawn)), expected);
    }
    let noted = scripted(700, "In all, 41{2} died on 5 m{2}.") + &scripted(90, "{2}By the parish register.");
    assert_eq!(text(&noted), "In all, 41 [note 2] died on 5 m^2.\n\n[note 2] By the parish register.");
}

#[test]
fn a_stacked_fraction_is_written_on_the_line() {
    let fraction = "BT /F 7 Tf 103 704 Td (1) Tj 0 -7.5 Td (4) Tj ET 103 702.3 4.2 0.4 re f ";
    assert_eq!(text(&(at(72, 700, "Add 3") + fraction + &at(114, 700, "cups."))), "Add 3 1/4 cups.");
}

#[test]
fn the_symbol_font_gives_greek_letters_and_signs() {
    assert_eq!(
        text(&at(72, 700, r"Give ) Tj /S 10 Tf (\243) Tj /F 10 Tf ( 50 ) Tj /S 10 Tf (m) Tj /F 10 Tf (g.")),
        "Give ≤ 50 μg."
    );
}

#[test]
fn a_glyph_without_unicode_keeps_its_place_and_is_named() {
    let read = article(&[at(72, 700, "Give 50 ) Tj /U 10 Tf <0077> Tj /F 10 Tf (g.")]);
    assert_eq!(read.text, "Give 50 \u{FFFD}g.");
    assert!(read.caveat.unwrap().starts_with("some characters on page 1 have no Unicode"));
}

#[test]
fn accents_go_back_on_their_letters() {
    let before = r"BT /F 10 Tf 72 700 Td [(M\250) 600 (uller at the caf\264) 600 (e, x^2)] TJ ET ";
    assert_eq!(text(before), "Müller at the café, x^2");
    assert_eq!(text(&(at(72, 700, "Un garcon") + &at(108, 700, r"\270"))), "Un garçon");
}

#[test]
fn text_that_is_drawn_twice_to_look_bold_is_read_once() {
    assert_eq!(text(&(at(72, 700, "Pay 100") + "1 0 0 1 0.3 0 cm " + &at(72, 700, "Pay 100"))), "Pay 100");
}

#[test]
fn right_to_left_text_is_in_logical_order_with_its_figures_right() {
    let line = |shown: &str| text(&at(72, 700, shown).replace("/F", "/R"));
    assert_eq!(line(r".HG \(12.5%\) FED 1957-1960 CBA"), "אבג 1957-1960 דהו (12.5%) זח.");
    assert_eq!(line("ed 1960-1957 ba"), "اب 1957-1960 تث");
    assert_eq!(line("FED ) Tj /B 10 Tf (Os 10) Tj /R 10 Tf ( CBA"), "אבג Os 10 דהו");
    assert_eq!(
        text(&at(72, 700, "It is called ) Tj /R 10 Tf (ED CBA) Tj /F 10 Tf ( in 1957.")),
        "It is called אבג דה in 1957."
    );
}

#[test]
fn struck_text_is_left_out_but_underlined_text_and_the_labels_of_a_chart_stay() {
    let price = at(72, 700, "It costs 400 350 euros.");
    assert_eq!(text(&format!("{price} 126 703 m 144 703 l S")), "It costs 350 euros.");
    assert_eq!(text(&format!("{price} 126 702.5 18 0.6 re f")), "It costs 350 euros.");
    assert_eq!(
        text(&format!("{price} 126 698 m 144 698 l S 20 703 m 500 703 l S")),
        "It costs 400 350 euros."
    );
    let marked =
        Pdf { page: "/Annots [<< /Subtype /StrikeOut /Rect [126 697 144 709] >>]", ..Pdf::default() };
    assert_eq!(marked.text(&price), "It costs 350 euros.");
}

#[test]
fn text_that_cannot_be_seen_is_left_out() {
    let file = Pdf {
        catalog: "/OCProperties << /OCGs [4 0 R] /D << /OFF [4 0 R] >> >>",
        resources: "/Properties << /L 4 0 R >> /ExtGState << /Clear << /ca 0 >> /Tint << /ca 0.4 >> >>",
        objects: &["<< /Type /OCG /Name (Draft) >>".into()],
        ..Pdf::default()
    };
    let read = |before: &str, after: &str| {
        file.text(&format!("{} q {before} {} {after} Q", at(72, 700, "Seen."), at(72, 600, "More.")))
    };
    let backdrop = "60 590 99 30 re f";
    for (before, after) in [
        ("3 Tr", ""),
        ("1 g", ""),
        ("/Clear gs", ""),
        ("1 0 0 1 900 0 cm", ""),
        ("0.01 0 0 0.01 0 0 cm", ""),
        ("0 0 9 9 re W n", ""),
        ("/OC /L BDC", "EMC"),
        (backdrop, ""),
        ("", backdrop),
    ] {
        assert_eq!(read(before, after), "Seen.", "{before} … {after}");
    }
    assert_eq!(read(&format!("{backdrop} 1 g"), ""), "Seen.\n\nMore.");
    assert_eq!(read("", &format!("/Tint gs {backdrop}")), "Seen.\n\nMore.");
}

#[test]
fn the_values_of_a_form_follow_their_labels() {
    let page = "/Annots [<< /Subtype /Widget /Parent 4 0 R /Rect [114 696 174 710] >> \
        << /Subtype /Widget /FT /Tx /F 2 /V (Hidden) /Rect [400 696 470 710] >> \
        << /Subtype /Widget /FT /Ch /V (n) /Opt [[(n) (North)]] /Rect [180 666 280 680] >> \
        << /Subtype /Widget /FT /Btn /AS /Off /Rect [130 638 140 648] >> \
        << /Subtype /Widget /FT /Btn /AS /On /Rect [190 638 200 648] >>]";
    let form = Pdf { page, objects: &["<< /FT /Tx /V (Grey Tern) >>".into()], ..Pdf::default() };
    let labels = [at(72, 700, "Ship: ___________ of Holm"), at(72, 670, "Pier:"), at(72, 640, "Insured:")];
    let read = form.text(&(labels.concat() + &at(144, 640, "Yes") + &at(204, 640, "No")));
    assert_eq!(read, "Ship: Grey Tern of Holm\n\nPier: North\n\nInsured: ☐ Yes | ☑ No");
}

#[test]
fn a_form_that_draws_itself_is_given_up_and_named() {
    let objects = [stream("/Subtype /Form /BBox [0 0 612 792]", &(at(72, 700, "Once.") + "/X Do"))];
    let file = Pdf { resources: "/XObject << /X 4 0 R >>", objects: &objects, ..Pdf::default() };
    let read = without_ocr(file.with_pages(&["/X Do".into()])).unwrap();
    assert_eq!(read.text, "Once.");
    assert!(read.caveat.unwrap().starts_with("text is missing from page 1"));
}
