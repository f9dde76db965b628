use crate::Document;
use crate::documents::tests::{location_of, read};

const STORY: &str = "The piers of the islands were built over two hundred years, mostly of local stone, by the people \
    who fished from them. A survey of them all is made each autumn, and takes about a week.";

fn page(html: &str) -> Document {
    read(
        "a.html",
        format!("<html><body><nav><a href=/>Home</a></nav><article><p>{STORY}</p>{html}</article>"),
    )
    .unwrap()
}

/// Returns the main text that follows the story.
fn text(html: &str) -> String {
    page(html).text.strip_prefix(STORY).unwrap().trim().to_owned()
}

#[test]
fn struck_and_hidden_text_is_left_out() {
    let style = "<style>.old, p.gone { text-decoration: line-through } .draft, .tab { display: none }\
        .tab.open { display: block } @media print { .screen { display: none } }</style>";
    let prices = "<s>1</s> <strike>2</strike> <del>3</del> <i class=old>4</i> <i style='text-decoration-line: line-through'>5</i> \
        <i class=draft>6</i> <i hidden>7</i> <i style='VISIBILITY: hidden'>8</i>";
    let html = format!(
        "{style}<p>A berth costs {prices} <i class='tab open'>250</i> <i class=screen>euros</i> a year.</p>"
    );
    assert_eq!(text(&html), "A berth costs 250 euros a year.");
    let unrevealed = read("a.html", format!("<html><div style='display:none'><p>{}</div>", STORY.repeat(3)));
    assert_eq!(unrevealed.unwrap().text, STORY.repeat(3));
}

#[test]
fn scripts_do_not_join_the_figure_before_them() {
    let html = "<p>The 1<sup>st</sup> held 10<sup>−4</sup> g of H<sub>2</sub>O and Ca<sup>2+</sup> in 3<sup>1</sup>/<sub>2</sub> \
        m<sup>2</sup>, or 101<sub>2</sub> at C<sub>max</sub> and 10<span style='vertical-align:super'>6</span> in all.</p>";
    let expected =
        "The 1st held 10^(−4) g of H2O and Ca^(2+) in 3 1/2 m^2, or 101_2 at C_max and 10^6 in all.";
    assert_eq!(text(html), expected);
}

#[test]
fn note_marks_stand_apart_and_their_notes_are_kept() {
    let html = "<p>It held 400<sup id=r><a href=#n>14</a></sup> boats in the harbour<sup>2</sup> that year.</p>\
        <p><sup>2</sup>The old one</p><ol><li id=n>By Keel <a href=#r>↩</a></ol>";
    let expected = "It held 400 [note 14] boats in the harbour [note 2] that year.\n\n[note 2] The old one\n\n[note 14] By Keel";
    assert_eq!(text(html), expected);
}

#[test]
fn equations_are_linear_and_written_once() {
    let quarter = "<math><mn>3</mn><mfrac><mn>1</mn><mn>4</mn></mfrac></math>";
    let drawn = "<span class=katex><span class=katex-mathml><math><semantics><msup><mi>x</mi><mn>2</mn></msup>\
        <annotation>x^2</annotation></semantics></math></span><span aria-hidden=true>x2</span></span>";
    let block = "<math display=block><mfrac><mrow><mi>a</mi><mo>+</mo><mi>b</mi></mrow><msqrt><mn>2</mn></msqrt></mfrac></math>";
    let html = format!(
        "<p>The depth is {quarter} times {drawn} at <script type=math/tex>10^{{-4}}</script> bar.</p>{block}"
    );
    assert_eq!(text(&html), "The depth is 3 1/4 times x^2 at 10^(-4) bar.\n\n(a+b)/√(2)");
}

#[test]
fn ordered_lists_have_their_numbers() {
    let html = "<ol start=4><li><p>Rent</p><ol type=a><li>Due<li>Late</ol><li><s>Pets</s><li>Keys<li value=9>End</ol>\
        <ol reversed type=I><li>Silver<li>Gold</ol>";
    let expected = ["4. Rent", "a. Due", "b. Late", "6. Keys", "9. End", "II. Silver", "I. Gold"];
    assert_eq!(text(html), expected.join("\n\n"));
}

#[test]
fn a_filled_form_gives_its_answers() {
    let html = "<form><p>Name: <input value='Ada Keel'><input type=hidden value=x1></p>\
        <p><input type=checkbox checked>Insured <input type=checkbox>Sold</p>\
        <p>Pier: <select><option>Keel<option selected>Holm</select></p><textarea>It sank.</textarea></form>";
    assert_eq!(text(html), "Name: Ada Keel\n\n☑ Insured ☐ Sold\n\nPier: Holm\n\nIt sank.");
}

#[test]
fn merged_cells_are_repeated_and_no_row_is_lost() {
    let html = "<table><tr><th rowspan=2>Pier<th colspan=2>Boats<tr><th>In<th>Out<tr><td rowspan=2>Holm<td><td rowspan=2>7\
        <tr><td><p>3<p>or 4<tr><td>All<td colspan=100>9</table>";
    let rows = ["Pier | Boats | Boats", "Pier | In | Out", "Holm | | 7", "Holm | 3 or 4 | 7", "All | 9 | 9"];
    assert_eq!(text(html), rows.join("\n\n"));
    let huge = format!("<table><tr><td rowspan=0>{}<td>1{}", "x".repeat(1 << 20), "<tr><td>1".repeat(100));
    assert_eq!(read("a.html", huge).unwrap_err(), "its merged cells repeat more than 16 MB");
}

#[test]
fn text_is_located_by_the_heading_above_it() {
    let document = page(&format!(
        "<h2><a href=#costs>Costs</a></h2><p>They rose. {STORY}</p><h2>Plans</h2><p>None. {STORY}"
    ));
    assert_eq!(location_of(&document, "The piers"), "");
    assert_eq!(location_of(&document, "They rose."), "under “Costs”");
    assert_eq!(location_of(&document, "None."), "under “Plans”");
}
