//! The NATS server through which Searchers and rollouts reach workers.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::durations::HumanDuration;
use super::group::setting_group;

setting_group! {
    /// How to reach a NATS server with JetStream. It needs the `nats` feature.
    ///
    /// A login comes from the URL, or from `CORROBORA_NATS_TOKEN`, or from `CORROBORA_NATS_USER` and
    /// `CORROBORA_NATS_PASSWORD`. It is never stored.
    pub struct NatsOptions {
        nats: Urls = (NeedsTrust, MayChange);
        nats_credentials: PathBuf = (NeedsTrust, MayChange);
        nats_ca: PathBuf = (NeedsTrust, MayChange);
        nats_certificate: PathBuf = (NeedsTrust, MayChange);
        nats_key: PathBuf = (NeedsTrust, MayChange);
        nats_wait: HumanDuration = (NeedsTrust, MayChange);
    }
}

/// The server's addresses, which are shown and stored without their login.
#[derive(Clone, Deserialize)]
pub(crate) struct Urls(String);

impl Urls {
    fn public(&self) -> String {
        let without_login = |url: &str| {
            let Some((login, hosts)) = url.rsplit_once('@') else { return url.to_owned() };
            let scheme = ["tls://", "nats://"].into_iter().find(|scheme| login.contains(scheme));
            format!("{}{hosts}", scheme.unwrap_or_default())
        };
        // A comma may also be part of a password that was not escaped.
        match self.0.split(',').all(|url| url.contains("://") && url.contains('@')) {
            true => Vec::from_iter(self.0.split(',').map(without_login)).join(","),
            false => without_login(&self.0),
        }
    }
}

impl Serialize for Urls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.public())
    }
}

impl std::fmt::Debug for Urls {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.public().fmt(formatter)
    }
}

impl NatsOptions {
    /// The address, such as `nats://host:4222` or `tls://host:4222`, or a cluster's addresses with commas between them.
    /// An empty one keeps all work in this process.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { nats: Some(Urls(url.into())), ..self }
    }

    /// A `.creds` file, with a user's JWT and NKey seed.
    pub fn credentials(self, file: impl Into<PathBuf>) -> Self {
        Self { nats_credentials: Some(file.into()), ..self }
    }

    /// The PEM certificates to trust in place of the system's. TLS is then required.
    pub fn ca(self, file: impl Into<PathBuf>) -> Self {
        Self { nats_ca: Some(file.into()), ..self }
    }

    /// This process's own PEM certificate and its key, for a server that checks its clients.
    pub fn certificate(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { nats_certificate: Some(certificate.into()), nats_key: Some(key.into()), ..self }
    }

    /// How long a run waits while it has no worker or no server, before it fails. By default, 30 seconds.
    pub fn wait(self, max_wait: Duration) -> Self {
        Self { nats_wait: Some(HumanDuration(max_wait)), ..self }
    }

    pub(crate) fn over(mut self, lower: &Self) -> Self {
        self.fill_from(lower);
        self
    }

    /// Gives a stored address its login back, if `known` has the same address.
    pub(crate) fn recall_login(&mut self, known: &Self) {
        if self.nats.as_ref().zip(known.nats.as_ref()).is_some_and(|(own, known)| own.0 == known.public()) {
            self.nats = known.nats.clone();
        }
    }

    pub(crate) fn urls(&self) -> Option<&str> {
        self.nats.as_ref().map(|Urls(urls)| urls.trim()).filter(|urls| !urls.is_empty())
    }
}

#[cfg(feature = "nats")]
impl NatsOptions {
    pub(crate) fn max_wait(&self) -> Duration {
        self.nats_wait.map_or(Duration::from_secs(30), |HumanDuration(max_wait)| max_wait)
    }

    pub(crate) fn server(&self) -> Result<corrobora_cluster::Server, crate::Error> {
        use crate::Error;
        let variable =
            |name| std::env::var(format!("CORROBORA_NATS_{name}")).ok().filter(|value| !value.is_empty());
        if self.nats_certificate.is_some() != self.nats_key.is_some() {
            return Err(Error::input("--nats-certificate and --nats-key go together"));
        }
        let server = corrobora_cluster::Server {
            urls: self
                .urls()
                .ok_or_else(|| Error::input("a worker needs a NATS server; give --nats URL"))?
                .into(),
            user: variable("USER"),
            password: variable("PASSWORD"),
            token: variable("TOKEN"),
            credentials: self.nats_credentials.clone(),
            ca: self.nats_ca.clone(),
            certificate: self.nats_certificate.clone().zip(self.nats_key.clone()),
        };
        server.check().map(|()| server).map_err(Error::input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_neither_stored_nor_shown() {
        for (url, public) in [
            ("tls://ada:s3,cr@t@a.example:1,tls://b.example", "tls://a.example:1,tls://b.example"),
            ("nats://u:s3@a,nats://u:s3@b", "nats://a,nats://b"),
            ("s3cret@a.example", "a.example"),
            ("nats://a.example", "nats://a.example"),
        ] {
            let options = NatsOptions::default().url(url);
            assert_eq!(serde_json::json!(options)["nats"], public);
            assert!(!format!("{options:?}").contains("s3"));
        }
    }
}
