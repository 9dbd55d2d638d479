//! The lab's certificate authority.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use serde_json::{Value, json};

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = subject("refit-lab", None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self(issuer))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    pub fn user(&self, name: &str, group: Option<&str>) -> Result<Credentials> {
        self.issue(subject(name, group), ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A kubelet's client certificate and key, in one PEM file as it keeps them.
    pub fn kubelet(&self, node: &str, lifetime: Option<Duration>) -> Result<String> {
        let mut params = subject(&format!("system:node:{node}"), Some("system:nodes"));
        if let Some(lifetime) = lifetime {
            let now = SystemTime::UNIX_EPOCH.elapsed()?;
            params.not_after = rcgen::date_time_ymd(1970, 1, 1) + now + lifetime;
        }
        let issued = self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        Ok(issued.certificate + &issued.key)
    }

    pub fn server(&self, hosts: &[&str]) -> Result<Credentials> {
        let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
        let params = CertificateParams::new(hosts)?;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Credentials> {
        params.extended_key_usages = vec![purpose];
        let key = KeyPair::generate()?;
        Ok(Credentials {
            certificate: params.signed_by(&key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn subject(name: &str, group: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        let organization = DnType::OrganizationName;
        params.distinguished_name.push(organization, group);
    }
    params
}

impl Credentials {
    /// The `user` of a kubeconfig.
    pub(super) fn as_user(&self) -> Value {
        json!({
            "client-certificate-data": BASE64_STANDARD.encode(&self.certificate),
            "client-key-data": BASE64_STANDARD.encode(&self.key),
        })
    }
}
