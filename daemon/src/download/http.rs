//! HTTP through the node's proxy and CAs, and which of its failures are temporary.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use http::{StatusCode, Uri, header};
use refit_proto::config::Bytes;
use refit_support::proxy::Proxies;
use ureq::{
    Agent, Proxy,
    tls::{self, Certificate, PemItem, RootCerts, TlsConfig},
};

use super::MapError;
use crate::{
    disk::{Floors, Stream},
    sys,
};

pub const AUTHORIZATION: &str = "Authorization";

/// For a connection, and for each read. A slow download may take any time in all.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

/// How a node reaches servers outside the cluster, and how much it may take from them.
#[derive(Clone, Default)]
pub struct Network {
    pub proxies: Proxies,
    /// The CAs that the new config brings, as PEM. They count beside the node's own.
    pub anchors: Vec<Bytes>,
    /// The space that all downloads together must leave free.
    pub floors: Floors,
}

pub struct Response {
    pub status: StatusCode,
    pub length: Option<u64>,
    /// `WWW-Authenticate`, unless it comes from another server than the one that was asked.
    pub challenge: Option<String>,
    pub body: Stream,
}

/// Where tests inject the faults of a network.
pub trait Server {
    /// Follows redirects.
    fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response>;
}

impl Response {
    pub fn successful(self) -> Result<Self> {
        let answer = format!("the server answers {}", self.status);
        match self.status.as_u16() {
            200 => Ok(self),
            408 | 425 | 429 | 500.. => Err(sys::unavailable(answer).into()),
            401 | 403 => {
                bail!("{answer}; give the download a `secret`, or check the one that it has")
            }
            407 => bail!("the proxy answers 407; give it the right USER:PASSWORD@ in its URL"),
            _ => bail!("{answer}; check the name"),
        }
    }
}

pub fn host_of(url: &str) -> Result<String> {
    let url = url.parse::<Uri>().unwrap_or_default();
    Ok(url.authority().context("its URL has no host")?.to_string())
}

fn origin(url: &Uri) -> String {
    let host = url.authority().map_or("", |authority| authority.as_str());
    format!("{}://{host}", url.scheme_str().unwrap_or_default())
}

fn redirected(from: &Uri, location: &str) -> Result<Uri> {
    let directory = from
        .path()
        .rsplit_once('/')
        .map_or("", |(directory, _)| directory);
    let url = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => {
            location.to_owned()
        }
        _ if location.starts_with("//") => {
            format!("{}:{location}", from.scheme_str().unwrap_or_default())
        }
        _ if location.starts_with('/') => format!("{}{location}", origin(from)),
        _ => format!("{}{directory}/{location}", origin(from)),
    };
    url.parse()
        .context("the server redirects to an invalid URL")
}

/// A certificate that is not trusted will not become so by waiting.
fn classify(error: ureq::Error) -> anyhow::Error {
    let of_tls = match &error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            return anyhow!("its URL or a header is invalid");
        }
        _ => None,
    };
    match of_tls {
        Some(rustls::Error::InvalidCertificate(why)) => anyhow!(
            "the server's certificate is not trusted ({why}); add its CA as the ControllerConfig's \
             additionalTrustBundle, or check the host's name"
        ),
        Some(rustls::Error::InvalidMessage(_)) => {
            anyhow!("the server does not speak TLS; check the port")
        }
        _ => sys::unavailable(error.to_string().trim_start_matches("io: ")).into(),
    }
}

fn broke_off(error: io::Error) -> io::Error {
    sys::unavailable(format!("the transfer broke off: {error}"))
}

pub struct Http {
    proxies: Proxies,
    tls: TlsConfig,
}

impl Http {
    pub fn new(network: &Network) -> Self {
        let own = rustls_native_certs::load_native_certs().certs;
        let own = own.iter().map(|der| Certificate::from_der(der).to_owned());
        let items = network
            .anchors
            .iter()
            .flat_map(|pem| tls::parse_pem(pem).map_while(Result::ok));
        let added = items.filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        });
        #[expect(
            deprecated,
            reason = "kube's TLS uses ring, and one provider is enough"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(own.chain(added)))
            .unversioned_rustls_crypto_provider(provider);
        Self {
            proxies: network.proxies.clone(),
            tls: tls.build(),
        }
    }

    /// Each server in a chain of redirects may need a different proxy.
    fn agent(&self, url: &Uri) -> Result<Agent> {
        let proxy = self
            .proxies
            .to(url)?
            .map(|proxy| Proxy::new(&proxy.to_string()));
        let config = Agent::config_builder()
            .proxy(
                proxy
                    .transpose()
                    .map_err(|_| anyhow!("the proxy's URL is invalid"))?,
            )
            .tls_config(self.tls.clone())
            .user_agent(concat!("refitd/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(TIMEOUT))
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT))
            .timeout_per_write(Some(TIMEOUT));
        Ok(config.build().new_agent())
    }
}

impl Server for Http {
    fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response> {
        let mut url: Uri = url.parse().context("its URL is invalid")?;
        let first = origin(&url);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent(&url)?.get(&url);
            // Headers hold credentials, which are for the first server alone.
            for (name, value) in headers.iter().filter(|_| origin(&url) == first) {
                request = request.header(name, value);
            }
            let response = request.call().map_err(classify)?;
            let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
            match header(header::LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => url = redirected(&url, &location)?,
                None => {
                    return Ok(Response {
                        status: response.status(),
                        challenge: header(header::WWW_AUTHENTICATE)
                            .filter(|_| origin(&url) == first),
                        length: response.body().content_length(),
                        body: Box::new(MapError(response.into_body().into_reader(), broke_off)),
                    });
                }
            }
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times; check the URL")
    }
}
