//! The server's certificate and tokens. They are read anew for each use, so
//! that replacing the files is all that a rotation takes.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use subtle::{Choice, ConstantTimeEq};
use tokio_rustls::TlsAcceptor;

/// Nothing limits how fast a client may guess.
const SHORTEST_TOKEN: usize = 16;

pub struct Secrets {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub tokens: PathBuf,
}

pub struct Tokens(Vec<String>);

impl Secrets {
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read --tls-cert {}", self.certificate.display()))?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read --tls-key {}", self.key.display()))?;
        #[allow(
            deprecated,
            reason = "kube's TLS uses ring, and one provider is enough"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("--tls-cert and --tls-key must be a certificate and its key, as PEM")?;
        Ok(Arc::new(config).into())
    }

    pub fn tokens(&self) -> Result<Tokens> {
        let path = self.tokens.display();
        let text = fs::read_to_string(&self.tokens)
            .with_context(|| format!("cannot read --token-file {path}"))?;
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let tokens: Vec<_> = lines.map(str::to_owned).collect();
        ensure!(
            !tokens.is_empty() && tokens.iter().all(|token| token.len() >= SHORTEST_TOKEN),
            "--token-file {path} must hold tokens of at least {SHORTEST_TOKEN} characters, one on each line; `openssl rand -hex 32` makes one"
        );
        Ok(Tokens(tokens))
    }
}

impl Tokens {
    /// The time that it takes depends only on the lengths.
    pub fn accepts(&self, authorization: &str) -> bool {
        let Some((scheme, offered)) = authorization.split_once(' ') else {
            return false;
        };
        let matches = self
            .0
            .iter()
            .map(|token| token.as_bytes().ct_eq(offered.trim().as_bytes()));
        let any = matches.fold(Choice::from(0), |any, one| any | one);
        scheme.eq_ignore_ascii_case("Bearer") && any.into()
    }
}
