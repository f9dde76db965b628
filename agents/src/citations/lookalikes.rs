//! Tells a model's citations from the brackets and addresses that its answer is about.

/// A sentence is not complete after one of these, so a bracket that follows is a part of it.
const BEFORE_A_VALUE: &str = "is are was were be equals equal gives yields returns prints becomes";
/// These come before a single footnote too, as in "the mountain range [3]".
const BEFORE_A_LIST: &str = "interval intervals range list array vector matrix set sequence tuple pair point \
    coordinates index indices shape domain bounds value values spans covers";
/// A list follows one of these, unless a word that refers to sources comes just before it.
const LINKS: &str = "in within of on over to from at between and or the as into inside outside";
const REFERRING: &str = "according see sources references shown reported described stated noted cited";

pub(super) fn split_numbers(numbers: &str) -> impl Iterator<Item = &str> {
    numbers.split(|c: char| !c.is_numeric()).filter(|number| !number.is_empty())
}

/// Whether `numbers`, in square brackets between these texts, read as a footnote.
pub(super) fn is_footnote(before: &str, numbers: &str, after: &str) -> bool {
    let values = Vec::from_iter(split_numbers(numbers));
    let before = before.to_lowercase();
    let mut earlier = before.split_whitespace().rev();
    let word = earlier.next().unwrap_or_default();
    let is_among =
        |list: &str, word: &str| list.split_whitespace().any(|entry| entry == word.trim_end_matches(':'));
    // A bracket may be a part of a word, as in "[60]fullerene".
    let is_prefix = after.starts_with(char::is_lowercase);
    if values.contains(&"0") || is_prefix || is_among(BEFORE_A_VALUE, word) || word.ends_with(['=', '∈']) {
        return false;
    }
    let refers = earlier.take(3).chain([word]).any(|word| is_among(REFERRING, word));
    let is_linked =
        is_among(LINKS, word) || word.is_empty() || word.ends_with([':', ',', '[', '(', '`', '∪', '∩', '×']);
    values.len() == 1 || !is_among(BEFORE_A_LIST, word) && (refers || !is_linked)
}

/// Whether the text has this whole address, with or without its scheme, its `www.` and its last slash.
pub(super) fn holds_url(text: &str, url: &str) -> bool {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    let address = address.trim_start_matches("www.").trim_end_matches('/');
    // A bare word is no address.
    let address = if address.contains('.') { address } else { url };
    let is_in_address = |c: char| c.is_ascii_alphanumeric() || "-_./%=&?#~+@".contains(c);
    text.match_indices(address).any(|(offset, _)| {
        let before = text[..offset].trim_end_matches("www.").trim_end_matches("//");
        let rest = text[offset + address.len()..].split(|c| !is_in_address(c)).next().unwrap_or_default();
        !before.ends_with(is_in_address) && rest.trim_end_matches(['/', '.', '?']).is_empty()
    })
}
