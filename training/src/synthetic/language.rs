//! The world's words and sentences, and the short prompts and the tokens of a policy that knows no others.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use corrobora_agents::prompts::TRAINED_WITH;

pub(super) const LINKS: [&str; 3] = ["owner", "builder", "keeper"];
pub(super) const ATTRIBUTES: [(&str, [&str; 10]); 4] = [
    (
        "craft",
        ["weaver", "smith", "mason", "potter", "tanner", "cooper", "miller", "scribe", "glazier", "dyer"],
    ),
    (
        "colour",
        ["amber", "crimson", "indigo", "olive", "violet", "scarlet", "ochre", "azure", "grey", "teal"],
    ),
    ("emblem", ["heron", "otter", "stag", "falcon", "badger", "swan", "wolf", "hare", "lynx", "owl"]),
    ("tree", ["oak", "birch", "alder", "willow", "cedar", "maple", "rowan", "yew", "hazel", "elm"]),
];
/// People and houses have different syllables, so that a name shows which it is.
const SYLLABLES: [Range<usize>; 2] = [0..48, 48..80];
/// Each pair is a sentence's opening and its verb. A small policy learns a cue next to the value far sooner.
const PLAIN: [&str; 2] = ["The ", " is "];
const REGISTERED: [&str; 2] = ["The register says the ", " is truly "];

/// Each pair is a task and its request template. The task's name is the whole system prompt.
const PROMPTS: [(&str, &str); 7] = [
    ("plan", "{angle}\n{count}\n{question}"),
    ("read", "{sentences}\n{purpose}"),
    ("act", "{history}\n{question}\n{notes}"),
    ("observe", "{question}\n{notes}"),
    ("label", "{claim}\n{evidence}"),
    ("verify", "{history}\n{graph}\n{question}"),
    ("answer", "{graph}\n{question}"),
];

/// Each phrase is one token. Spaces go with these and not with names or values, which are then the same tokens wherever they stand.
#[rustfmt::skip]
const PHRASES: &[&str] = &[
    " of ", " of the ", " and ", ", ", "What is the ", "What are the ", " in the register?",
    "unknown", "none", "# ", "] ", " (", "): ", " (claim): ", "Claims:\n", "Evidence:\n", "; against: ", "Searched: ",
    " (supported; for: ", " (contradicted; for: ", " (unverified; for: ", " (nothing new)",
    "No search or visit is left: answer or give up.\n", "the separate facts that the answer depends on",
    "supported", "contradicted", "unverified",
    r#"{"thought": ""#, r#"", "action": {""#, r#"answer": ""#, r#"give_up": true}}"#, r#"", "sources": [""#,
    r#"{"facts": ""#, r#"", "sentences": ["#, r#"{"claims": ["#, r#"{"claim": ""#, r#"{"questions": [""#,
    r#"{"supporting": ["#, r#"], "contradicting": ["#, r#"], "status": ""#, r#"", "answered": "#, "true", "false",
    r#", "gaps": ["#, r#"{"missing": ""#, r#"{"contradicted": ""#, r#"", "question": ""#, r#"", "short": ""#,
    r#"{"text": ""#, r#"", "evidence": [""#, r#"", ""#, r#""]}"#, r#""}"#, "]}",
];

/// These have no tokens of their own: a change to the tokens would scramble the weights of a training that is resumed.
const RARE_PROMPTS: [(&str, &str); 2] =
    [("confirm", "{claim}\n{evidence}"), ("settle", "{claim}\n{evidence}")];

/// A long-form question opens with these words.
pub(super) const WHO: &str = "Who is ";
const LONG_FORM_PROMPT: (&str, &str) = ("compose", "{question}\n{notes}");
#[rustfmt::skip]
const LONG_FORM_PHRASES: &[&str] = &[
    WHO, "Who is the ", LONG_FORM_PROMPT.0, r#"search": ""#, r#"{"sentences": ["#, r#"], "short": ""#, r#"", "evidence": []}"#,
];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fact<'a> {
    pub relation: &'a str,
    pub subject: &'a str,
    pub value: &'a str,
    pub is_registered: bool,
}

impl fmt::Display for Fact<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { relation, subject, value, is_registered } = self;
        let [opening, verb] = if *is_registered { REGISTERED } else { PLAIN };
        write!(formatter, "{opening}{relation} of {subject}{verb}{value}.")
    }
}

impl<'a> Fact<'a> {
    pub fn parse(sentence: &'a str) -> Option<Self> {
        let is_registered = sentence.starts_with(REGISTERED[0]);
        let [opening, verb] = if is_registered { REGISTERED } else { PLAIN };
        let (relation, rest) = sentence.strip_prefix(opening)?.split_once(" of ")?;
        let (subject, value) = rest.strip_suffix('.')?.split_once(verb)?;
        Some(Self { relation, subject, value, is_registered })
    }
}

fn syllables(range: Range<usize>) -> impl Iterator<Item = String> {
    let letter = |letters: &str, at: usize| char::from(letters.as_bytes()[at % letters.len()]);
    range.map(move |at| {
        [letter("bdfgjklmnprtv", at), letter("aeiou", at), letter("lmnr", at)].iter().collect()
    })
}

fn capitalised(syllable: String) -> String {
    syllable[..1].to_uppercase() + &syllable[1..]
}

/// Returns people's names and houses' names. Each has two syllables, so a held-out name is new but its tokens are not.
pub(super) fn names() -> [Vec<String>; 2] {
    SYLLABLES.map(|range| {
        let starting = |first: String| syllables(range.clone()).map(move |last| format!("{first}{last}"));
        syllables(range.clone()).map(capitalised).flat_map(starting).collect()
    })
}

pub(super) fn vocabulary(long_form: bool) -> Vec<String> {
    let attributes = ATTRIBUTES.into_iter().flat_map(|(name, values)| values.into_iter().chain([name]));
    let mut words = [PHRASES, &PLAIN, &REGISTERED, &LINKS].concat();
    words.extend(attributes.chain(PROMPTS.map(|(task, _)| task)));
    words.extend(if long_form { LONG_FORM_PHRASES } else { &[] });
    let ids =
        ["E", "S", "C"].into_iter().flat_map(|letter| (1..=9).map(move |number| format!("{letter}{number}")));
    let syllables = SYLLABLES.into_iter().flat_map(syllables).flat_map(|it| [capitalised(it.clone()), it]);
    words.into_iter().map(str::to_owned).chain(ids).chain(syllables).collect()
}

pub(super) fn write_prompts(model: &Path, long_form: bool) -> std::io::Result<()> {
    let folder = model.join(TRAINED_WITH);
    std::fs::create_dir_all(&folder)?;
    for (task, request) in
        PROMPTS.into_iter().chain(RARE_PROMPTS).chain(long_form.then_some(LONG_FORM_PROMPT))
    {
        let prompt = toml::toml! { system = task request = request };
        std::fs::write(folder.join(task).with_extension("toml"), prompt.to_string())?;
    }
    Ok(())
}
