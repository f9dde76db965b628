//! Arcs and citations rest on quotes, even with a model that agrees to everything.

use serde_json::{Value, json};

use crate::server::{Reaction, Server};
use crate::site::{Finish, Site, WithFlags, array};

const QUESTION: &str = "In which year was the Tavel Bridge opened, and who built it?";
const GUIDE: &str = "Tavel Bridge opened in 1879.";
const POSTCARD: &str = "Tavel Bridge opened in 1897.";

/// Starts a model that quotes the sentences with these words, and cites every source for everything.
fn credulous(quoted: &'static [&str], claims: &'static [&str], answer: &'static str) -> Server {
    Server::start(move |asked, _| {
        let is_quoted = |line: &&str| quoted.iter().any(|words| line.contains(words));
        let number = |line: &str| line.strip_prefix('[')?.split_once(']')?.0.parse::<u32>().ok();
        Reaction::Send(match asked.task {
            "read" => {
                json!({"facts": quoted.join(" "), "sentences": Vec::from_iter(asked.prompt.lines().filter(is_quoted).filter_map(number))})
            }
            "act" => json!({"thought": "Done.", "action": {"give_up": true}}),
            "observe" => {
                json!({"claims": Vec::from_iter(claims.iter().map(|claim| json!({"claim": claim, "sources": asked.ids("sources")})))})
            }
            "label" | "settle" => {
                json!({"supporting": asked.ids("supporting"), "contradicting": [], "status": "supported"})
            }
            _ => {
                json!({"thought": "So.", "short": "1879", "sentences": [{"text": answer, "evidence": asked.ids("evidence")}]})
            }
        })
    })
}

fn ask(model: &Server, flags: &[&str]) -> Value {
    let site = Site::new();
    site.write("coast/guide.txt", GUIDE);
    site.write("coast/postcard.txt", &format!("{POSTCARD} This view shows a hay cart."));
    site.write("coast/town.txt", "Eskwick, near the Tavel, has 4,200 people.");
    let command = site.command(&["ask", QUESTION, "--corpus", "coast", "-k", "1", "--rounds", "0"]);
    command.with_model(model).args(flags).json()
}

/// Replaces each source's id in the text by its title.
fn with_titles(outcome: &Value, text: &Value) -> String {
    let mut text = text.as_str().unwrap().to_owned();
    for source in array(&outcome["graph"]["evidence"]) {
        text = text.replace(source["id"].as_str().unwrap(), source["title"].as_str().unwrap());
    }
    text
}

fn arcs(outcome: &Value) -> Vec<String> {
    let describe = |arc: &Value| format!("{} {}", with_titles(outcome, &arc["from"]), arc["sign"]);
    let mut arcs = Vec::from_iter(array(&outcome["graph"]["arcs"]).iter().map(describe));
    arcs.sort();
    arcs
}

#[test]
fn being_read_together_makes_no_arc_and_another_year_is_a_dispute() {
    let outcome = ask(&credulous(&["1879", "hay cart", "Eskwick"], &[GUIDE], GUIDE), &[]);
    assert_eq!(arcs(&outcome), ["guide 1", "postcard -1"]);
    assert_eq!(outcome["graph"]["claims"][0]["status"], "contradicted");
    assert_eq!(
        with_titles(&outcome, &outcome["answer"]["text"]),
        "Tavel Bridge opened in 1879 [guide]. Another source disagrees: “Tavel Bridge opened in 1897” [postcard]."
    );
}

#[test]
fn nothing_from_a_few_shot_example_or_from_memory_becomes_a_claim() {
    let claims = &["Edvard Grieg composed the Holberg Suite.", "Tavel Bridge cost 950 pounds.", GUIDE];
    let outcome = ask(&credulous(&["1879", "hay cart", "Eskwick"], claims, GUIDE), &[]);
    assert_eq!(outcome["graph"]["claims"], json!([{"id": "C1", "text": GUIDE, "status": "contradicted"}]));
}

#[test]
fn the_part_of_a_sentence_that_nothing_supports_is_named_and_cites_nothing() {
    let answer = "Tavel Bridge opened in 1879 and cost 950 pounds.";
    let outcome = ask(&credulous(&["1879", "Eskwick"], &[GUIDE], answer), &[]);
    let text = with_titles(&outcome, &outcome["answer"]["text"]);
    let expected = "Tavel Bridge opened in 1879 and cost 950 pounds [guide]. [unsupported: cost 950 pounds]";
    assert!(text.starts_with(expected), "{text}");
    assert!(!text.contains("[town]"), "{text}");

    for method in ["rag", "searcher"] {
        let outcome =
            ask(&credulous(&["1879", "Eskwick"], &[], "It cost 950 pounds."), &["--method", method]);
        let answer = json!({"text": "It cost 950 pounds. [unsupported]", "short": "1879", "citations": []});
        assert_eq!(outcome["answer"], answer);
    }
}
