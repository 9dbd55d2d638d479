//! The forms in which Refit is shipped, made from a directory of binaries with
//! no other tool. The same binaries always give the same bytes.

mod architecture;
mod host;
mod image;
mod tree;

pub use architecture::Architecture;
pub use host::{deb, tarball};
pub use image::{IMAGE, image, write_image};
pub use tree::Tree;

/// The binaries of a release.
pub const BINARIES: [&str; 3] = ["refit", "refitd", "refit-agent"];
/// The version of a release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
