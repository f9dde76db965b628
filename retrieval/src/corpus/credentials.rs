//! Files that hold credentials. A corpus leaves them out, since its text goes to a model.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::SECRET_NAME;

pub(super) const CAUSE: &str = "it looks like a file of keys or passwords";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is well formed")
}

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

/// A private key with its body, or a token in a provider's format.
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

pub(super) fn has_their_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| FILE_NAME.is_match(&name.to_string_lossy()))
}

/// Whether it holds a key, or is a list of settings with a secret among them. Prose that only mentions one is kept.
pub(super) fn are_in(text: &str) -> bool {
    let lines =
        text.lines().filter(|line| line.contains(char::is_alphanumeric) && !line.starts_with(['#', '[']));
    let (mut settings, mut others, mut has_secret) = (0, 0, false);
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
    fn credentials_are_told_from_documents_about_them() {
        let is_named = |name: &&str| has_their_name(Path::new(name));
        let secret = ["id_rsa", "id_ed25519.bak", "prod.env", "env.local", "credentials", "credentials.json"];
        assert!(secret.iter().all(is_named));
        assert!(
            ["client_secret_12.json", "Chrome Passwords.csv", "tls.KEY", "secrets.yaml"].iter().all(is_named)
        );
        let plain = ["credentials.md", "environment.txt", "secrets of the sea.txt", "keys.pdf", "tokens.txt"];
        assert!(!plain.iter().any(is_named));

        let header = "-----BEGIN OPENSSH PRIVATE KEY-----";
        assert!(
            are_in(&format!("{header}\n{}", "b3Bl".repeat(9)))
                && are_in(&format!("Use ghp_{}.", "a1".repeat(18)))
        );
        assert!(are_in("[default]\nregion = north\naws_secret_access_key = opensesame"));
        assert!(are_in("# Production\nexport DATABASE_URL=postgres://ada:opensesame@db/notes"));
        assert!(!are_in(&format!("A key file opens with {header} and is private.")));
        assert!(!are_in("Set your key first.\n\nexport API_KEY=your-key-here\n\nThen start the server."));
        assert!(!are_in("name: Ulvay\nturkey: farmed"));
    }
}
