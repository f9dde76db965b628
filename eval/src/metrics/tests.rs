use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unicode_normalization::UnicodeNormalization;

use super::*;

fn scores(answer: &str, accepted: &str) -> (f64, f64) {
    let accepted = [accepted.to_owned()];
    (exact_match(answer, &accepted), f1(answer, &accepted))
}

#[test]
fn different_answers_get_no_credit() {
    for (one, other) in [
        ("25", "2.5"),
        ("40", "-40"),
        ("$5", "-$5"),
        ("12", "1/2"),
        ("1/2", "1/3"),
        ("3-1", "1-3"),
        ("3:30", "330"),
        ("2,5", "25"),
        ("1.000", "1,000"),
        ("1e5", "1e-5"),
        ("102", "10²"),
        ("11/2", "1½"),
        ("1.10.0", "1.1.0"),
        ("007", "7"),
        ("40 metres", "25 metres"),
        ("B-52", "B-17"),
        ("19th", "20th"),
        ("二十", "十二"),
        ("温度是5", "温度是-5"),
        ("C#", "C++"),
        ("C", "C++"),
        ("A*", "A"),
        ("O-", "O+"),
        ("AB-", "AB"),
        ("?", "A"),
        ("the", "A"),
        ("?", "!"),
        ("U.S.", "U.K."),
        ("año", "ano"),
        ("no mill", "no"),
        ("", "A"),
        (" ", " "),
    ] {
        assert_eq!([scores(one, other), scores(other, one)], [(0.0, 0.0); 2], "{one} and {other}");
    }
}

#[test]
fn formulas_and_letters_that_differ_by_a_mark_do_not_match() {
    for (one, other) in [
        ("-√2", "√2"),
        ("-π", "π"),
        ("-∞", "∞"),
        ("x-y", "x/y"),
        ("x-y", "xy"),
        ("2(x+1)", "2x+1"),
        ("[2, 7]", "(2, 7)"),
        ("1 / 2", "1, 2"),
        ("A minor", "minor"),
        ("A B C", "B C"),
    ] {
        let (exact_match, f1) = scores(one, other);
        assert!(exact_match == 0.0 && f1 < 1.0, "{one} and {other}");
    }
}

#[test]
fn spellings_of_one_answer_match() {
    for (one, other) in [
        ("The Old Mill.", "old mill"),
        ("a poet and an actor", "poet and actor"),
        ("(A)", "a"),
        ("The The", "the the"),
        ("1874", "1874.0"),
        ("12.5", "12.50"),
        (".5", "0.50"),
        ("No.5", "no. 5"),
        ("−5", "-5"),
        ("–5 °C", "-5℃"),
        ("+5", "5"),
        ("-0.0", "0"),
        ("1,234,567.8", "1\u{202f}234\u{202f}567.80"),
        ("1,00,000", "1e5"),
        ("2.5e-3", "0.0025"),
        ("May 5th, 1990", "May 05 1990"),
        ("1990–1995", "1990 - 1995"),
        ("12/05/2020", "12-05-2020"),
        ("½", "1/2"),
        ("10⁻³", "10^-3"),
        ("5km", "5 km"),
        ("50%", "50 per cent"),
        ("１８７４", "1874"),
        ("“O’Neill”", "\"O'Neill\""),
        ("O´Neill", "ONeill"),
        ("Baden—Württemberg", "baden-wu\u{308}rttemberg"),
        ("STRASSE", "Straße"),
        ("Spider-Man", "Spiderman"),
        ("J. K. Rowling", "JK Rowling"),
        ("U.S.A.", "USA"),
        ("Marks & Spencer", "Marks and Spencer"),
        ("**Paris**", "Pa\u{ad}ris"),
        ("青石大桥。", "青石大桥"),
        ("「とうきょう」", "とうきょう"),
        ("[2,7]", "[2, 7]"),
        ("1,2,3", "1, 2, 3"),
        ("May 5,1990", "May 5, 1990"),
        ("1 / 2", "1/2"),
        ("१८७४", "١٨٧٤"),
        ("१८७४", "1874"),
        ("C♯", "C#"),
        ("a T cell", "T cell"),
        ("an X-ray", "X-ray"),
        ("a 5% rise", "5% rise"),
        ("a major river", "major river"),
        ("Rio- Grande", "Rio Grande"),
        ("2 (x + 1)", "2(x+1)"),
        ("?", "？"),
    ] {
        assert_eq!([scores(one, other), scores(other, one)], [(1.0, 1.0); 2], "{one} and {other}");
    }
}

#[test]
fn an_answer_that_is_right_in_part_gets_part_of_the_f1() {
    for (answer, accepted, expected) in [
        ("weaver, unknown", "weaver, amber", 0.5),
        ("mill mill mill", "mill", 0.5),
        ("青石大桥", "青石小路", 0.5),
        ("東京タワー", "東京", 4.0 / 7.0),
        ("Vitamin A deficiency", "vitamin deficiency", 0.8),
        ("A and C", "B and C", 2.0 / 3.0),
        ("$5", "€5", 0.5),
        ("5 May 1990", "1990", 0.5),
    ] {
        assert_eq!(scores(answer, accepted), (0.0, expected), "{answer}");
    }
    assert_eq!(f1("mill", &["ferry".into(), "mill".into()]), 1.0);
}

#[test]
fn the_squad_scores_follow_the_official_script() {
    for (answer, accepted, expected) in [
        ("25", "2.5", (1.0, 1.0)),
        ("?", "A", (1.0, 1.0)),
        ("1874", "1874.0", (0.0, 0.0)),
        ("the—mill", "—mill", (1.0, 1.0)),
        ("no mill", "no", (0.0, 2.0 / 3.0)),
        ("", "A", (0.0, 0.0)),
    ] {
        let accepted = [accepted.to_owned()];
        let scores = (squad::exact_match(answer, &accepted), squad::f1(answer, &accepted));
        assert_eq!(scores, expected, "{answer}");
    }
}

#[test]
fn the_rubric_score_is_over_the_positive_weights_or_one_and_is_not_clipped() {
    let score = |scored: &[(f64, f64)]| rubric(scored.iter().copied());
    assert_eq!(score(&[(3.0, 1.0), (1.0, 0.5), (-1.0, 0.5)]), 0.75);
    assert_eq!(score(&[(0.25, 1.0), (0.25, 0.5)]), 0.375);
    assert_eq!(score(&[(1.0, 0.0), (-1.0, 1.0), (-1.0, 1.0)]), -2.0);
    assert_eq!(score(&[]), 0.0);
}

#[test]
fn the_parts_score_rewards_neither_missing_nor_extra_parts() {
    let answers =
        ["Weaver, amber.", "weaver, unknown", "weaver", "amber, weaver", "weaver, amber, grey, teal"];
    assert_eq!(answers.map(|answer| parts(answer, &["weaver, amber".into()])), [1.0, 0.5, 0.5, 0.0, 0.5]);
    let answers = ["1200, A", "1,300, ?", "1200、B"];
    assert_eq!(answers.map(|answer| parts(answer, &["1,200, A".into()])), [1.0, 0.0, 0.5]);
}

/// Writes a number of thousandths. The bits of `style` choose separators, zeros, the minus sign and width.
fn format_number(thousandths: i64, style: u8) -> String {
    let mut whole = (thousandths.abs() / 1000).to_string();
    let fraction = format!("{:03}", thousandths.abs() % 1000);
    if style & 1 != 0 {
        for at in (1..whole.len()).rev().skip(2).step_by(3) {
            whole.insert(at, if style & 2 != 0 { ',' } else { '\u{a0}' });
        }
    }
    let fraction = if style & 4 != 0 { &fraction } else { fraction.trim_end_matches('0') };
    let sign = match (thousandths < 0, style & 8 != 0) {
        (false, _) => "",
        (true, false) => "-",
        (true, true) => "−",
    };
    let text = format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." });
    if style & 16 != 0 { full_width(&text) } else { text }
}

fn full_width(text: &str) -> String {
    let widened = |c: char| if c.is_ascii_graphic() { char::from_u32(c as u32 + 0xFEE0).unwrap() } else { c };
    text.chars().map(widened).collect()
}

/// Uses few digits and a power of ten, so that two numbers often differ only by a sign, a point or a zero.
fn thousandths() -> impl Strategy<Value = i64> {
    (prop::sample::select(vec![0, 1, 12, 21, 25, 105, -1, -12, -25]), 0..8u32)
        .prop_map(|(digits, power): (i64, u32)| digits * 10_i64.pow(power))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn two_numbers_match_only_if_they_are_equal(
        one in thousandths(),
        other in thousandths(),
        styles: [u8; 2],
        frame in prop::sample::select(vec!["N", "N.", "about N metres", "(N)", "$N", "N%", "约N米"]),
    ) {
        let written = |number, style| frame.replace('N', &format_number(number, style));
        let first = written(one, styles[0]);
        let second = written(other, styles[1]);
        let expected = f64::from(one == other);
        prop_assert_eq!(scores(&first, &second), (expected, expected), "{} and {}", first, second);
        prop_assert_eq!(scores(&first, &written(one, styles[1])), (1.0, 1.0), "{}", first);
    }

    #[test]
    fn an_answer_matches_itself_in_every_unicode_form(
        answer in "[!-~][ -~À-žΑ-ώЀ-џḀ-ỹ\u{300}-\u{323}가-갛ぁ-ヶｦ-ﾟ一-丟ﬁﬂ™℃…’“”–—−。]{0,12}",
    ) {
        let forms: [String; 4] =
            [answer.nfc().collect(), answer.nfd().collect(), answer.nfkc().collect(), answer.nfkd().collect()];
        for form in forms.into_iter().chain([full_width(&answer)]) {
            prop_assert_eq!(scores(&form, &answer), (1.0, 1.0), "{:?} and {:?}", form, answer);
        }
    }
}
