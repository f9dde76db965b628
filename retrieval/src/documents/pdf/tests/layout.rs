use super::*;

const PROSE: [&str; 4] = [
    "We followed the colony and the final count was",
    "412 pairs, which is fewer than the survey found",
    "on the same cliffs when the rats had not come",
    "and the burrows were deep.",
];

/// Writes each row, followed by its header if it has one.
fn headed_rows(read: &Article) -> Vec<String> {
    let mut rows = Vec::new();
    for run in read.tables.iter().flatten() {
        let header = run.header.as_ref().map(|header| format!(" <- {header}")).unwrap_or_default();
        let lines = read.text[run.start..run.end].lines().filter(|line| !line.trim().is_empty());
        rows.extend(lines.map(|row| format!("{row}{header}")));
    }
    rows
}

fn table(top: i32, rows: &[[&str; 3]]) -> String {
    let row = |(cells, down): (&[&str; 3], i32)| {
        String::from_iter(cells.iter().zip([72, 172, 272]).map(|(cell, x)| at(x, top - 18 * down, cell)))
    };
    rows.iter().zip(0..).map(row).collect()
}

#[test]
fn line_numbers_in_either_margin_are_left_out() {
    for x in [40, 540] {
        let line = |(line, down): (&&str, i32)| {
            at(x, 600 - 20 * down, &(57 + down).to_string()) + &at(72, 600 - 20 * down, line)
        };
        assert_eq!(text(&String::from_iter(PROSE.iter().zip(0..).map(line))), PROSE.join(" "));
    }
}

#[test]
fn the_numbers_of_a_tables_rows_stay() {
    let rows =
        ["1", "2", "3", "4"].map(|number| [number, "The north pier was closed for repairs all year", ""]);
    assert_eq!(text(&table(600, &rows)).matches(char::is_numeric).count(), 4);
}

#[test]
fn a_sentence_reads_on_past_running_heads_page_numbers_and_notes() {
    let page = |number: u32, body: String| {
        at(72, 760, "Harbour Trust") + &body + &at(280, 40, &format!("Page {number} of 9"))
    };
    let note = "BT /F 6 Tf 72 93 Td (1) Tj /F 8 Tf 4 -3 Td (In May.) Tj ET ";
    let read = article(&[
        page(4, scripted(130, "The board met.{1} The ferry would not") + note),
        page(5, at(72, 700, "be withdrawn. The fare was un-")),
        page(6, at(72, 700, "changed that year.")),
    ]);
    let expected = "Harbour Trust\n\n[note 1] In May.\n\nThe board met. [note 1] The ferry would not \u{c}be withdrawn. \
        The fare was unchanged \u{c}that year.";
    assert_eq!(read.text, expected);
    assert_eq!(crate::sentences::split(&read.text).last(), Some(&"The fare was unchanged \u{c}that year."));
}

#[test]
fn figures_that_differ_from_page_to_page_are_no_running_head() {
    let page =
        |number, total| at(72, 760, &format!("Invoice {number}")) + &at(72, 60, &format!("Total: {total}"));
    let read = article(&[page(1001, 7), page(1002, 8)]);
    assert_eq!(read.text, "Invoice 1001\n\nTotal: 7\n\u{c}\nInvoice 1002\n\nTotal: 8");
}

#[test]
fn empty_cells_stay_in_their_columns_under_a_header_that_holds_on_the_next_page() {
    let read = article(&[
        table(300, &[["Island", "2023", "2024"], ["Holm", "", "388"], ["Skell", "12", ""]]),
        table(600, &[["Ulvay", "7", "9"], ["", "3", "4"]]),
    ]);
    let rows = ["Holm |  | 388", "Skell | 12 |", "Ulvay | 7 | 9", "| 3 | 4"];
    assert_eq!(headed_rows(&read)[1..], rows.map(|row| format!("{row} <- Island | 2023 | 2024")));
}

#[test]
fn a_framed_table_keeps_wrapped_cells_whole_and_repeats_merged_ones() {
    let frame =
        "70 540 300 80 re 170 540 m 170 620 l 270 540 m 270 620 l 70 600 m 370 600 l 170 560 m 370 560 l S ";
    let header = table(606, &[["Island", "Pier", "State"]]).replace("/F", "/B");
    let cells =
        [(72, 586, "Holm"), (172, 586, "North"), (172, 574, "Quay"), (272, 586, "Open"), (272, 546, "Shut")];
    let read = article(&[header + frame + &cells.map(|(x, y, cell)| at(x, y, cell)).concat()]);
    let rows = ["Holm | North Quay | Open", "Holm |  | Shut"];
    assert_eq!(headed_rows(&read)[1..], rows.map(|row| format!("{row} <- Island | Pier | State")));
}

#[test]
fn figures_that_nearly_touch_stay_in_their_own_columns() {
    let rows = [["Island", "Born", "Died"], ["Holm", "1", "2"], ["Skell", "100,200,300,400", "5"]];
    assert!(text(&table(600, &rows).replace("272", "268")).ends_with("Skell | 100,200,300,400 | 5"));
}

#[test]
fn a_subheading_at_the_top_of_a_few_pages_stays() {
    let page = |index| at(72, if index % 5 == 0 { 740 } else { 400 }, "Returns") + &at(72, 300, "A value.");
    assert_eq!(article(&Vec::from_iter((0..12).map(page))).text.matches("Returns").count(), 12);
}

#[test]
fn a_wrapped_cell_without_rules_stays_whole() {
    let cells = [
        (72, 580, "Rope"),
        (172, 580, "Made of hemp"),
        (172, 568, "and tarred"),
        (172, 556, "twice"),
        (272, 580, "5"),
    ];
    let header = table(600, &[["Item", "Note", "Price"]]);
    let read = article(&[header
        + &cells.map(|(x, y, cell)| at(x, y, cell)).concat()
        + &table(536, &[["Tar", "", "7"]])]);
    let rows = ["Rope | Made of hemp and tarred twice | 5", "Tar |  | 7"];
    assert_eq!(headed_rows(&read)[1..], rows.map(|row| format!("{row} <- Item | Note | Price")));
}

#[test]
fn a_page_on_its_side_is_read_and_a_stamp_across_it_is_set_apart() {
    let lines = String::from_iter(PROSE.iter().zip(0..).map(|(line, down)| at(72, 500 - 12 * down, line)));
    let read = text(&format!("{} 0 1 -1 0 612 0 cm {lines}", at(72, 400, "Draft")));
    assert_eq!(read, format!("{}\n\nDraft", PROSE.join(" ")));
}
