//! A simulated server of kubelets.

use anyhow::Result;
use http::StatusCode;
use refit_proto::config::{Checksum, Download, Entry, Location, Owner, Source, Url};

use super::node::Node;
use crate::{
    disk::Digest,
    download::{Response, Server},
    sys,
};

const SERVER: &str = "https://example.com/";

/// A simulated program's contents are what it says of its version.
fn archive(text: &str) -> Vec<u8> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    let program = format!("\x7fELF Kubernetes v1.34.0 {text}");
    header.set_size(program.len() as u64);
    tar.append_data(&mut header, "bin/kubelet", program.as_bytes())
        .unwrap();
    tar.into_inner().unwrap()
}

pub fn kubelet(text: &str) -> Entry {
    let url = Url {
        url: format!("{SERVER}{text}"),
        checksum: Checksum::Sha256(Digest::of(&archive(text)).to_string()),
        gzip: false,
        headers: Vec::new(),
    };
    let download = Download {
        arch: None,
        location: Location::Url(url),
        member: Some("bin/kubelet".into()),
        secret: None,
    };
    Entry::Unresolved {
        source: Source::Download(vec![download]),
        mode: 0o755,
        owner: Owner::default(),
    }
}

impl Node {
    /// Nothing may need the network once an update has begun.
    pub fn reach_network(&self) -> Result<()> {
        assert!(!self.journal().is_busy(), "an update uses the network");
        let is_down =
            self.disk.faults.pass().is_err() || self.clock.get() < self.offline_until.get();
        if is_down {
            Err(sys::unavailable("connection refused").into())
        } else {
            Ok(())
        }
    }
}

impl Server for Node {
    fn get(&self, url: &str, _: &[(String, String)]) -> Result<Response> {
        self.reach_network()?;
        let body = archive(&url[SERVER.len()..]);
        Ok(Response {
            status: StatusCode::OK,
            length: Some(body.len() as u64),
            challenge: None,
            body: Box::new(std::io::Cursor::new(body)),
        })
    }
}
