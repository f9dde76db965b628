//! Who may ask: not a page of another site, and nobody without the token, on this machine or another.

use std::net::SocketAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::{Host, Url};

use super::Refusal;
use crate::cli::{BAD_INPUT, Exit};

const TOKEN_VARIABLE: &str = "CORROBORA_TOKEN";
const SHORTEST_TOKEN: usize = 16;
/// In hexadecimal digits.
const GENERATED_LENGTH: usize = 48;

#[derive(Clone)]
pub struct Guard {
    hosts: Vec<Host>,
    /// Hashes are compared in constant time.
    token: blake3::Hash,
    /// The token, if it was made here and so has to be shown to the user.
    pub generated: Option<String>,
}

impl Guard {
    pub(in crate::cli) fn new(address: SocketAddr, names: &[String]) -> Result<Self, Exit> {
        Self::checked(address, names).map_err(|problem| Exit::resumable(BAD_INPUT, problem, None))
    }

    fn checked(address: SocketAddr, names: &[String]) -> Result<Self, String> {
        let token = std::env::var_os(TOKEN_VARIABLE).unwrap_or_default();
        let token = Some(token.as_encoded_bytes().trim_ascii()).filter(|token| !token.is_empty());
        if token.is_some_and(|token| token.len() < SHORTEST_TOKEN || !token.iter().all(u8::is_ascii_graphic))
        {
            return Err(format!(
                "give {TOKEN_VARIABLE} at least {SHORTEST_TOKEN} ASCII characters, with no space"
            ));
        } else if token.is_none() && !address.ip().is_loopback() {
            return Err(format!("others can reach {address}; set {TOKEN_VARIABLE}, or listen on 127.0.0.1"));
        }
        let host = |name: &str| {
            Host::parse(name).map_err(|_| format!("--host is {name:?}; give a name with no scheme or port"))
        };
        let hosts = names.iter().map(String::as_str).chain(["localhost"]).map(host);
        let mut random = [0; 32];
        getrandom::fill(&mut random)
            .map_err(|error| format!("cannot make a token ({error}); set {TOKEN_VARIABLE}"))?;
        let generated = blake3::Hash::from(random).to_hex()[..GENERATED_LENGTH].to_owned();
        Ok(Self {
            hosts: hosts.collect::<Result<_, _>>()?,
            token: blake3::hash(token.unwrap_or(generated.as_bytes())),
            generated: token.is_none().then_some(generated),
        })
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let forbidden = |why: &str| Err(Refusal(StatusCode::FORBIDDEN, why.into()));
        let named = text(headers, header::HOST).unwrap_or_default();
        // Another site can point a name of its own at this machine, but it cannot pass for an address.
        match named.parse::<Authority>().ok().and_then(|named| Host::parse(named.host()).ok()) {
            Some(Host::Ipv4(_) | Host::Ipv6(_)) => {}
            Some(name) if self.hosts.contains(&name) => {}
            _ => return forbidden("this server does not go by that Host; start it with --host NAME"),
        }
        // Behind a proxy the scheme is not known here.
        let is_own = |origin: Url| {
            Url::parse(&format!("{}://{named}", origin.scheme()))
                .is_ok_and(|own| own.origin() == origin.origin())
        };
        if text(headers, header::ORIGIN).is_some_and(|origin| !Url::parse(origin).is_ok_and(is_own)) {
            return forbidden("a page of another origin may not call this server");
        }
        Ok(())
    }

    /// It may be in the header or, as in the printed link, in the query.
    fn check_token(&self, request: &Request) -> Result<(), Refusal> {
        let in_header = text(request.headers(), header::AUTHORIZATION).and_then(|it| it.split_once(' '));
        let in_header = in_header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let in_query = query.find(|(name, _)| name == "token").map(|(_, token)| token);
        let offered = in_header.map(|(_, token)| token.trim()).or(in_query.as_deref());
        if offered.map(|token| blake3::hash(token.as_bytes())) != Some(self.token) {
            let advice = "send the server's token, as `Authorization: Bearer TOKEN`";
            return Err(Refusal(StatusCode::UNAUTHORIZED, advice.into()));
        }
        Ok(())
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub async fn own_site_only(guard: State<Guard>, request: Request, next: Next) -> Result<Response, Refusal> {
    guard.check_site(request.headers())?;
    let headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, next.run(request).await).into_response())
}

pub async fn clients_only(guard: State<Guard>, request: Request, next: Next) -> Result<Response, Refusal> {
    guard.check_token(&request)?;
    own_site_only(guard, request, next).await
}
