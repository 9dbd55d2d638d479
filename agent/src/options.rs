//! The command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use refit_proto::api;
use refit_support::{completions::Shell, logging::LogFormat};

/// Renders each pool's config and rolls it out to the pool's nodes.
#[derive(Debug, Parser)]
#[command(name = "refit-agent", version)]
pub struct Options {
    /// The cluster's credentials. Default: `KUBECONFIG`, `~/.kube/config`, then the pod's own.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Serve `/metrics`, `/healthz` and `/readyz` here, as in `[::]:8797`, which is every address.
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Work only where the ControllerConfig's `spec.platform` is one of these, separated by commas. Default: everywhere.
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = platform)]
    pub platforms: Vec<String>,
    /// How long a standby waits for a silent leader.
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    pub lease_duration: Duration,
    /// Serve `/config/POOL` to new nodes here, as Ignition over TLS. Off by default.
    #[arg(long, value_name = "ADDR", requires_all = ["tls_cert", "tls_key", "token_file"])]
    pub serve_configs: Option<SocketAddr>,
    /// The config server's certificate chain, as PEM.
    #[arg(long, value_name = "FILE", requires = "serve_configs")]
    pub tls_cert: Option<PathBuf>,
    /// The config server's private key, as PEM.
    #[arg(long, value_name = "FILE", requires = "serve_configs")]
    pub tls_key: Option<PathBuf>,
    /// The bearer tokens that the config server accepts, one on each line.
    #[arg(long, value_name = "FILE", requires = "serve_configs")]
    pub token_file: Option<PathBuf>,
    /// How log lines are written.
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print shell completions.
    Completions {
        /// The shell to print them for.
        shell: Shell,
    },
}

fn platform(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a platform needs a name; leave the flag out to work everywhere"),
        name => Ok(name.to_owned()),
    }
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let api::Duration(duration) = text.parse()?;
    match duration.as_secs() {
        1..=3600 => Ok(duration),
        _ => Err("it must be between 1s and 1h".to_owned()),
    }
}
