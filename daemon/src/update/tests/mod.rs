//! The engine on a simulated node, where any operation can be made to fail.

mod configs;
mod faults;
mod grub;
mod node;
mod stories;
