//! What a node can be like.

use std::{env, path::PathBuf};

use crate::lab::tools::Programs;

/// What a node is like. The default is a container without Refit.
#[derive(Clone, Debug, Default)]
pub struct NodeOptions {
    pub system: System,
    /// A guest with a kernel and a boot loader of its own, and not a container.
    pub vm: Option<Vm>,
    /// `refitd` as a host service, from the first boot.
    pub refitd: bool,
    /// Image archives, imported before the kubelet starts.
    pub images: Vec<PathBuf>,
    /// Directories that add to the system's root, and replace nothing in it.
    pub layers: Vec<PathBuf>,
    /// Further files, by absolute path. They replace the lab's own.
    pub files: Vec<(String, Vec<u8>)>,
    /// Further flags of the kubelet, such as `--node-labels=zone=a`.
    pub kubelet_flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum System {
    /// systemd 252 and containerd 1.6.
    #[default]
    Debian12,
    /// systemd 257 and containerd 1.7. Only its kernel has a driver for the VMs' watchdog.
    Debian13,
}

#[derive(Clone, Copy, Debug)]
pub struct Vm {
    pub hypervisor: Hypervisor,
    pub boot: Boot,
    /// Two processors, and cgroups as in production: systemd's driver, and limits that hold.
    pub cgroups: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Hypervisor {
    Qemu,
    Libvirt,
}

/// With UEFI, `/boot` and `/var` are partitions of their own, and `/var` is `noexec`.
#[derive(Clone, Copy, Debug)]
pub enum Boot {
    BiosGrub,
    UefiGrub,
    SystemdBoot,
}

impl NodeOptions {
    /// A container with `refitd` as a host service.
    pub fn with_refitd() -> Self {
        Self {
            refitd: true,
            ..Self::default()
        }
    }

    /// The directories of `tests/node` that are copied over the system, in order.
    pub(super) fn trees(&self) -> Vec<&'static str> {
        match self.vm {
            None => vec!["common", "container"],
            Some(Vm { cgroups: false, .. }) => vec!["common", "vm"],
            Some(Vm { cgroups: true, .. }) => vec!["common", "vm", "cgroups"],
        }
    }

    /// The script that runs it.
    pub(super) fn supervisor(&self) -> &'static str {
        match self.vm.map(|vm| vm.hypervisor) {
            None => "container.sh",
            Some(Hypervisor::Qemu) => "qemu.sh",
            Some(Hypervisor::Libvirt) => "libvirt.sh",
        }
    }

    /// What this machine needs for it.
    pub(super) fn programs(&self) -> Vec<Programs> {
        let Some(vm) = self.vm else {
            return vec![CONTAINER];
        };
        let mut programs = vec![VM];
        programs.extend(matches!(vm.hypervisor, Hypervisor::Libvirt).then_some(LIBVIRT));
        programs.extend((!matches!(vm.boot, Boot::BiosGrub)).then_some(UEFI));
        programs
    }
}

impl Vm {
    /// If this variable is set, VMs that ask for no hypervisor run through libvirt.
    pub const LIBVIRT_VARIABLE: &str = "REFIT_LAB_LIBVIRT";
}

impl Default for Vm {
    fn default() -> Self {
        Self {
            hypervisor: match env::var_os(Self::LIBVIRT_VARIABLE) {
                Some(_) => Hypervisor::Libvirt,
                None => Hypervisor::Qemu,
            },
            boot: Boot::BiosGrub,
            cgroups: false,
        }
    }
}

impl Boot {
    /// As the scripts name it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::BiosGrub => "bios-grub",
            Self::UefiGrub => "uefi-grub",
            Self::SystemdBoot => "systemd-boot",
        }
    }
}

const CONTAINER: Programs = &[
    ("systemd-nspawn", "systemd-container"),
    ("systemctl", "systemd"),
];
const VM: Programs = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("strip", "binutils"),
    ("mke2fs", "e2fsprogs"),
    ("systemctl", "systemd"),
];
const LIBVIRT: Programs = &[
    ("/etc/libvirt/qemu.conf", "libvirt-daemon-system"),
    ("virsh", "libvirt-clients"),
];
const UEFI: Programs = &[
    ("/usr/share/OVMF/OVMF_CODE_4M.fd", "ovmf"),
    ("sfdisk", "fdisk"),
    ("mkfs.vfat", "dosfstools"),
    ("mcopy", "mtools"),
];
