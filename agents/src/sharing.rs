//! Takes this machine's paths out of what people pass on: exports, and an experiment's folder.

use std::path::Path;
use std::sync::LazyLock;

use corrobora_retrieval::address;
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::outcome::Outcome;
use crate::text::regex;

const FILE_SCHEME: &str = "file://";
/// Every warning about a file that indexing left out starts with this. Runs and indexes store warnings as plain text.
const SKIPPED_PREFIX: &str = "skipped ";
const UNREAD_FILES: &str = "some files of the corpus could not be read in full";

/// Matches a file's URL, or else the folders of an absolute path.
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?<url>file://\S*[^\s:;,)])|(?<before>^|[\s(`'"])(?:/|[A-Za-z]:\\)[^:;`)\n]*[/\\]"#)
});

/// Returns a file's path from the root that holds it, starting with that root's name if there are several. A file outside
/// them goes by its name. `roots` are URLs, and any URL that is not a file's stays as it is.
pub fn relative_url(url: &str, roots: &[String]) -> String {
    if !url.starts_with(FILE_SCHEME) {
        return url.to_owned();
    }
    let last_slash = |url: &str| url.rfind('/').unwrap_or(0);
    let start = match roots.iter().find(|root| is_under(url, root)) {
        Some(root) if roots.len() == 1 && url[root.len()..].starts_with('/') => root.len(),
        Some(root) => last_slash(root),
        None => last_slash(url),
    };
    address::unescaped(&url[start + 1..])
}

pub fn is_under(url: &str, root: &str) -> bool {
    url.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '#', '?']))
}

/// Makes a message's URLs [relative](relative_url), and keeps only the last part of any other absolute path.
pub fn without_paths(message: &str, roots: &[String]) -> String {
    let replace = |found: &Captures| match found.name("url") {
        Some(url) => relative_url(url.as_str(), roots),
        None => found["before"].to_owned(),
    };
    PATH.replace_all(message, replace).into_owned()
}

/// Shows an absolute path as its last part and a digest, which tells it from other paths without revealing it.
pub fn path_label(text: &str) -> String {
    match Path::new(text).file_name().filter(|_| Path::new(text).is_absolute()) {
        Some(name) => format!("{} #{}", name.to_string_lossy(), &digest(text)[..8]),
        None => text.to_owned(),
    }
}

/// Returns the outcome with relative paths, and with one general warning in place of those that name skipped files.
pub fn redact_outcome(outcome: &Outcome) -> Outcome {
    let mut shared = outcome.clone();
    let roots = std::mem::take(&mut shared.corpus);
    for source in &mut shared.graph.evidence {
        source.url = relative_url(&source.url, &roots);
    }
    shared.warnings.retain(|text| !text.starts_with(SKIPPED_PREFIX) && !Path::new(text).is_absolute());
    if shared.warnings.len() < outcome.warnings.len() {
        shared.warnings.push(UNREAD_FILES.into());
    }
    for message in shared.warnings.iter_mut().chain(&mut shared.shortfalls) {
        *message = without_paths(message, &roots);
    }
    shared
}

/// Returns a short digest of a value's JSON. Experiments store these.
pub fn digest(value: impl Serialize) -> String {
    Sha256::digest(json!(value).to_string())[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_start_at_the_root_that_holds_them() {
        let roots = ["file:///home/ada/notes", "file:///home/ada/log.jsonl"].map(String::from);
        let plan = "file:///home/ada/notes/2024/Q3%20plan.md";
        assert_eq!(relative_url(plan, &roots[..1]), "2024/Q3 plan.md");
        assert_eq!(relative_url(plan, &roots), "notes/2024/Q3 plan.md");
        assert_eq!(relative_url("file:///home/ada/log.jsonl#7", &roots[1..]), "log.jsonl#7");
        assert_eq!(relative_url("file:///home/ada/notes2/a.md", &roots), "a.md");
        let message = format!("{plan}: see `/home/Ada Keel/bin/serve` or https://a.org/b/c");
        assert_eq!(without_paths(&message, &roots[..1]), "2024/Q3 plan.md: see `serve` or https://a.org/b/c");
    }
}
