//! The characters that LaTeX's commands stand for.

use std::collections::HashMap;
use std::sync::LazyLock;

use unicode_normalization::UnicodeNormalization;

/// Each name is followed by its text.
const SYMBOLS: &str = "\
    alpha α beta β gamma γ delta δ epsilon ε varepsilon ε zeta ζ eta η theta θ vartheta ϑ iota ι kappa κ lambda λ mu μ \
    nu ν xi ξ pi π rho ρ varrho ρ sigma σ varsigma ς tau τ upsilon υ phi φ varphi φ chi χ psi ψ omega ω Gamma Γ Delta Δ \
    Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Upsilon Υ Phi Φ Psi Ψ Omega Ω upmu μ ell ℓ hbar ℏ aleph ℵ \
    ss ß ae æ AE Æ oe œ OE Œ o ø O Ø aa å AA Å l ł L Ł i ı j ȷ dh ð DH Ð th þ TH Þ dj đ DJ Đ \
    times × cdot · div ÷ pm ± mp ∓ ast * star ⋆ circ ∘ bullet • oplus ⊕ otimes ⊗ odot ⊙ setminus ∖ cap ∩ cup ∪ \
    wedge ∧ land ∧ vee ∨ lor ∨ neg ¬ lnot ¬ le ≤ leq ≤ leqslant ≤ ge ≥ geq ≥ geqslant ≥ ne ≠ neq ≠ ll ≪ gg ≫ lt < gt > \
    approx ≈ sim ∼ simeq ≃ cong ≅ equiv ≡ propto ∝ lesssim ≲ gtrsim ≳ in ∈ notin ∉ ni ∋ subset ⊂ subseteq ⊆ supset ⊃ \
    supseteq ⊇ perp ⊥ parallel ∥ mid ∣ vert ∣ lvert ∣ rvert ∣ Vert ‖ lVert ‖ rVert ‖ | ‖ to → rightarrow → leftarrow ← \
    gets ← leftrightarrow ↔ Rightarrow ⇒ implies ⇒ Leftarrow ⇐ Leftrightarrow ⇔ iff ⇔ mapsto ↦ longrightarrow → \
    uparrow ↑ downarrow ↓ infty ∞ partial ∂ nabla ∇ forall ∀ exists ∃ emptyset ∅ varnothing ∅ sum ∑ prod ∏ int ∫ oint ∮ \
    bigcup ⋃ bigcap ⋂ prime ′ top ⊤ bot ⊥ angle ∠ langle ⟨ rangle ⟩ lfloor ⌊ rfloor ⌋ lceil ⌈ rceil ⌉ lbrace { rbrace } \
    colon : dots … ldots … cdots ⋯ textellipsis … dag † dagger † ddag ‡ ddagger ‡ S § P ¶ copyright © textcopyright © \
    textregistered ® texttrademark ™ pounds £ textsterling £ euro € texteuro € EUR € yen ¥ textyen ¥ textcent ¢ \
    textdollar $ degree ° textdegree ° celsius °C textcelsius °C textmu μ textohm Ω textpm ± texttimes × textminus − \
    textperthousand ‰ permil ‰ textonehalf ½ textonequarter ¼ textendash – textemdash — textless < textgreater > \
    textbar | textbackslash \\ backslash \\ textasciitilde ~ textasciicircum ^ textunderscore _ textbullet • slash / \
    textquoteleft ‘ textquoteright ’ textquotesingle ' textquotedblleft “ textquotedblright ” glqq „ grqq “ \
    guillemotleft « guillemotright » checkmark ✓ Box ☐ square ☐ boxtimes ☑ CheckedBox ☑ XBox ☑ LaTeX LaTeX TeX TeX \
    % % & & $ $ # # _ _ { { } }";

/// The prefixes and units of the siunitx package.
const UNITS: &str = "\
    femto f pico p nano n micro μ milli m centi c deci d hecto h kilo k mega M giga G tera T metre m meter m gram g \
    kilogram kg second s minute min hour h day d litre L liter L mole mol kelvin K ampere A volt V watt W joule J \
    newton N pascal Pa hertz Hz ohm Ω tesla T bar bar byte B bit bit tonne t hectare ha electronvolt eV decibel dB \
    degreeCelsius °C percent % per / squared ^2 cubed ^3";

/// Each command is followed by the combining character that it puts on a letter.
const ACCENTS: &str = "\
    ` \u{300} ' \u{301} ^ \u{302} ~ \u{303} = \u{304} u \u{306} . \u{307} \" \u{308} r \u{30a} H \u{30b} v \u{30c} \
    d \u{323} c \u{327} k \u{328} b \u{331} hat \u{302} widehat \u{302} tilde \u{303} widetilde \u{303} bar \u{304} \
    overline \u{304} dot \u{307} ddot \u{308} vec \u{20d7}";

type Table = LazyLock<HashMap<&'static str, &'static str>>;

fn pairs(list: &'static str) -> HashMap<&'static str, &'static str> {
    let words = Vec::from_iter(list.split(' '));
    words.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect()
}

pub(super) fn symbol(name: &str) -> Option<&'static str> {
    static TABLE: Table = LazyLock::new(|| pairs(SYMBOLS));
    TABLE.get(name).copied()
}

pub(super) fn unit(name: &str) -> Option<&'static str> {
    static TABLE: Table = LazyLock::new(|| pairs(UNITS));
    TABLE.get(name).copied()
}

pub(super) fn accent(name: &str) -> Option<&'static str> {
    static TABLE: Table = LazyLock::new(|| pairs(ACCENTS));
    TABLE.get(name).copied()
}

/// Puts the accent on the text's first letter. With no letter, `\~{}` and `\^{}` stand for themselves.
pub(super) fn accented(name: &str, text: &str) -> String {
    let mut letters = text.chars();
    let Some(first) = letters.next() else { return name.matches(['~', '^']).collect() };
    let first = if first == 'ı' { 'i' } else { first };
    format!("{first}{}{}", accent(name).unwrap_or_default(), letters.as_str()).nfc().collect()
}

pub(super) fn is_space(name: &str) -> bool {
    matches!(
        name,
        " " | "\n" | "\t" | "," | ";" | ":" | "quad" | "qquad" | "enspace" | "thinspace" | "space" | "hfill"
    )
}

/// Returns how many of a command's first arguments are not text that a reader sees, or that still stands.
pub(super) fn unseen_arguments(name: &str) -> usize {
    match name {
        "definecolor" | "addcontentsline" => 3,
        "setlength" | "addtolength" | "setcounter" | "addtocounter" | "resizebox" | "rule" | "fcolorbox"
        | "fontsize" | "newtheorem" | "pdfbookmark" | "markboth" => 2,
        "sout" | "st" | "xout" | "cancel" | "bcancel" | "xcancel" | "deleted" | "DIFdel" | "DIFdelFL"
        | "phantom" | "hphantom" | "vphantom" | "todo" | "label" | "index" | "nocite" | "includegraphics"
        | "vspace" | "hspace" | "color" | "textcolor" | "colorbox" | "rowcolor" | "cellcolor" | "href"
        | "hypertarget" | "hyperlink" | "scalebox" | "rotatebox" | "raisebox" | "parbox" | "cline"
        | "hhline" | "noalign" | "documentclass" | "usepackage" | "bibliographystyle" | "pagestyle"
        | "thispagestyle" | "pagenumbering" | "selectlanguage" | "foreignlanguage" | "captionsetup"
        | "hypersetup" | "graphicspath" | "lstset" | "linespread" | "title" | "author" | "date"
        | "thanks" | "tag" | "end" => 1,
        _ => 0,
    }
}
