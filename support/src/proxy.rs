//! Which proxy leads to a server, by the rules of Go, and so of kubectl and the kubelet.

use std::{collections::BTreeMap, env, net::IpAddr};

use anyhow::{Context, Result, ensure};
use http::Uri;
use ipnet::IpNet;

/// Each can also be written in lower case, which counts second.
const VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"];
/// The [`complaint`] that waiting does not mend.
pub const NEEDS_CREDENTIALS: &str = "it answers 407; give it the right USER:PASSWORD@ in its URL";

/// The proxy variables of an environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proxies(pub BTreeMap<String, String>);

impl Proxies {
    pub fn of(variable: impl Fn(&str) -> Option<String>) -> Self {
        let given = |name: &str| variable(name).filter(|value| !value.is_empty());
        let found = |name: &str| given(name).or_else(|| given(&name.to_lowercase()));
        let pairs = VARIABLES.map(|name| Some((name.to_owned(), found(name)?)));
        Self(pairs.into_iter().flatten().collect())
    }

    pub fn of_this_process() -> Self {
        Self::of(|name| env::var(name).ok())
    }

    /// `None` for a direct connection.
    pub fn to(&self, server: &Uri) -> Result<Option<Uri>> {
        let (variable, port) = match server.scheme_str() {
            Some("http") => ("HTTP_PROXY", 80),
            _ => ("HTTPS_PROXY", 443),
        };
        let host = server.host().unwrap_or_default().to_lowercase();
        let host = host.trim_matches(['[', ']']);
        let port = server.port_u16().unwrap_or(port);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let mut entries = self
            .0
            .get("NO_PROXY")
            .into_iter()
            .flat_map(|l| l.split(','));
        if is_local || entries.any(|entry| exempts(&entry.trim().to_lowercase(), host, port)) {
            return Ok(None);
        }
        let proxy = self.0.get(variable);
        proxy.map(|url| parse(url, variable)).transpose()
    }
}

/// An error does not quote the URL, which may hold a password.
pub fn parse(url: &str, source: &str) -> Result<Uri> {
    let remedy = || format!("{source} is not a proxy's URL; write it as http://HOST:PORT");
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    // Go ends the credentials at the last `@`, and kube at the first.
    let (credentials, address) = rest.split_at(rest.rfind('@').unwrap_or_default());
    ensure!(
        !credentials.contains(['/', '?', '#']),
        "{source} has /, ? or # in its credentials; write them as %2F, %3F and %23"
    );
    let url = format!("{scheme}://{}{address}", credentials.replace('@', "%40"));
    let url: Uri = url.parse().with_context(remedy)?;
    // kube would take a port that is no number for the default one.
    let host = url.host().unwrap_or_default();
    let has_no_port = url
        .authority()
        .is_some_and(|authority| authority.as_str().ends_with(host));
    ensure!(
        has_no_port || url.port_u16().is_some(),
        "{}, with a port of at most 65535",
        remedy()
    );
    let is_known = matches!(
        url.scheme_str(),
        Some("http" | "https" | "socks5" | "socks5h")
    );
    ensure!(is_known, "{}, or with https or socks5", remedy());
    Ok(url)
}

/// What went wrong at an HTTP proxy, if the error arose there. hyper does not export its type.
pub fn complaint(error: &anyhow::Error) -> Option<String> {
    let mut causes = error.chain().map(ToString::to_string);
    let printed =
        causes.find_map(|cause| Some(cause.strip_prefix("tunnel error: ")?.to_owned()))?;
    Some(match printed.as_str() {
        "proxy authorization required" => NEEDS_CREDENTIALS.to_owned(),
        "unsuccessful" => "it refuses to connect to the API server".to_owned(),
        _ => error.root_cause().to_string(),
    })
}

/// Whether one entry of `NO_PROXY` covers the server.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        _ if entry.parse::<IpAddr>().is_ok() => entry,
        Some((name, only)) if only == port.to_string() => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    match (name, address) {
        ("*", _) => true,
        ("", _) => false,
        (_, Some(address)) => name.parse() == Ok(address),
        (_, None) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(parent) => host.ends_with(&format!(".{parent}")),
            None => host == name || host.ends_with(&format!(".{name}")),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(variables: &[(&str, &str)], server: &str) -> Result<Option<String>> {
        let variables: BTreeMap<_, _> = variables.iter().copied().collect();
        let proxies = Proxies::of(|name| variables.get(name).map(|value| value.to_string()));
        Ok(proxies.to(&server.parse()?)?.map(|url| url.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (list, server, direct) in [
            ("", "https://api.example.com", false),
            ("", "https://localhost:6443", true),
            ("", "https://[::1]:6443", true),
            ("*", "https://192.0.2.1", true),
            (",other, Example.COM ,", "https://api.example.com", true),
            ("example.com", "https://example.com", true),
            ("example.com", "https://anexample.com", false),
            (".example.com", "https://example.com", false),
            ("*.example.com", "https://api.example.com", true),
            ("example.com:6443", "https://example.com:6443", true),
            ("example.com:6443", "https://example.com", false),
            ("192.0.2.0/24", "https://192.0.2.7:6443", true),
            ("192.0.2.0/30", "https://192.0.2.7:6443", false),
            ("2.7", "https://192.0.2.7", false),
            ("2001:db8::/32", "https://[2001:db8::1]", true),
            ("2001:db8:0::1", "https://[2001:db8::1]", true),
            ("[2001:db8::1]:443", "https://[2001:db8::1]", true),
        ] {
            let found = proxy(&[("https_proxy", "proxy:3128"), ("NO_PROXY", list)], server);
            let expected = (!direct).then(|| "http://proxy:3128/".to_owned());
            assert_eq!(found.unwrap(), expected, "{list:?} and {server}");
        }
    }

    #[test]
    fn a_password_may_hold_an_at_sign() {
        let found = proxy(&[("HTTPS_PROXY", "me:p@ss@[::2]")], "https://api");
        assert_eq!(found.unwrap().unwrap(), "http://me:p%40ss@[::2]/");
    }

    #[test]
    fn an_error_keeps_the_password_to_itself() {
        for url in [
            "ftp://user:secret@proxy",
            "http://user:secret @proxy",
            "http://user:secret#1@proxy",
            "http://user:secret@proxy:99999",
            "user:secret@proxy:3128x",
        ] {
            let error = proxy(&[("HTTPS_PROXY", url)], "https://api").unwrap_err();
            let error = format!("{error:#}");
            assert!(
                error.contains("HTTPS_PROXY") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
