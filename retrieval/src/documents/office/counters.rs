//! Counts the items of nested lists, and writes their numbers.

pub(super) const LEVELS: usize = 10;
/// A list's label is copied to each item, so a longer one is cut.
pub(super) const MAX_LABEL_CHARACTERS: usize = 100;

const ROMAN: [(u32, &str); 13] = [
    (1000, "m"),
    (900, "cm"),
    (500, "d"),
    (400, "cd"),
    (100, "c"),
    (90, "xc"),
    (50, "l"),
    (40, "xl"),
    (10, "x"),
    (9, "ix"),
    (5, "v"),
    (4, "iv"),
    (1, "i"),
];
const LATIN: &str = "abcdefghijklmnopqrstuvwxyz";
const RUSSIAN: &str = "абвгдежзиклмнопрстуфхцчшщыэюя";

/// The number of the last item on each level, if the level has had one since it was restarted.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters(pub [Option<u32>; LEVELS]);

impl Counters {
    /// Counts an item, and restarts the levels below it.
    pub fn advance(&mut self, level: usize, start: u32) -> u32 {
        let number = self.0[level].map_or(start, |last| last.saturating_add(1));
        self.0[level] = Some(number);
        self.0[level + 1..].fill(None);
        number
    }
}

/// Writes a number in a style, which has Word's name or OpenDocument's. Any other style gives digits.
pub(super) fn written(number: u32, style: &str) -> String {
    match style {
        "none" | "" => String::new(),
        _ if !(1..4000).contains(&number) => number.to_string(),
        "lowerLetter" | "a" => letters(number, LATIN),
        "upperLetter" | "A" => letters(number, LATIN).to_uppercase(),
        "russianLower" => letters(number, RUSSIAN),
        "russianUpper" => letters(number, RUSSIAN).to_uppercase(),
        "lowerRoman" | "i" => roman(number),
        "upperRoman" | "I" => roman(number).to_uppercase(),
        "decimalZero" => format!("{number:02}"),
        "chicago" => letters(number, "*†‡§"),
        "chineseCounting" | "chineseCountingThousand" | "japaneseCounting" | "taiwaneseCountingThousand"
            if number < 100 =>
        {
            chinese(number)
        }
        "ordinal" => match (number % 10, number % 100) {
            (_, 11..=13) | (0 | 4.., _) => format!("{number}th"),
            (1, _) => format!("{number}st"),
            (2, _) => format!("{number}nd"),
            _ => format!("{number}rd"),
        },
        _ => number.to_string(),
    }
}

/// After `z` come `aa` and `bb`.
fn letters(number: u32, alphabet: &str) -> String {
    let index = number as usize - 1;
    let length = alphabet.chars().count();
    String::from_iter(alphabet.chars().nth(index % length)).repeat(index / length + 1)
}

fn roman(mut number: u32) -> String {
    let mut text = String::new();
    for (value, numeral) in ROMAN {
        text += &numeral.repeat((number / value) as usize);
        number %= value;
    }
    text
}

fn chinese(number: u32) -> String {
    let digit = |value: u32| "一二三四五六七八九".chars().nth(value.checked_sub(1)? as usize);
    let tens = digit(number / 10).filter(|_| number >= 20);
    [tens, (number >= 10).then_some('十'), digit(number % 10)].into_iter().flatten().collect()
}
