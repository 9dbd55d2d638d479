//! Whether the runtime can pull. It is asked for an image that the node has, by its digest,
//! so it fetches no layer and moves no tag.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use refit_proto::{api::CheckId, text};

use super::registry_login;
use crate::{
    health::{Finding, Level, cri},
    store::{Kubelet, Pull, PullAnswer},
};

const MOST_REGISTRIES: usize = 8;
/// The runtime may have to give up on a mirror before it asks the registry.
const TIMEOUT: Duration = Duration::from_secs(40);
/// A registry that takes longer before the update is not checked.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(10);

/// The runtime writes a registry into each name.
pub fn registry(image: &str) -> &str {
    image.split('/').next().unwrap_or(image)
}

/// Prefers the images that containers use, and then small ones.
fn choose(mut images: Vec<cri::Image>) -> Vec<String> {
    images.sort_by_key(|image| (!image.is_in_use, image.size));
    let mut by_registry = BTreeMap::new();
    for name in images.iter().flat_map(|image| &image.repo_digests) {
        if by_registry.len() < MOST_REGISTRIES && registry(name) != "localhost" {
            by_registry.entry(registry(name)).or_insert(name);
        }
    }
    by_registry.into_values().cloned().collect()
}

/// Each as `REGISTRY/REPOSITORY@DIGEST`.
pub async fn one_image_for_each_registry(kubelet: &Kubelet) -> Vec<String> {
    let images = cri::images(&kubelet.runtime_socket).await;
    let images = images.inspect_err(|error| tracing::warn!("cannot list the images: {error:#}"));
    choose(images.unwrap_or_default())
}

/// Runtimes pass on a registry's answer only as text. `None` if no registry has answered.
fn kind_of_answer(message: &str) -> Option<PullAnswer> {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["too many requests", "toomanyrequests"]) {
        Some(PullAnswer::RateLimited)
    } else if says(&["dial tcp", "proxyconnect", "x509:", "tls:"]) {
        None
    } else {
        let refusals = [
            "unauthorized",
            "authorization failed",
            "authentication required",
            "access denied",
            "403 forbidden",
            ": not found",
            "manifest unknown",
        ];
        says(&refusals).then_some(PullAnswer::Refused)
    }
}

/// Tries each of the node's logins, as the kubelet does. Returns the kind of answer and its words.
async fn pull(kubelet: &Kubelet, image: &str, timeout: Duration) -> (Option<PullAnswer>, String) {
    let mut logins: Vec<_> = registry_login::for_image(kubelet, image)
        .await
        .into_iter()
        .map(Some)
        .collect();
    if logins.is_empty() {
        logins.push(None);
    }
    let mut failure = (None, String::new());
    for login in logins {
        match cri::pull(&kubelet.runtime_socket, image, login, timeout).await {
            Ok(()) => return (Some(PullAnswer::Pulled), String::new()),
            Err(error) => {
                let message = format!("{error:#}");
                failure = (kind_of_answer(&message), cause(&message, image));
            }
        }
    }
    failure
}

/// A runtime's message repeats the image's long name before it comes to the cause.
fn cause(message: &str, image: &str) -> String {
    let after_name = message
        .rsplit(&format!("{image}\": "))
        .next()
        .unwrap_or(message);
    let digest = image.rsplit('@').next().unwrap_or(image);
    text::excerpt(&after_name.replace(digest, "DIGEST"), 300)
}

/// A registry that limits the rate has been reached, and says nothing about the login.
fn is_as_good(before: PullAnswer, now: Option<PullAnswer>) -> bool {
    match now {
        None => false,
        Some(PullAnswer::Refused) => before != PullAnswer::Pulled,
        Some(PullAnswer::Pulled | PullAnswer::RateLimited) => true,
    }
}

pub async fn baseline(kubelet: &Kubelet, image: &str) -> (Finding, Result<Pull>) {
    let finding = Finding::about(CheckId::ImagePull, registry(image));
    let (answer, why) = pull(kubelet, image, BASELINE_TIMEOUT).await;
    let image = image.to_owned();
    (
        finding,
        answer.context(why).map(|answer| Pull { image, answer }),
    )
}

pub async fn check(kubelet: &Kubelet, before: &Pull) -> Finding {
    let finding = Finding::about(CheckId::ImagePull, registry(&before.image));
    let (answer, why) = pull(kubelet, &before.image, TIMEOUT).await;
    if is_as_good(before.answer, answer) {
        finding
    } else {
        finding.with(Level::Failing, format!("the runtime says: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::{PullAnswer::*, *};

    #[test]
    fn the_kind_of_answer_is_compared() {
        let unauthorized = "unexpected status from HEAD request: 401 Unauthorized";
        let no_login = "pull access denied, repository does not exist or may require authorization: authorization failed: no basic auth credentials";
        let refused = "failed to do request: dial tcp 10.0.0.1:443: connect: connection refused";
        let no_ca =
            "tls: failed to verify certificate: x509: certificate signed by unknown authority";
        for (before, message, is_good) in [
            (Pulled, unauthorized, false),
            (Pulled, no_login, false),
            (Pulled, "429 Too Many Requests", true),
            (Refused, unauthorized, true),
            (Refused, "a.example/b@sha256:1: not found", true),
            (Refused, refused, false),
            (Refused, no_ca, false),
            (RateLimited, "no answer within 40 s", false),
        ] {
            assert_eq!(
                is_as_good(before, kind_of_answer(message)),
                is_good,
                "{message}"
            );
        }
    }

    #[test]
    fn each_registry_is_asked_for_one_small_image_that_is_in_use() {
        let image = |name: &str, size, is_in_use| cri::Image {
            repo_digests: vec![name.into()],
            size,
            is_in_use,
        };
        let images = vec![
            image("a.example/unused@sha256:1", 1, false),
            image("a.example/large@sha256:2", 9, true),
            image("a.example/small@sha256:3", 5, true),
            image("b.example:5000/evicted@sha256:4", 5, false),
            image("localhost/built-here@sha256:5", 1, true),
        ];
        assert_eq!(
            choose(images),
            [
                "a.example/small@sha256:3",
                "b.example:5000/evicted@sha256:4"
            ]
        );
    }
}
