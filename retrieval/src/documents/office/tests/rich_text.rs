use super::*;

fn rich_text(body: &str) -> Article {
    let fonts =
        r"{\fonttbl{\f0 Times;}{\f1\fcharset2 Symbol;}{\f2\fcharset204 Arial;}{\f3\fcharset128 Mincho;}}";
    parse(format!(r"{{\rtf1\ansi\deff0{fonts}{body}}}").into()).unwrap()
}

#[test]
fn text_is_decoded_by_its_font() {
    let article =
        rich_text(r"Caf\'e9 {\f1 m}g {\f2\'e4\'e0} {\f3\'93\'fa} \u8364?5 \u-10179?\u-8704?{\*\unknown x}");
    assert_eq!(article.text, "Café μg да 日 €5 😀");
    assert_eq!(rich_text("5 µg").text, "5 µg");
}

#[test]
fn text_is_read_as_it_is_shown() {
    let article = rich_text(
        r"{\header QP-417\par}\pard\outlinelevel0{\listtext 2.\tab}Fees\par\pard
It is {\strike 400}{\deleted 9}{\v x}10{\super 6}{\super\chftn}{\footnote\pard{\super\chftn} Net.} or
 {\mmath{\*\moMath{\mf{\mnum{\mr 1}}{\mden{\mr 4}}}}}.\par
{\field{\*\fldinst FORMCHECKBOX{\*\formfield{\fftype1\ffres1}}}{\fldrslt}} Paid\par",
    );
    assert_eq!(
        paragraphs(&article),
        ["QP-417", "2. Fees", "It is 10^6 [note 1] or 1/4.", "[note 1] Net.", "☑ Paid"]
    );
    assert_eq!(location(&article, "Paid"), "under “2. Fees”");
}

#[test]
fn merged_cells_are_repeated() {
    let article = rich_text(
        r"\trowd\trhdr\cellx1000\cellx3000\intbl Isle\cell Sheep\cell\row
\trowd\clvmgf\cellx1000\cellx2000\cellx3000 Holm\cell\cell 410\cell\row
\trowd\clvmrg\cellx1000\cellx2000\cellx3000\cell 7\cell 388\cell\row\pard So.",
    );
    assert_eq!(paragraphs(&article), ["Isle | Sheep | Sheep", "Holm | | 410", "Holm | 7 | 388", "So."]);
    assert_eq!(header(&article, "388"), Some("Isle | Sheep | Sheep"));
}

#[test]
fn an_equation_that_is_only_a_picture_keeps_its_place() {
    let article = rich_text(r"Pay {\mmath{\*\shppict{\pict 00}}} of it.");
    assert_eq!(article.text, "Pay [equation not read] of it.");
    assert_eq!(article.caveat.as_deref(), Some("not read: some equations"));
}

#[test]
fn a_file_that_is_cut_short_says_so() {
    let article = parse(br"{\rtf1 It {\b burn".to_vec()).unwrap();
    assert_eq!(article.text, "It burn");
    assert!(article.caveat.unwrap().contains("cut short"));
}
