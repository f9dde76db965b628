//! The address of a NATS server, and logging in to it.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

/// The client notices a hung server after about three pings.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Server {
    /// One URL, or a cluster's URLs separated by commas. They may hold a login.
    pub urls: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub credentials: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

impl Server {
    /// Checks that the files can be read and the URLs are valid, without connecting.
    pub fn check(&self) -> Result<(), Error> {
        let key_pair = self.certificate.iter().flat_map(|(certificate, key)| [certificate, key]);
        for file in self.credentials.iter().chain(&self.ca).chain(key_pair) {
            std::fs::File::open(file).map_err(|error| Error::UnreadableFile(file.clone(), error))?;
        }
        self.parse_urls().map(drop)
    }

    fn parse_urls(&self) -> Result<Vec<Url>, Error> {
        self.urls.split(',').map(|url| parse_url(url.trim()).ok_or(Error::InvalidAddress)).collect()
    }

    /// Returns the client, and the server's address without the login.
    pub(crate) async fn connect(&self, name: &str) -> Result<(Client, String), Error> {
        let mut urls = self.parse_urls()?;
        let requires_tls =
            self.ca.is_some() || self.certificate.is_some() || urls.iter().any(|url| url.scheme() == "tls");
        let mut options = self
            .login_options(&urls)
            .name(name)
            .require_tls(requires_tls)
            .ping_interval(PING_INTERVAL)
            .request_timeout(None)
            .reconnect_delay_callback(
                |attempts| if attempts <= 1 { Duration::ZERO } else { RECONNECT_DELAY },
            );
        if let Some(ca) = self.ca.clone() {
            options = options.add_root_certificates(ca);
        }
        if let Some((certificate, key)) = self.certificate.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        if let Some(file) = &self.credentials {
            let invalid = |error| Error::InvalidCredentials(file.clone(), error);
            options = options.credentials_file(file).await.map_err(invalid)?;
        }
        for url in &mut urls {
            // These fail only for a URL without a host.
            let _ = url.set_username("").and(url.set_password(None));
        }
        let addresses = Vec::from_iter(urls.iter().map(Url::as_str));
        let address = addresses.join(",");
        match options.connect(&addresses).await {
            Ok(client) => Ok((client, address)),
            Err(cause) => Err(Error::Connect { address, advice: advice_for(&cause), cause }),
        }
    }

    /// A login in a URL takes precedence. A user name there with no password anywhere is a token.
    fn login_options(&self, urls: &[Url]) -> ConnectOptions {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        if let Some(url) = urls.iter().find(|url| !url.username().is_empty()) {
            return match url.password().map(decode).or(self.password.clone()) {
                Some(password) => ConnectOptions::new().user_and_password(decode(url.username()), password),
                None => ConnectOptions::new().token(decode(url.username())),
            };
        }
        let mut options = ConnectOptions::new();
        if let Some(user) = self.user.clone() {
            options = options.user_and_password(user, self.password.clone().unwrap_or_default());
        }
        if let Some(token) = self.token.clone() {
            options = options.token(token);
        }
        options
    }
}

fn parse_url(text: &str) -> Option<Url> {
    let url =
        Url::parse(&if text.contains("://") { text.to_owned() } else { format!("nats://{text}") }).ok()?;
    let is_bare =
        url.has_host() && url.path().len() <= 1 && url.query().is_none() && url.fragment().is_none();
    (matches!(url.scheme(), "nats" | "tls") && is_bare).then_some(url)
}

fn advice_for(error: &ConnectError) -> &'static str {
    if matches!(error.kind(), ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation) {
        "give the setting `nats_credentials`, or set CORROBORA_NATS_TOKEN, or CORROBORA_NATS_USER and CORROBORA_NATS_PASSWORD"
    } else if error.kind() == ConnectErrorKind::Tls || error.to_string().contains("ertificate") {
        "check the server's TLS, the setting `nats_ca` and the setting `nats_certificate`"
    } else {
        "check the address, or start one with `nats-server -js`"
    }
}
