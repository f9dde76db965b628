//! Splits RTF into its nested groups of control words and text.

use crate::xml::MAX_DEPTH;

const MAX_TOKENS: usize = 16_000_000;

pub(super) enum Token<'a> {
    Group(Box<[Token<'a>]>),
    /// A control word with its number, or a control symbol such as `\~`.
    Word(&'a str, Option<i32>),
    Text(&'a [u8]),
    /// A byte that is written as `\'e9`.
    Byte(u8),
}

/// Returns the content of the outermost group, and whether that group is closed.
pub(super) fn parse(mut rest: &[u8]) -> Result<(Box<[Token<'_>]>, bool), String> {
    let mut open: Vec<Vec<Token>> = Vec::new();
    let after_last_brace = rest.iter().rev().take_while(|byte| **byte != b'}').count();
    for _ in 0..MAX_TOKENS {
        let token = match rest.split_first() {
            Some((b'{', _)) if open.len() == MAX_DEPTH => {
                return Err(format!("it is nested more than {MAX_DEPTH} deep"));
            }
            Some((b'{', after)) => {
                rest = after;
                open.push(Vec::new());
                continue;
            }
            closing @ (Some((b'}', _)) | None) => {
                rest = closing.map_or(rest, |(_, after)| after);
                // Some programs close the outermost group too early.
                if open.len() == 1 && rest.len() > after_last_brace {
                    continue;
                }
                let group = open.pop().unwrap_or_default().into_boxed_slice();
                if open.is_empty() {
                    return Ok((group, closing.is_some()));
                }
                Token::Group(group)
            }
            Some((b'\\', after)) => {
                rest = after;
                control(&mut rest)
            }
            Some(_) => {
                let length = rest.iter().position(|byte| b"{}\\".contains(byte)).unwrap_or(rest.len());
                let text = take(&mut rest, length);
                if text.iter().all(|byte| b"\r\n".contains(byte)) {
                    continue;
                }
                Token::Text(text)
            }
        };
        if let Some(group) = open.last_mut() {
            group.push(token);
        }
    }
    Err(format!("it has more than {} million control words; split it", MAX_TOKENS / 1_000_000))
}

/// Reads what follows a backslash.
fn control<'a>(rest: &mut &'a [u8]) -> Token<'a> {
    let ascii = |bytes| std::str::from_utf8(bytes).unwrap_or_default();
    let letters = rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    if letters == 0 {
        return match take(rest, 1) {
            b"'" => Token::Byte(u8::from_str_radix(ascii(take(rest, 2)), 16).unwrap_or(b'?')),
            &[byte @ (b'\\' | b'{' | b'}')] => Token::Byte(byte),
            b"\n" | b"\r" => Token::Word("par", None),
            symbol => Token::Word(ascii(symbol), None),
        };
    }
    let word = ascii(take(rest, letters));
    let sign = usize::from(rest.starts_with(b"-"));
    let digits = rest[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let number: Option<i32> = if digits > 0 { ascii(take(rest, sign + digits)).parse().ok() } else { None };
    *rest = rest.strip_prefix(b" ").unwrap_or(rest);
    if word == "bin" {
        take(rest, number.unwrap_or(0).max(0) as usize);
    }
    Token::Word(word, number)
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(length.min(rest.len()));
    taken
}

/// Returns a group's first control word, which says what the group holds.
pub(super) fn destination<'a>(group: &[Token<'a>]) -> &'a str {
    match group {
        [Token::Word("*", _), Token::Word(word, _), ..] | [Token::Word(word, _), ..] => word,
        _ => "",
    }
}

pub(super) fn groups<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = &'a [Token<'a>]> {
    tokens.iter().filter_map(|token| if let Token::Group(group) = token { Some(&**group) } else { None })
}

/// Finds a group within the tokens, at any depth.
pub(super) fn find<'a>(tokens: &'a [Token<'a>], name: &str) -> Option<&'a [Token<'a>]> {
    groups(tokens).find_map(|group| if destination(group) == name { Some(group) } else { find(group, name) })
}

/// Returns the number after a control word, which is 1 if the word has none.
pub(super) fn number(tokens: &[Token], name: &str) -> Option<i32> {
    tokens.iter().find_map(|token| match token {
        Token::Word(word, number) if *word == name => Some(number.unwrap_or(1)),
        _ => None,
    })
}
