//! Finds codes such as `KLM-4471`, `1.2.10` and `C#`, whose parts alone would match the wrong texts.

use std::sync::LazyLock;

use regex::Regex;

const MAX_CODE_BYTES: usize = 80;

/// Matches capitals with a number after them, a letter with `#` or `++`, or a run of letters, digits and joining marks that
/// has a digit.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u:\b)(?:[A-Z]{2,8} [0-9]+(?:\.[0-9]+)*(?-u:\b)|[A-Za-z](?:#|\+\+)|(?:[A-Za-z]+[-._/‐‑]?)*[0-9](?:[-._/‐‑]?[A-Za-z0-9])*)")
        .expect("the pattern is well formed")
});

/// Returns each code in one spelling: in lower case, with a mark kept only between two digits.
pub(crate) fn codes(text: &str) -> impl Iterator<Item = String> {
    let found = CANDIDATE.find_iter(text).flat_map(|found| {
        // A version is also a code without the name before it.
        let code = found.as_str();
        let number = &code[code.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').len()..];
        let has_name = code.len() > number.len() + 1;
        [code].into_iter().chain((has_name && number.contains('.')).then_some(number))
    });
    found.filter(|code| code.len() <= MAX_CODE_BYTES && !code.bytes().all(|byte| byte.is_ascii_digit())).map(
        |code| {
            let characters = Vec::from_iter(code.chars());
            let is_digit = |index: usize| characters.get(index).is_some_and(char::is_ascii_digit);
            let kept = characters.iter().enumerate().filter_map(|(index, &character)| match character {
                '#' | '+' => Some(character),
                // A version is the same with and without its `v`.
                'v' | 'V' if index == 0 && is_digit(1) && code.contains('.') => None,
                _ if character.is_ascii_alphanumeric() => Some(character.to_ascii_lowercase()),
                _ => (is_digit(index.wrapping_sub(1)) && is_digit(index + 1))
                    .then_some(if character == '.' { '.' } else { '-' }),
            });
            kept.collect()
        },
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_spellings_of_a_code_are_one_term_and_plain_words_and_numbers_are_none() {
        let found = Vec::from_iter(super::codes(
            "See QP-417, qp417 or QP 417 in v1.2.10. C# and C++ since 2019, on 2025/03/04.",
        ));
        assert_eq!(found, ["qp417", "qp417", "qp417", "1.2.10", "c#", "c++", "2025-03-04"]);
        assert_eq!(Vec::from_iter(super::codes("PHP 8.1.2")), ["php8.1.2", "8.1.2"]);
    }
}
