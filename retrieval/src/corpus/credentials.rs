//! Recognises files that hold credentials. A corpus leaves them out, since its text goes to a model.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::{SECRET_NAME, pattern};

pub(crate) const CAUSE: &str = "it looks like a file of keys or passwords";

static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ix) ^id_(rsa|dsa|ecdsa|ed25519)
        | (^|\.)env(\.(local|dev|prod|production|staging|test|bak))?$
        | \.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|creds|ovpn|tfvars|tfstate)$
        | ^_?(netrc|htpasswd|pgpass|kubeconfig|tokens?\.json)$
        | (^|[._\ -])(credentials?|secrets?|passwords?|api[_\ -]?keys?|access[_\ -]?keys?|service[_-]account)
          ($|\.(txt|csv)$|([._\ -].*)?\.(json|ya?ml|toml|ini|cfg|conf|properties)$)",
    )
});

/// Matches a private key with its body, or a token in a provider's format.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY[A-Z\ ]*-----(\s|\\n)+([A-Za-z0-9+/]{16}|Proc-Type|Version:)
        | PuTTY-User-Key-File-
        | \b(sk-(ant|proj|or)-[\w-]{32} | sk-[A-Za-z0-9]{40} | sk_live_[A-Za-z0-9]{20} | gh[pousr]_[A-Za-z0-9]{36}
            | github_pat_\w{40} | xox[abpr]-[0-9]{8}[\w-]{20} | AIza[\w-]{35} | hf_[A-Za-z0-9]{34})",
    )
});

static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^\s*(export\s+)?["']?[A-Za-z_][\w.-]*["']?\s*[=:]\s*\S*$"#));

static SECRET_ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r#"(?i)^\s*(export\s+)?["']?([\w.-]*[_.-]|api|access|private)?{SECRET_NAME}["']?\s*[=:]\s*["']?[^\s"'$<]{{6}}|://[^/\s:@]*:[^/\s]+@"#
    ))
});

pub(crate) fn matches_file_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| FILE_NAME.is_match(&name.to_string_lossy()))
}

/// Whether the text holds a key, or is a list of settings with a secret. Prose that only mentions one does not count.
pub(crate) fn matches_text(text: &str) -> bool {
    let lines =
        text.lines().filter(|line| line.contains(char::is_alphanumeric) && !line.starts_with(['#', '[']));
    let mut settings = 0;
    let mut others = 0;
    let mut has_secret = false;
    for line in lines {
        if ASSIGNMENT.is_match(line.trim_end()) {
            settings += 1;
            has_secret |= SECRET_ASSIGNMENT.is_match(line);
        } else {
            others += 1;
        }
    }
    (has_secret && settings > others) || KEY.is_match(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_distinguished_from_documents_about_them() {
        let is_named = |name: &&str| matches_file_name(Path::new(name));
        let secret = ["id_rsa", "id_ed25519.bak", "prod.env", "env.local", "credentials", "credentials.json"];
        assert!(secret.iter().all(is_named));
        let secret = ["client_secret_12.json", "Chrome Passwords.csv", "tls.KEY", "secrets.yaml"];
        assert!(secret.iter().all(is_named));
        let plain = ["credentials.md", "environment.txt", "secrets of the sea.txt", "keys.pdf", "tokens.txt"];
        assert!(!plain.iter().any(is_named));

        let header = "-----BEGIN OPENSSH PRIVATE KEY-----";
        assert!(matches_text(&format!("{header}\n{}", "b3Bl".repeat(9))));
        assert!(matches_text(&format!("Use ghp_{}.", "a1".repeat(18))));
        assert!(matches_text("[default]\nregion = north\naws_secret_access_key = opensesame"));
        assert!(matches_text("# Production\nexport DATABASE_URL=postgres://ada:opensesame@db/notes"));
        assert!(!matches_text(&format!("A key file opens with {header} and is private.")));
        assert!(!matches_text(
            "Set your key first.\n\nexport API_KEY=your-key-here\n\nThen start the server."
        ));
        assert!(!matches_text("name: Ulvay\nturkey: farmed"));
    }
}
