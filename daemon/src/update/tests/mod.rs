//! The engine on a simulated node, where any system call or job can be made to fail.

mod configs;
mod dpkg;
mod failed_boots;
mod fallback;
mod faults;
mod format1;
mod format2;
mod grub;
mod harm;
mod node;
mod operations;
mod package_drift;
mod prepare;
mod recovery;
mod server;
mod snapshot;
mod software;
mod system;
mod watch;
mod ways_back;
