//! What the host itself must still be able to use: its resolver, Services and registries.
//!
//! [`baseline`] notes what works before an update, and a [`Monitor`] then checks that and nothing else.

mod names;
mod pulls;
mod registry_login;
mod service;

use std::time::Instant;

use anyhow::Result;
use futures::future::{join_all, join3};
use refit_proto::api::CheckId;

use super::{Finding, Level, pace::Paced, passes};
use crate::store::{Connections, Kubelet};

pub async fn baseline(
    kubelet: &Kubelet,
    wanted: impl Fn(CheckId) -> bool,
) -> (Connections, Vec<Finding>) {
    let images = pulls::one_image_for_each_registry(kubelet).await;
    let hosts = names::in_use(kubelet, images.iter().map(|image| pulls::registry(image)));
    let hosts = hosts
        .into_iter()
        .filter(|_| wanted(CheckId::NameResolution));
    let images = images.iter().filter(|_| wanted(CheckId::ImagePull));
    let service = wanted(CheckId::HostService).then(|| service::baseline(kubelet));
    let (names, pulls, service) = join3(
        join_all(hosts.map(names::baseline)),
        join_all(images.map(|image| pulls::baseline(kubelet, image))),
        join_all(service),
    )
    .await;
    let mut findings = Vec::new();
    let connections = Connections {
        names: working(names, &mut findings),
        service: working(service, &mut findings).pop(),
        pulls: working(pulls, &mut findings),
    };
    (connections, findings)
}

/// Returns what works, and adds a finding for each result. What fails now will not be checked.
fn working<T>(results: Vec<(Finding, Result<T>)>, findings: &mut Vec<Finding>) -> Vec<T> {
    let mut values = Vec::new();
    for (finding, result) in results {
        findings.push(match &result {
            Ok(_) => finding,
            Err(error) => finding.with(Level::Unknown, format!("{error:#}")),
        });
        values.extend(result.ok());
    }
    values
}

#[derive(Default)]
pub struct Monitor {
    /// For each registry, so that a registry that is down causes no requests to the others.
    pulls: Vec<Paced>,
}

impl Monitor {
    /// `own` are the findings of the node's other checks, made just now.
    pub async fn observe(
        &mut self,
        before: &Connections,
        kubelet: &Kubelet,
        own: &[Finding],
    ) -> Vec<Finding> {
        // The API server is what stands behind the Service.
        let service = before.service.filter(|_| passes(own, CheckId::ApiServer));
        let pulls = async {
            if !passes(own, CheckId::Runtime) {
                return Vec::new();
            }
            self.pulls.resize_with(before.pulls.len(), Paced::default);
            let check = async |(pull, paced): (_, &mut Paced)| {
                if let Some(findings) = paced.valid(Instant::now()) {
                    return findings.to_vec();
                }
                let finding = pulls::check(kubelet, pull).await;
                paced.store(vec![finding], Instant::now()).to_vec()
            };
            let each = before.pulls.iter().zip(&mut self.pulls);
            join_all(each.map(check)).await.concat()
        };
        let (names, service, pulls) = join3(
            join_all(before.names.iter().map(|name| names::check(name))),
            join_all(service.map(service::check)),
            pulls,
        )
        .await;
        [names, service, pulls].concat()
    }
}
