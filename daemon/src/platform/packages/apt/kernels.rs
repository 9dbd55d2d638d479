//! How Debian and Ubuntu name their kernels' packages.

/// What a kernel's package names after `linux-image-`: a release, or a kind such as `cloud-amd64`.
/// In Debian's newer packaging this package has only the scripts that put the kernel into `/boot`.
pub fn kernel_named(package: &str) -> Option<&str> {
    package.strip_prefix("linux-image-")
}

/// Whether the package is one that `kernelType: realtime` stands for.
pub fn is_realtime_kernel(package: &str) -> bool {
    kernel_named(package).is_some_and(|kind| kind.starts_with("rt-") || kind == "realtime")
}

/// Whether the package is a kernel, its modules or its headers, or stands for those.
pub fn is_of_kernel(package: &str) -> bool {
    let starts = [
        "linux-base-",
        "linux-binary",
        "linux-headers",
        "linux-image",
        "linux-modules",
    ];
    starts.iter().any(|start| package.starts_with(start))
}

/// The kernel's image, once the kernel is installed.
pub fn image_in_boot(release: &str) -> String {
    format!("/boot/vmlinuz-{release}")
}

/// Where Debian's newer packages have the image. A hook copies it to `/boot`.
pub fn image_beside_modules(release: &str) -> String {
    format!("/usr/lib/modules/{release}/vmlinuz")
}

/// Whether a file of this name in `/boot` is an initramfs.
pub fn is_initramfs(name: &str) -> bool {
    name.starts_with("initrd.img-")
}
