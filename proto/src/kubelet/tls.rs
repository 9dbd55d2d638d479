//! TLS security profiles, as the kubelet's `tlsMinVersion` and `tlsCipherSuites`.

use super::schema::TLS_VERSIONS;
use crate::{
    api::{TlsProfileType, TlsSecurityProfile},
    field::Report,
};

/// The suites that Go has, by IANA and OpenSSL name, strongest first. A
/// profile takes the first so many.
#[rustfmt::skip]
const CIPHERS: &[(&str, &str)] = &[
    ("TLS_AES_128_GCM_SHA256", ""),
    ("TLS_AES_256_GCM_SHA384", ""),
    ("TLS_CHACHA20_POLY1305_SHA256", ""),
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "ECDHE-ECDSA-AES128-GCM-SHA256"),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "ECDHE-RSA-AES128-GCM-SHA256"),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "ECDHE-ECDSA-AES256-GCM-SHA384"),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "ECDHE-RSA-AES256-GCM-SHA384"),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", "ECDHE-RSA-CHACHA20-POLY1305"),
    ("TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256", "ECDHE-ECDSA-AES128-SHA256"),
    ("TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256", "ECDHE-RSA-AES128-SHA256"),
    ("TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", "ECDHE-ECDSA-AES128-SHA"),
    ("TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA", "ECDHE-RSA-AES128-SHA"),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA", "ECDHE-ECDSA-AES256-SHA"),
    ("TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA", "ECDHE-RSA-AES256-SHA"),
    ("TLS_RSA_WITH_AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
    ("TLS_RSA_WITH_AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
    ("TLS_RSA_WITH_AES_128_CBC_SHA256", "AES128-SHA256"),
    ("TLS_RSA_WITH_AES_128_CBC_SHA", "AES128-SHA"),
    ("TLS_RSA_WITH_AES_256_CBC_SHA", "AES256-SHA"),
    ("TLS_RSA_WITH_3DES_EDE_CBC_SHA", "DES-CBC3-SHA"),
    ("TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA", "ECDHE-RSA-DES-CBC3-SHA"),
    ("TLS_ECDHE_ECDSA_WITH_RC4_128_SHA", "ECDHE-ECDSA-RC4-SHA"),
    ("TLS_ECDHE_RSA_WITH_RC4_128_SHA", "ECDHE-RSA-RC4-SHA"),
    ("TLS_RSA_WITH_RC4_128_SHA", "RC4-SHA"),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", ""),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", ""),
];
const MODERN: usize = 3;
const INTERMEDIATE: usize = 9;
const OLD: usize = 21;

/// The name by which the kubelet knows the suite.
pub fn cipher(name: &str) -> Option<&'static str> {
    let named =
        |(iana, openssl): &&(&str, &str)| !name.is_empty() && [*iana, *openssl].contains(&name);
    CIPHERS.iter().find(named).map(|(iana, _)| *iana)
}

/// The lowest version and the suites of a profile.
pub fn resolve(profile: &TlsSecurityProfile, report: &Report) -> (String, Vec<&'static str>) {
    const CUSTOM: &str = "spec.tlsSecurityProfile.custom";
    let preset = |version: &str, count| {
        let suites = CIPHERS.iter().take(count).map(|(iana, _)| *iana);
        (version.to_owned(), suites.collect())
    };
    let accompanying = [
        (profile.custom.is_some(), TlsProfileType::Custom),
        (profile.modern.is_some(), TlsProfileType::Modern),
        (profile.old.is_some(), TlsProfileType::Old),
    ];
    let implied = accompanying.into_iter().find(|(set, _)| *set);
    let kind = profile.kind.or(implied.map(|(_, kind)| kind));
    if profile.custom.is_some() && kind != Some(TlsProfileType::Custom) {
        let remedy = "set `type: Custom`, or remove them";
        report.error(CUSTOM, "these settings would have no effect", remedy);
    }
    match (kind, &profile.custom) {
        (Some(TlsProfileType::Old), _) => preset("VersionTLS10", OLD),
        (Some(TlsProfileType::Intermediate) | None, _) => preset("VersionTLS12", INTERMEDIATE),
        (Some(TlsProfileType::Modern), _) => preset("VersionTLS13", MODERN),
        (Some(TlsProfileType::Custom), None) => {
            let remedy = "give custom.ciphers and custom.minTLSVersion";
            report.error(CUSTOM, "type Custom has no settings", remedy);
            Default::default()
        }
        (Some(TlsProfileType::Custom), Some(custom)) => {
            let version = custom.min_tls_version.clone().map(Into::into);
            let version = report.field(&format!("{CUSTOM}.minTLSVersion"), version.as_ref());
            let version = version.choice(TLS_VERSIONS).filter(|v| !v.is_empty());
            let field = format!("{CUSTOM}.ciphers");
            let mut suites = Vec::new();
            for name in &custom.ciphers {
                match cipher(name) {
                    Some(suite) => suites.push(suite),
                    None => report.warn(&field, format!("the kubelet has no {name}"), "remove it"),
                }
            }
            if suites.is_empty() && !custom.ciphers.is_empty() {
                let remedy = "name one such as ECDHE-RSA-AES128-GCM-SHA256";
                report.error(&field, "the kubelet has none of these ciphers", remedy);
            }
            (version.unwrap_or("VersionTLS12").to_owned(), suites)
        }
    }
}
