//! The SSRF guard, which keeps URLs from models, pages and search results away from addresses that are not public.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use serde::Serialize;
use url::{Host, Url};

/// These ranges are multicast and those in IANA's registries of special-purpose addresses.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges.split_whitespace().map(|range| range.parse().expect("these ranges are well formed")).collect()
});
/// Azure's virtual machines reach their host at this address, though it is in public space.
const AZURE_HOST: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);
const LOCAL_SUFFIXES: [&str; 6] = [".localhost", ".local", ".internal", ".lan", ".corp", ".home.arpa"];

pub(super) fn is_public(address: IpAddr) -> bool {
    let is_routed = match address {
        IpAddr::V4(address) => address != AZURE_HOST,
        IpAddr::V6(address) => match embedded_ipv4(address) {
            Some(inner) => return is_public(inner.into()),
            None => address.segments()[0] & 0xE000 == 0x2000,
        },
    };
    is_routed && !RESERVED.iter().any(|range| range.contains(&address))
}

/// The IPv4 address that a mapped or NAT64 address leads to.
fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let is_translated = address.segments()[..6] == [0x64, 0xFF9B, 0, 0, 0, 0];
    address.to_ipv4_mapped().or(is_translated.then_some(Ipv4Addr::from_bits(address.to_bits() as u32)))
}

/// Checks an IP address written in a URL. It is never resolved, so the [`Resolver`] would not see it.
pub(super) fn is_private_address(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => !is_public(address.into()),
        Some(Host::Ipv6(address)) => !is_public(address.into()),
        _ => false,
    }
}

/// Whether the host name is one that only a local network can resolve.
pub(super) fn is_local_name(url: &Url) -> bool {
    let name = url.domain().map(|name| name.trim_end_matches('.'));
    name.is_some_and(|name| !name.contains('.') || LOCAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
}

#[derive(Debug, thiserror::Error)]
#[error("not a public address")]
pub(super) struct NotPublic;

/// Resolves public names only. The connection uses the addresses that were checked, which defeats DNS rebinding.
pub(super) struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !addresses.iter().all(|address| is_public(address.ip())) {
                return Err(NotPublic.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// A host that Searchers may reach even if it is not public, on one port or on any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AllowedHost {
    host: String,
    port: Option<u16>,
}

impl AllowedHost {
    pub(super) fn of(url: &Url) -> Self {
        Self { host: url.host_str().unwrap_or_default().to_owned(), port: url.port_or_known_default() }
    }

    pub(super) fn covers(&self, url: &Url) -> bool {
        let other = Self::of(url);
        self.host == other.host && (self.port.is_none() || self.port == other.port)
    }
}

impl FromStr for AllowedHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest).trim_end_matches('/');
        if let Ok(address) = bare.parse::<Ipv6Addr>() {
            return Ok(Self { host: Host::<String>::Ipv6(address).to_string(), port: None });
        }
        let with_port = bare.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        let (host, port) = with_port.unwrap_or((bare, None));
        let host = Host::parse(host).ok().filter(|_| !host.contains(['*', ',']));
        let invalid = || {
            format!("the setting `allow_host` is `{text}`; give one host, such as wiki.lan or 127.0.0.1:8000")
        };
        Ok(Self { host: host.ok_or_else(invalid)?.to_string(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_of_the_open_internet_are_public() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.169.254 172.31.255.255 192.168.1.1 \
            198.19.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 fe80::1 \
            fd00:ec2::254 ff02::1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1";
        let public = "1.2.3.4 100.128.0.1 172.32.0.1 223.1.1.1 2a00::1 ::ffff:1.2.3.4 64:ff9b::102:304";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn every_notation_of_an_address_is_checked_and_allowed_hosts_match_exactly() {
        let url = |text: &str| Url::parse(&format!("http://{text}/")).unwrap();
        for spelling in ["2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:7f00:1]", "example.org@127.1"] {
            assert!(is_private_address(&url(spelling)), "{spelling}");
        }
        let covers = |allowed: &str, host| allowed.parse::<AllowedHost>().unwrap().covers(&url(host));
        assert!(
            covers("Wiki.lan", "wiki.lan:81")
                && covers("http://wiki.lan:80/", "wiki.lan")
                && covers("::1", "[::1]:9")
        );
        assert!(!covers("wiki.lan:80", "wiki.lan:81") && !covers("wiki.lan", "a.wiki.lan"));
        assert!(["*", "wiki.lan/page", ""].iter().all(|invalid| invalid.parse::<AllowedHost>().is_err()));
    }
}
