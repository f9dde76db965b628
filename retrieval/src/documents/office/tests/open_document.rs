use super::*;

const STYLES: &str = "<automatic-styles>\
    <style name='Old' family='text'><text-properties text-line-through-style='solid'/></style>\
    <style name='Up' family='text'><text-properties text-position='super 58%'/></style>\
    <style name='Greek' family='text'><text-properties font-name='Symbol'/></style>\
    <style name='Off' family='drawing-page'><drawing-page-properties visibility='hidden'/></style>\
    <list-style name='L'><list-level-style-number level='1' num-format='1' num-suffix='.'/>\
    <list-level-style-number level='2' num-format='a' display-levels='2'/></list-style></automatic-styles>";

fn open_document(body: &str) -> Article {
    let equation = "<math><mfrac><mn>1</mn><mn>4</mn></mfrac><annotation>1 over 4</annotation></math>";
    let content = format!("<content>{STYLES}<body>{body}</body></content>");
    parse(archive(&[("content.xml", &content), ("Object 1/content.xml", equation)])).unwrap()
}

#[test]
fn a_text_is_read_as_it_is_shown() {
    let article = open_document(
        "<text><tracked-changes><deletion><p>Gone.</p></deletion></tracked-changes><h>Doses</h>\
         <p>Give <span style-name='Old'>40</span>10<span style-name='Up'>6</span><s/><span style-name='Greek'>m</span>g\
         <note><note-citation>1</note-citation><note-body><p>Daily.</p></note-body></note> or \
         <frame><object href='./Object 1'/></frame>.</p>\
         <list style-name='L'><list-item><p>Mix.</p><list><list-item><p>Stir.</p></list-item></list></list-item></list>\
         <list style-name='L' continue-numbering='true'><list-item><p>Pour.</p></list-item></list>\
         <table><table-row><table-cell number-rows-spanned='2'><p>Holm</p></table-cell><table-cell><p>4</p></table-cell></table-row>\
         <table-row><covered-table-cell/><table-cell><p>5</p></table-cell></table-row></table></text>",
    );
    let expected = [
        "Doses",
        "Give 10^6 μg [note 1] or 1/4.",
        "[note 1] Daily.",
        "1. Mix.",
        "1.a Stir.",
        "2. Pour.",
        "Holm | 4",
        "Holm | 5",
    ];
    assert_eq!(paragraphs(&article), expected);
    assert_eq!(location(&article, "Pour"), "under “Doses”");
}

#[test]
fn a_presentation_is_read_without_its_hidden_slides() {
    let frame = |class: &str, text: &str| {
        format!("<frame class='{class}'><text-box><p>{text}</p></text-box></frame>")
    };
    let shown = [
        frame("outline", "It silts up."),
        frame("title", "Harbour"),
        format!("<notes>{}</notes>", frame("notes", "Pause.")),
    ];
    let hidden = frame("title", "Draft");
    let article = open_document(&format!(
        "<presentation><page style-name='Off'>{hidden}</page><page>{}</page></presentation>",
        shown.concat()
    ));
    assert_eq!(paragraphs(&article), ["Harbour", "It silts up.", "[speaker notes] Pause."]);
    assert_eq!(location(&article, "silts"), "slide 2, under “Harbour”");
}

#[test]
fn a_spreadsheet_counts_its_repeated_rows_and_cells() {
    let article = open_document(
        "<spreadsheet><table name='Plan'><table-row number-rows-repeated='6'><table-cell number-columns-repeated='16384'/></table-row>\
         <table-row><table-cell><p>Holm</p></table-cell>\
         <table-cell number-columns-repeated='2' value-type='percentage' value='0.15'><p>15%</p></table-cell></table-row>\
         <table-row number-rows-repeated='1048569'><table-cell number-columns-repeated='16384'/></table-row></table></spreadsheet>",
    );
    assert_eq!(paragraphs(&article), ["Plan", "Holm | 15% | 15%"]);
    assert_eq!(location(&article, "Holm"), "sheet “Plan”, row 7");
}
