//! The addresses that every lab has. All are reserved for documentation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Where the API server listens, inside a lab with IPv4.
pub const API_SERVER: SocketAddr = Family::V4.api_server();

/// The one IP version of a lab's nodes, pods and Services.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    V4,
    V6,
}

impl Family {
    const fn host(self, number: u8) -> IpAddr {
        match self {
            Self::V4 => IpAddr::V4(Ipv4Addr::new(192, 0, 2, number)),
            Self::V6 => IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number as u16)),
        }
    }

    /// The bridge's address, which is also the nodes' gateway.
    pub const fn gateway(self) -> IpAddr {
        self.host(1)
    }

    pub const fn api_server(self) -> SocketAddr {
        SocketAddr::new(self.gateway(), 443)
    }

    pub(super) fn node(self, number: u8) -> IpAddr {
        self.host(10 + number)
    }

    /// An address on the bridge, as `ip address add` takes it.
    pub(super) fn on_bridge(self, address: IpAddr) -> String {
        match self {
            Self::V4 => format!("{address}/24"),
            Self::V6 => format!("{address}/64"),
        }
    }

    pub(super) fn pods(self, node: u8) -> String {
        match self {
            Self::V4 => format!("203.0.113.{}/27", node * 32),
            Self::V6 => format!("2001:db8:{node}::/64"),
        }
    }

    pub(super) fn services(self) -> &'static str {
        match self {
            Self::V4 => "198.51.100.0/24",
            Self::V6 => "2001:db8:ffff::/112",
        }
    }

    /// The address of the `kubernetes` Service.
    pub(super) fn api_service(self) -> &'static str {
        match self {
            Self::V4 => "198.51.100.1",
            Self::V6 => "2001:db8:ffff::1",
        }
    }
}
