//! Turns the codes of symbol fonts into the characters that those fonts draw.

pub(super) const TICKED: char = '☑';
pub(super) const UNTICKED: char = '☐';
/// It stands for a symbol whose character is not known.
pub(super) const UNKNOWN: char = char::REPLACEMENT_CHARACTER;

/// Adobe's Symbol encoding from code 0x20 on, and from 0xA0 on.
const SYMBOL_LOW: &str =
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼";
const SYMBOL_HIGH: &str =
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪\u{FFFD}⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Font {
    #[default]
    Text,
    Symbol,
    Wingdings,
    Wingdings2,
    /// A font of pictures for which there is no table here.
    Pictures,
}

impl Font {
    pub fn named(name: &str) -> Self {
        let letters = name.chars().take(64).filter(char::is_ascii_alphanumeric);
        match &*String::from_iter(letters).to_ascii_lowercase() {
            "symbol" | "symbolmt" | "standardsymbolsl" | "standardsymbolsps" => Self::Symbol,
            "wingdings" => Self::Wingdings,
            "wingdings2" => Self::Wingdings2,
            "wingdings3" | "webdings" | "zapfdingbats" | "monotypesorts" | "mtextra" | "marlett" => {
                Self::Pictures
            }
            _ => Self::Text,
        }
    }

    /// Returns what the font draws for a character. Office programs store a symbol as its code, or as 0xF000 more.
    pub fn draw(self, stored: char) -> char {
        let is_shifted = is_shifted(stored);
        if !is_shifted && (self == Self::Text || stored > '\u{FF}' || stored.is_whitespace()) {
            return stored;
        }
        let code = stored as u8;
        let drawn = match self {
            _ if code == b' ' => Some(' '),
            Self::Symbol if code >= 0xA0 => SYMBOL_HIGH.chars().nth(usize::from(code - 0xA0)),
            Self::Symbol => code.checked_sub(0x20).and_then(|at| SYMBOL_LOW.chars().nth(at.into())),
            Self::Wingdings => wingdings(code),
            Self::Wingdings2 => wingdings_2(code),
            Self::Text | Self::Pictures => None,
        };
        drawn.unwrap_or(UNKNOWN)
    }
}

pub(super) fn is_shifted(stored: char) -> bool {
    matches!(stored, '\u{F020}'..='\u{F0FF}')
}

pub(super) fn tick_box(is_ticked: bool) -> char {
    if is_ticked { TICKED } else { UNTICKED }
}

/// Returns a list's bullet if it is a tick box. Other bullets say nothing.
pub(super) fn telling_bullet(bullet: &str, font: Font) -> String {
    bullet.chars().map(|it| font.draw(it)).filter(|it| matches!(*it, TICKED | UNTICKED | '☒')).collect()
}

/// Reads a field of Word's such as `SYMBOL 109 \f "Symbol" \s 12`.
pub(super) fn of_field(instruction: &str) -> Option<char> {
    let code = instruction.trim_start().strip_prefix("SYMBOL ")?.split_whitespace().next()?;
    let code = match code.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok()?,
        None => code.parse().ok()?,
    };
    let font = instruction.split_once("\\f").and_then(|(_, rest)| rest.split('\\').next());
    Some(Font::named(font.unwrap_or_default()).draw(char::from_u32(code)?))
}

fn wingdings(code: u8) -> Option<char> {
    let in_run = |first: char, first_code: u8| char::from_u32(first as u32 + u32::from(code - first_code));
    Some(match code {
        0x21 => '✎',
        0x22 | 0x23 => '✂',
        0x28 | 0x29 => '☎',
        0x2A | 0x2B => '✉',
        0x36 => '⌛',
        0x3F => '✍',
        0x43 => '👍',
        0x44 => '👎',
        0x45 => '☜',
        0x46 => '☞',
        0x4A => '☺',
        0x4B => '😐',
        0x4C => '☹',
        0x4E => '☠',
        0x51 => '✈',
        0x52 => '☼',
        0x54 => '❄',
        0x55..=0x57 => '✝',
        0x6C | 0xA4 | 0xA5 => '●',
        0x6D | 0xA1..=0xA3 => '○',
        0x6E => '■',
        0x6F..=0x72 | 0xA8 => UNTICKED,
        0x73..=0x77 => '◆',
        0x78 | 0xFD => '☒',
        0x81..=0x8A => in_run('①', 0x81)?,
        0x8C..=0x95 => in_run('❶', 0x8C)?,
        0x9E | 0x9F => '•',
        0xA0 | 0xA7 => '▪',
        0xAA..=0xAF => '★',
        0xD7 | 0xDB | 0xDF | 0xE7 | 0xEF => '←',
        0xD8 | 0xDC | 0xE0 | 0xE8 | 0xF0 => '→',
        0xD9 | 0xDD | 0xE1 | 0xE9 | 0xF1 => '↑',
        0xDA | 0xDE | 0xE2 | 0xEA | 0xF2 => '↓',
        0xE3 | 0xEB => '↖',
        0xE4 | 0xEC => '↗',
        0xE5 | 0xED => '↙',
        0xE6 | 0xEE => '↘',
        0xF3 => '↔',
        0xF4 => '↕',
        0xFB => '✗',
        0xFC => '✓',
        0xFE => TICKED,
        _ => return None,
    })
}

fn wingdings_2(code: u8) -> Option<char> {
    Some(match code {
        0x4F => '✗',
        0x50 => '✓',
        0x52 => TICKED,
        0x51 | 0x53 | 0x54 => '☒',
        0x6A..=0x73 => char::from_u32('①' as u32 + u32::from(code - 0x6A))?,
        0x75..=0x7E => char::from_u32('❶' as u32 + u32::from(code - 0x75))?,
        0x95..=0x98 => '●',
        0x99..=0x9C => '○',
        0x2A | 0xA3 => UNTICKED,
        _ => return None,
    })
}
