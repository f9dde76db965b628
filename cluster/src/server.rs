//! A NATS server as the user named it, and logging in to it.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions};
use percent_encoding::percent_decode_str;
use url::Url;

/// A server that has hung is noticed after about three of these.
const PING: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(500);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Server {
    /// One, or a cluster's with commas between them. They may hold a login.
    pub urls: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub credentials: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    /// With its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

impl Server {
    /// Says what the user must correct.
    pub fn check(&self) -> Result<(), String> {
        let pair = self.certificate.iter().flat_map(|(certificate, key)| [certificate, key]);
        for file in self.credentials.iter().chain(&self.ca).chain(pair) {
            std::fs::File::open(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        }
        self.parsed().map(drop)
    }

    fn parsed(&self) -> Result<Vec<Url>, String> {
        let parse = |url: &str| {
            let url = Url::parse(&if url.contains("://") { url.to_owned() } else { format!("nats://{url}") })
                .ok()?;
            let is_bare =
                url.has_host() && url.path().len() <= 1 && url.query().is_none() && url.fragment().is_none();
            (matches!(url.scheme(), "nats" | "tls") && is_bare).then_some(url)
        };
        let urls: Option<_> = self.urls.split(',').map(str::trim).map(parse).collect();
        // It is not repeated, since it may hold a password.
        urls.ok_or_else(|| "--nats needs an address such as nats://HOST:4222 or tls://HOST:4222".into())
    }

    /// With its address, without the login.
    pub(crate) async fn connect(&self, name: &str) -> Result<(Client, String), String> {
        let mut urls = self.parsed()?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password, token) = match urls.iter().find(|url| !url.username().is_empty()) {
            Some(url) if url.password().is_none() && self.password.is_none() => {
                (None, None, Some(decoded(url.username())))
            }
            Some(url) => {
                (Some(decoded(url.username())), url.password().map(decoded).or(self.password.clone()), None)
            }
            None => (self.user.clone(), self.password.clone(), self.token.clone()),
        };
        for url in &mut urls {
            let _has_host = url.set_username("").and(url.set_password(None));
        }
        let addresses = Vec::from_iter(urls.iter().map(Url::as_str));
        let address = addresses.join(",");

        let is_private =
            self.ca.is_some() || self.certificate.is_some() || urls.iter().any(|url| url.scheme() == "tls");
        let mut options = ConnectOptions::new()
            .name(name)
            .require_tls(is_private)
            .ping_interval(PING)
            .request_timeout(None)
            .reconnect_delay_callback(|attempts| if attempts <= 1 { Duration::ZERO } else { RECONNECT });
        options = user.into_iter().fold(options, |options, user| {
            options.user_and_password(user, password.clone().unwrap_or_default())
        });
        options = token.into_iter().fold(options, ConnectOptions::token);
        options = self.ca.iter().cloned().fold(options, ConnectOptions::add_root_certificates);
        if let Some((certificate, key)) = self.certificate.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        if let Some(file) = &self.credentials {
            options = options
                .credentials_file(file)
                .await
                .map_err(|error| format!("cannot use {}: {error}", file.display()))?;
        }
        let client = options.connect(&addresses).await.map_err(|error| {
            let remedy = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    "give --nats-credentials, or set CORROBORA_NATS_TOKEN, or CORROBORA_NATS_USER and CORROBORA_NATS_PASSWORD"
                }
                _ if error.kind() == ConnectErrorKind::Tls || error.to_string().contains("ertificate") => {
                    "check the server's TLS, --nats-ca and --nats-certificate"
                }
                _ => "check the address, or start one with `nats-server -js`",
            };
            format!("cannot connect to the NATS server at {address}: {error}; {remedy}")
        })?;
        Ok((client, address))
    }
}
