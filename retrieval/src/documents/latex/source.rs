//! Cuts LaTeX into commands, arguments and environments.

/// A `[` that is not closed within this many bytes opens no argument.
const MAX_OPTIONAL_BYTES: usize = 500;
pub(super) const VERBATIM: [&str; 4] = ["verbatim", "Verbatim", "lstlisting", "minted"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// A name of letters, or one other character, without its backslash.
    Command(&'a str),
    /// What a pair of braces holds.
    Group(&'a str),
    Character(char),
}

#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub rest: &'a str,
}

impl<'a> Iterator for Source<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        Some(match self.character()? {
            '\\' => Token::Command(self.name()),
            '{' => Token::Group(self.until("}")),
            character => Token::Character(character),
        })
    }
}

impl<'a> Source<'a> {
    pub fn new(rest: &'a str) -> Self {
        Self { rest }
    }

    pub fn character(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    /// Takes the name of a command whose backslash has been taken.
    pub fn name(&mut self) -> &'a str {
        let letters = self.rest.bytes().take_while(u8::is_ascii_alphabetic).count();
        self.advance(if letters > 0 { letters } else { self.rest.ceil_char_boundary(1) })
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Skips white space, but not the blank line that ends a paragraph.
    pub fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        let next_line = self.rest.strip_prefix('\n').map(|line| line.trim_start_matches([' ', '\t']));
        self.rest = next_line.filter(|line| !line.starts_with('\n')).unwrap_or(self.rest);
    }

    /// Takes a group's contents, or else one command or character.
    pub fn argument(&mut self) -> &'a str {
        self.skip_spaces();
        let start = self.rest;
        match self.next() {
            Some(Token::Group(inner)) => inner,
            _ => &start[..start.len() - self.rest.len()],
        }
    }

    /// Takes an argument in square brackets, if one comes next.
    pub fn optional(&mut self) -> Option<&'a str> {
        let after = self.rest.trim_start_matches(' ').strip_prefix('[')?;
        let near = &after[..after.floor_char_boundary(MAX_OPTIONAL_BYTES)];
        let inner = Self::new(near).until("]");
        (inner.len() < near.len()).then(|| {
            self.rest = &after[inner.len() + 1..];
            inner
        })
    }

    /// Takes the text before `end`, and then `end`. An `end` within braces or after a backslash does not count.
    pub fn until(&mut self, end: &str) -> &'a str {
        let bytes = self.rest.as_bytes();
        let mut depth = 0_usize;
        let mut at = 0;
        while at < bytes.len() && !(depth == 0 && bytes[at..].starts_with(end.as_bytes())) {
            match bytes[at] {
                b'\\' => at += 1,
                b'{' => depth += 1,
                b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            at += 1;
        }
        let inner = self.advance(at);
        self.eat(end);
        inner
    }

    /// Works like [`Self::until`] for text in which braces and backslashes mean nothing.
    pub fn until_literal(&mut self, end: &str) -> &'a str {
        let (inner, rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = rest;
        inner
    }

    /// Takes the body and the end of an environment that has just begun.
    pub fn environment(&mut self, name: &str) -> &'a str {
        let named = format!("{{{name}}}");
        let mut depth = 0_usize;
        for (at, _) in self.rest.match_indices(&named) {
            let before = self.rest[..at].trim_end_matches(' ');
            if let Some(body) = before.strip_suffix("\\end") {
                if depth == 0 {
                    self.rest = &self.rest[at + named.len()..];
                    return body;
                }
                depth -= 1;
            }
            depth += usize::from(before.ends_with("\\begin"));
        }
        self.advance(self.rest.len())
    }
}

/// Splits the text at each separator that is outside groups and environments.
pub(super) fn split<'a>(text: &'a str, separators: &[Token]) -> Vec<&'a str> {
    let mut source = Source::new(text);
    let mut pieces = Vec::new();
    let mut start = 0;
    loop {
        let end = text.len() - source.rest.len();
        match source.next() {
            None => break,
            Some(Token::Command("begin")) => {
                let name = source.argument();
                source.environment(name);
            }
            Some(token) if separators.contains(&token) => {
                pieces.push(&text[start..end]);
                start = text.len() - source.rest.len();
            }
            Some(_) => {}
        }
    }
    pieces.push(&text[start..]);
    pieces
}

/// Leaves out what follows a `%` on its line, and what `\iffalse` skips. Verbatim text and addresses keep their `%`.
pub(super) fn without_comments(latex: &str) -> String {
    let mut source = Source::new(latex);
    let mut kept = String::with_capacity(latex.len());
    loop {
        let start = source.rest;
        match source.character() {
            None => return kept,
            Some('%') => {
                source.until_literal("\n");
                source.rest = source.rest.trim_start_matches([' ', '\t']);
                kept += if source.rest.starts_with('\n') { "\n" } else { "" };
                continue;
            }
            Some('\\') => match source.name() {
                "iffalse" if !is_in_definition(&kept) => {
                    skip_false_branch(&mut source);
                    continue;
                }
                "url" | "href" if source.eat("{") => _ = source.until_literal("}"),
                "verb" => _ = verbatim_argument(&mut source),
                "begin" => {
                    let opens =
                        |name: &&&str| source.rest.strip_prefix('{').is_some_and(|it| it.starts_with(**name));
                    if let Some(name) = VERBATIM.iter().find(opens) {
                        source.until_literal(&format!("\\end{{{name}"));
                    }
                }
                _ => {}
            },
            Some(_) => {}
        }
        kept += &start[..start.len() - source.rest.len()];
    }
}

/// Whether a command that came next would be the value in `\let\name`, or open a macro's body.
fn is_in_definition(before: &str) -> bool {
    before.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '=').ends_with("\\let\\")
        || before.ends_with('{')
}

/// Skips to after the `\else` or the `\fi` of a conditional that has just begun.
pub(super) fn skip_false_branch(source: &mut Source) {
    let mut depth = 0_usize;
    while !source.rest.is_empty() {
        source.until_literal("\\");
        match source.name() {
            "fi" | "else" if depth == 0 => return,
            "fi" => depth -= 1,
            "iff" | "ifthenelse" => {}
            name => depth += usize::from(name.starts_with("if")),
        }
    }
}

/// Takes the text of `\verb`, which lies between two of any one character.
pub(super) fn verbatim_argument<'a>(source: &mut Source<'a>) -> &'a str {
    source.eat("*");
    let delimiter = source.character().map(|opening| if opening == '{' { '}' } else { opening });
    delimiter.map_or("", |delimiter| source.until_literal(delimiter.encode_utf8(&mut [0; 4])))
}
