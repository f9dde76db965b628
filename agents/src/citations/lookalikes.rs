//! Tells a model's citations from the brackets and addresses that its answer is about.

/// A sentence is not complete after one of these, so a bracket that follows is a part of it.
const BEFORE_A_VALUE: &str = "is are was were be equals equal gives yields returns prints becomes spans covers \
    interval intervals range list array vector matrix set sequence tuple pair point coordinates index indices \
    shape domain bounds value values";
/// These come before a single footnote too, as in "shown in [3]".
const BEFORE_A_LIST: &str = "in within of on over to from at between and or the as into inside outside";

/// Whether `numbers`, in square brackets between these texts, read as a footnote.
pub(super) fn is_footnote(before: &str, numbers: &str, after: &str) -> bool {
    let values =
        Vec::from_iter(numbers.split(|c: char| !c.is_numeric()).filter_map(|it| it.parse::<u32>().ok()));
    let could_be_sources = !values.contains(&0) && values.is_sorted_by(|a, b| a < b);
    let word = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
    let is_among = |words: &str| words.split_whitespace().any(|it| it == word.trim_end_matches(':'));
    let is_a_value = is_among(BEFORE_A_VALUE)
        || values.len() > 1 && is_among(BEFORE_A_LIST)
        || word.ends_with(['=', '∈', '∪', '∩', '×'])
        || after.starts_with(char::is_alphabetic);
    could_be_sources && !is_a_value
}

/// Whether the text has this whole address, with or without its scheme, its `www.` and its last slash.
pub(super) fn holds_url(text: &str, url: &str) -> bool {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    let address = address.trim_start_matches("www.").trim_end_matches('/');
    // A bare word is no address.
    let address = if address.contains('.') { address } else { url };
    let is_in_address = |c: char| c.is_ascii_alphanumeric() || "-_./%=&?#~+@".contains(c);
    text.match_indices(address).any(|(at, _)| {
        let before = text[..at].trim_end_matches("www.").trim_end_matches("//");
        let rest = text[at + address.len()..].split(|c| !is_in_address(c)).next().unwrap_or_default();
        !before.ends_with(is_in_address) && rest.trim_end_matches(['/', '.', '?']).is_empty()
    })
}
