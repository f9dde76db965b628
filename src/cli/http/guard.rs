//! Access control. It rejects requests from another site's pages, and requests without the token, even from this
//! machine.

use std::net::SocketAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::{Host, Url};

use super::{ApiError, query_parameter};

const TOKEN_VARIABLE: &str = "CORROBORA_TOKEN";
const MIN_TOKEN_LENGTH: usize = 16;
const GENERATED_TOKEN_HEX_DIGITS: usize = 48;

#[derive(Clone)]
pub struct Guard {
    hosts: Vec<Host>,
    /// The token is kept as a hash, because hashes are compared in constant time.
    token_hash: blake3::Hash,
    /// If the user set no token, this is the generated one, which has to be shown to them.
    pub generated_token: Option<String>,
}

impl Guard {
    pub fn new(address: SocketAddr, host_names: &[String]) -> Result<Self, String> {
        let variable = std::env::var_os(TOKEN_VARIABLE).unwrap_or_default();
        let token = variable.as_encoded_bytes().trim_ascii();
        let mut generated_token = None;
        if token.is_empty() {
            if !address.ip().is_loopback() {
                return Err(format!(
                    "others can reach {address}; set {TOKEN_VARIABLE}, or listen on 127.0.0.1"
                ));
            }
            generated_token = Some(generate_token()?);
        } else if token.len() < MIN_TOKEN_LENGTH || !token.iter().all(u8::is_ascii_graphic) {
            return Err(format!(
                "give {TOKEN_VARIABLE} at least {MIN_TOKEN_LENGTH} ASCII characters, with no space"
            ));
        }
        let mut hosts = vec![Host::Domain("localhost".into())];
        for name in host_names {
            let invalid = |_| format!("--host is {name:?}; give a name with no scheme or port");
            hosts.push(Host::parse(name).map_err(invalid)?);
        }
        let token_hash = blake3::hash(generated_token.as_ref().map_or(token, String::as_bytes));
        Ok(Self { hosts, token_hash, generated_token })
    }

    fn check_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let forbidden = |message: &str| Err(ApiError::new(StatusCode::FORBIDDEN, message));
        let host = header_text(headers, header::HOST).unwrap_or_default();
        // With DNS rebinding, another site can point its own name at this machine. It cannot use an IP address.
        match host.parse::<Authority>().ok().and_then(|authority| Host::parse(authority.host()).ok()) {
            Some(Host::Ipv4(_) | Host::Ipv6(_)) => {}
            Some(name) if self.hosts.contains(&name) => {}
            _ => return forbidden("this server does not go by that Host; start it with --host NAME"),
        }
        let Some(origin) = header_text(headers, header::ORIGIN) else { return Ok(()) };
        // Behind a proxy our own scheme is unknown, so the origin's scheme is assumed.
        let is_same_origin = Url::parse(origin).is_ok_and(|origin| {
            Url::parse(&format!("{}://{host}", origin.scheme()))
                .is_ok_and(|own| own.origin() == origin.origin())
        });
        if is_same_origin { Ok(()) } else { forbidden("a page of another origin may not call this server") }
    }

    /// The token may be in the header or, as in the printed link, in the query.
    fn check_token(&self, request: &Request) -> Result<(), ApiError> {
        let authorization = header_text(request.headers(), header::AUTHORIZATION).unwrap_or_default();
        let token = match authorization.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().to_owned()),
            _ => query_parameter(request.uri(), "token"),
        };
        if token.is_none_or(|token| blake3::hash(token.as_bytes()) != self.token_hash) {
            let message = "send the server's token, as `Authorization: Bearer TOKEN`";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
        }
        Ok(())
    }
}

fn generate_token() -> Result<String, String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random)
        .map_err(|error| format!("cannot make a token ({error}); set {TOKEN_VARIABLE}"))?;
    Ok(blake3::Hash::from(random).to_hex()[..GENERATED_TOKEN_HEX_DIGITS].to_owned())
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub async fn require_same_origin(
    guard: State<Guard>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    guard.check_origin(request.headers())?;
    let headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, next.run(request).await).into_response())
}

/// Requires the token as well as the same origin.
pub async fn require_token(guard: State<Guard>, request: Request, next: Next) -> Result<Response, ApiError> {
    guard.check_token(&request)?;
    require_same_origin(guard, request, next).await
}
