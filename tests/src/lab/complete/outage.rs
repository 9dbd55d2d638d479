//! Taking away what the nodes depend on.

use std::fmt;

use anyhow::Result;

use crate::Lab;

/// A part outside the nodes that can go away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    ApiServer,
    Registry,
    /// The nodes' own name server.
    NameServer,
    /// CoreDNS, whose pods are deleted.
    ClusterDns,
}

impl Outage {
    pub const ALL: [Self; 4] = [
        Self::ApiServer,
        Self::Registry,
        Self::NameServer,
        Self::ClusterDns,
    ];
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ApiServer => "the API server",
            Self::Registry => "the registry",
            Self::NameServer => "the nodes' name server",
            Self::ClusterDns => "the cluster's DNS",
        })
    }
}

impl Lab {
    /// Stops a part, and returns once it is gone.
    pub async fn begin_outage(&self, outage: Outage) -> Result<()> {
        match outage {
            Outage::ApiServer => self.stop_api_server().await,
            Outage::Registry => self.servers()?.registry.stop().await,
            Outage::NameServer => self.servers()?.name_server.stop().await,
            Outage::ClusterDns => self.stop_cluster_dns().await?,
        }
        Ok(())
    }

    /// Starts the part again, and returns once it answers.
    pub async fn end_outage(&self, outage: Outage) -> Result<()> {
        match outage {
            Outage::ApiServer => self.restart_api_server().await,
            Outage::Registry => self.servers()?.registry.start(self).await,
            Outage::NameServer => self.servers()?.name_server.start(self).await,
            Outage::ClusterDns => self.place_cluster_dns(None).await,
        }
    }
}
