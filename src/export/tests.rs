use serde_json::json;

use super::*;
use crate::Usage;

const HOSTILE: &str = "<script>x</script> \"a\\N\" &lt; [b](c)\n# *d*\u{1b}";

/// The second source speaks against the last claim, and the first for all.
fn outcome(words: &str, url: &str, claims: usize) -> Outcome {
    let status = |number| if number == claims { "contradicted" } else { "supported" };
    let claim = |number| json!({"id": format!("C{number}"), "text": words, "status": status(number)});
    let arcs = (1..=claims).map(|number| json!({"from": "E1", "to": format!("C{number}"), "sign": 1}));
    let arcs = arcs.chain([json!({"from": "E2", "to": format!("C{claims}"), "sign": -1})]);
    let text = format!("{words} [E1] [E9].\n\n## {words}\n\n## Not a heading.");
    serde_json::from_value(json!({
        "run_id": "abc", "status": "partial", "question": words, "queries": [], "usage": Usage::default(),
        "answer": {"text": text, "short": words, "citations": ["E1"]},
        "graph": {
            "evidence": [
                {"id": "E1", "url": url, "title": words, "quotes": [words, "1901. It burned."], "pages": [null, 7]},
                {"id": "E2", "url": "urn:ferry", "title": "", "quotes": ["- It sank."]},
            ],
            "claims": Vec::from_iter((1..=claims).map(claim)),
            "arcs": Vec::from_iter(arcs),
        },
        "shortfalls": [words], "warnings": [words],
    }))
    .unwrap()
}

#[test]
fn markdown_has_the_answer_then_its_quotes_then_the_claims_in_doubt() {
    let written = export(&outcome("Mill", "https://example.org/a (b)", 2), Format::Markdown).unwrap();
    let expected = [
        "# Mill",
        "*This answer is partial; the warnings say why.*",
        "**Mill**",
        r"Mill \[E1\] \[E9\].",
        "## Mill",
        r"\#\# Not a heading.",
        "## Warnings",
        "- Mill",
        "## Cited sources",
        "**E1** [Mill](<https://example.org/a%20(b)>)",
        "> Mill",
        r"> 1901\. It burned. *(p. 7)*",
        "## Claims",
        "- **C2** (contradicted; for: E1; against: E2) Mill\n- **C1** (supported; for: E1) Mill",
        "## Other sources",
        "**E2** urn:ferry (urn:ferry)",
        r"> \- It sank.",
        "Corrobora run abc\n",
    ];
    assert_eq!(written, expected.join("\n\n"));
}

#[test]
fn markup_and_script_stay_text_in_every_format() {
    let outcome = outcome(HOSTILE, "javascript:alert(1)", 1);
    let [markdown, html, dot, json] =
        [Format::Markdown, Format::Html, Format::Dot, Format::Json].map(|it| export(&outcome, it).unwrap());

    // The question, short answer, text, heading, warning, title, quote and claim.
    let escaped = r#"\<script\>x\</script\> "a\\N" \&lt; \[b\](c) \# \*d\*"#;
    assert_eq!((markdown.matches(escaped).count(), markdown.matches("script\\>x").count()), (8, 8));
    assert!(html.contains("&lt;script&gt;") && html.contains("&amp;lt;") && !html.contains("<script"));
    assert!(dot.contains(r#"\"a\\N\" &amp;lt;"#), "{dot}");
    for written in [markdown, html, dot] {
        assert!(
            ["\u{1b}", "<javascript", "\"javascript"].iter().all(|it| !written.contains(it)),
            "{written}"
        );
    }
    assert_eq!(serde_json::from_str::<Outcome>(&json).unwrap(), outcome);
}

#[test]
fn a_large_graph_is_drawn_whole_in_panels_and_citations_lead_to_their_quotes() {
    let html = export(&outcome("Mill", "file:///mill.pdf", 20), Format::Html).unwrap();
    let counts = ["<figure>", "<path ", "class=\"against\"", "<li id="].map(|it| html.matches(it).count());
    assert_eq!(counts, [4, 21, 1, 20]);
    assert!(html.contains(r##"Mill <a href="#E1">[E1]</a> [E9]."##) && html.contains(r#"<article id="E1">"#));
}
