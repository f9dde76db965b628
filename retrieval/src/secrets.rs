//! Recognises keys and passwords in a service's command, address or arguments, so that they are never stored.
//!
//! It errs towards finding one: a false match only means that the service must be named again on resuming.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// This text replaces a secret.
pub const REDACTED: &str = "[key]";

/// The name of a variable, flag or field ends like this if its value is a secret.
pub(crate) const SECRET_NAME: &str = "(?i:key|token|secret|password|passwd|pwd|auth|authorization)";
const MIN_SECRET: usize = 4;
const MIN_RANDOM_WORD: usize = 8;
const MIN_PATH_TOKEN: usize = 16;

/// Each pattern captures a secret: after a flag, after a name, in a URL's login, or with a provider's prefix.
static LABELLED: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let value = r#"["']?(?i:bearer\s+|basic\s+)?([^\s"',&}]+)"#;
    [
        format!(r"(?:^|\s)-[\w-]*{SECRET_NAME}\s+{value}"),
        format!(r#"{SECRET_NAME}["']?\s*[=:]\s*{value}"#),
        r"://[^/\s:@]*:([^/\s]+)@".to_owned(),
        r"\b((?:sk|pk|tvly|xox[a-z]|gh[a-z]|hf)[-_][\w-]{6,})".to_owned(),
    ]
    .map(|source| pattern(&source))
});

static SECRET_VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("_{SECRET_NAME}$")));

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is well formed")
}

/// Finds the secrets in a command line, a URL or some JSON, longest first.
pub fn find(text: &str) -> Vec<String> {
    let labelled = LABELLED.iter().flat_map(|pattern| pattern.captures_iter(text));
    let mut secrets = Vec::from_iter(labelled.map(|found| found[1].to_owned()));

    for word in text.split([' ', '"', '\'', '=']).filter(|word| !Path::new(word).exists()) {
        let url_path = word.split_once("://").map(|(_, rest)| rest.split_once('/').unwrap_or_default().1);
        for part in url_path.unwrap_or(word).split(['/', '?', '&', ',', ':']) {
            if is_random(part) || (url_path.is_some() && part.len() >= MIN_PATH_TOKEN) {
                secrets.push(part.to_owned());
            }
        }
    }
    for (name, value) in std::env::vars_os() {
        let value = value.to_string_lossy();
        if SECRET_VARIABLE.is_match(&name.to_string_lossy())
            && value.len() >= MIN_RANDOM_WORD
            && text.contains(&*value)
        {
            secrets.push(value.into_owned());
        }
    }
    secrets.retain(|secret| secret.len() >= MIN_SECRET && secret != REDACTED);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// Replaces each of the `secrets` in the text.
pub fn redact(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
}

/// Replaces every secret that [`find`] finds in the text.
pub fn redacted(text: &str) -> String {
    redact(text, &find(text))
}

/// Whether the word has a long run that mixes letters and digits.
fn is_random(word: &str) -> bool {
    word.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        run.len() >= MIN_RANDOM_WORD
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_redacted_wherever_they_stand_and_ordinary_arguments_are_kept() {
        for (given, stored) in [
            ("serve --api-key opensesame --port 80", "serve --api-key [key] --port 80"),
            ("env SHELF_TOKEN=opensesame serve", "env SHELF_TOKEN=[key] serve"),
            (
                "remote --header 'Authorization: Bearer opensesame'",
                "remote --header 'Authorization: Bearer [key]'",
            ),
            ("serve postgres://ada:opensesame@db/notes", "serve postgres://ada:[key]@db/notes"),
            ("serve sk-open-sesame 7f3a9c01-d2", "serve [key] [key]"),
            (
                "https://search01prod.example/s/opensesameopensesame/mcp",
                "https://search01prod.example/s/[key]/mcp",
            ),
            (r#"{"shelf":"B","apiKey":"opensesame"}"#, r#"{"shelf":"B","apiKey":"[key]"}"#),
        ] {
            assert_eq!(redacted(given), stored);
        }
        for plain in [
            "npx -y @scope/server-brave-search --keywords mill",
            "python3.11 server.py",
            "http://127.0.0.1:8000/mcp",
        ] {
            assert_eq!(find(plain), [""; 0], "{plain}");
        }
    }
}
