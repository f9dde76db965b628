use super::linear_math;
use crate::documents::tests::{location_of, read};
use crate::tables::tests::headed_sentences;

fn text(latex: &str) -> String {
    read("a.tex", latex).unwrap().text
}

#[test]
fn a_paper_is_read_without_its_preamble_and_comments() {
    let latex = r#"% A draft.
\documentclass{article}\usepackage[margin=1in]{geometry}
\newcommand{\peak}[1][m]{5.2~#1}\def\place{Holm}
\title{Tides of \place}\author{Ada Keel \and Tom Reeve}\date{6 May 2021}
\begin{document}\maketitle
\section{Aims} See Section~\ref{found}. % It was 9.9 m.
\iffalse It was 8.8 m. \fi \newif\ifdraft \ifdraft Check it. \else \fi

\section{Results}\label{found}
It peaked at \sout{7} \peak\footnote{At \emph{noon}.} in 40\% of years \cite[p.~4]{keel}.
\begin{enumerate}\item Rise \begin{enumerate}\item Fast\end{enumerate}\item Fall\end{enumerate}
\input{more}
\end{document} A note."#;
    let paper = read("download", latex).unwrap();
    let expected = "1 Aims\n\nSee Section 2.\n\n2 Results\n\nIt peaked at 5.2 m [note 1] in 40% of years [keel, p. 4].\n\n\
        1. Rise\n\na. Fast\n\n2. Fall\n\n[note 1] At noon.";
    assert_eq!(paper.text, expected);
    assert_eq!(location_of(&paper, "peaked"), "under “2 Results”");
    assert_eq!((&*paper.title, &*paper.keywords), ("Tides of Holm", "Ada Keel , Tom Reeve"));
    assert_eq!(paper.published.unwrap(), "2021-05-06");
    assert_eq!(paper.caveat.unwrap(), "the files that it includes are not read with it: more");
}

#[test]
fn accents_units_and_verbatim_text_read_as_printed() {
    assert_eq!(
        text(r#"M\"{u}ller, Stra\ss e, \c{C}a\u gr\i, na\"\i ve, ``1--2''"#),
        "Müller, Straße, Çağrı, naïve, “1–2”"
    );
    assert_eq!(
        text(r"\SI{50}{\micro\gram\per\litre} or $50\,\mu g$ in 10\textsuperscript{6}"),
        "50 μg/L or 50 μg in 10^6"
    );
    assert_eq!(text(r"\verb|5% <b>| at \url{a.org/b%20c}"), "5% <b> at a.org/b%20c");
}

#[test]
fn mathematics_is_linear() {
    for (latex, linear) in [
        (r"3\frac{1}{4}", "3 1/4"),
        (r"\frac{a+b}{2c}x", "(a+b)/(2c) x"),
        (r"5 \times 10^{-4}", "5 × 10^(-4)"),
        (r"x_\text{max}^2y", "x_max^2 y"),
        (r"\sqrt{2} \not= {1 \over 3}", "√(2) =\u{338} 1/3"),
        (r"\left(\sin\theta\right) \le 20^\circ C", "(sin θ) ≤ 20° C"),
    ] {
        assert_eq!(linear_math(latex), linear);
    }
}

#[test]
fn a_table_keeps_its_header_and_its_merged_and_empty_cells() {
    let latex = r"\begin{tabular}{lrr}\toprule Pier & \multicolumn{2}{c}{Berths} \\ \midrule
        \multirow{2}{*}{Holm} & & 4 \\[2pt] \cmidrule(lr){2-3} & 5 & $10^2$ \\ \bottomrule\end{tabular}";
    let expected = [
        "Pier | Berths | Berths",
        "Holm | | 4 <- Pier | Berths | Berths",
        "Holm | 5 | 10^2 <- Pier | Berths | Berths",
    ];
    assert_eq!(headed_sentences(&read("a.tex", latex).unwrap()), expected);
}

#[test]
fn deep_nesting_and_runaway_macros_are_refused() {
    let doubling = format!(r"\def\a#1{{#1#1#1#1}}{}x{}", r"\a{".repeat(20), "}".repeat(20));
    for (latex, cause) in [
        ("{".repeat(10_000), "its LaTeX is nested more than 64 deep"),
        (r"\def\a{\b}\def\b{\a}\a".into(), "its macros are nested more than 64 deep"),
        (doubling, "its macros expand to more than 16 MB"),
    ] {
        assert_eq!(read("a.tex", latex).unwrap_err(), cause);
    }
}
