#!/bin/sh
# Makes a VM's disk from what prepare.sh left. The boot loader gets just enough
# for the first boot, in which lab-install has Debian's own tools do the rest.
#
# Usage: disk.sh DIRECTORY bios-grub|uefi-grub|systemd-boot
set -eu

dir=$1 boot=$2
root=$dir/root disk=$dir/disk.img esp=$dir/esp
umask 022

systemctl --quiet --root "$root" enable systemd-networkd.service lab-install.service lab-shell.socket
systemctl --quiet --root "$root" disable systemd-networkd-wait-online.service
# These do nothing here, and take seconds under emulation.
systemctl --quiet --root "$root" mask modprobe@.service kmod-static-nodes.service \
  sys-kernel-debug.mount sys-kernel-tracing.mount dev-mqueue.mount
[ ! -e "$root/usr/bin/refitd" ] || strip "$root/usr/bin/refitd"

version=$(ls "$root/usr/lib/modules")
arguments='root=LABEL=root console=ttyS0'
echo "$boot" >"$root/etc/lab-install"
echo 'LABEL=root / ext4 defaults 0 1' >"$root/etc/fstab"

# grub PLATFORM DEVICE BOOT_DIRECTORY OUTPUT MODULE
grub() {
  mkdir -p "$root/boot/grub"
  cp -R "$root/usr/lib/grub/$1" "$root/boot/grub/"
  chroot "$root" grub-mkimage -O "$1" -p "($2)$3/grub" -o /opt/grub.img "$5" ext2 normal linux
  mv "$root/opt/grub.img" "$4"
  printf '%s\n' "linux $3/vmlinuz-$version $arguments quiet" "initrd $3/initrd.img-$version" boot \
    >"$root/boot/grub/grub.cfg"
}

if [ "$boot" = bios-grub ]; then
  grub i386-pc hd0 /boot "$dir/grub.img" biosdisk
  exec mke2fs -q -t ext4 -L root -d "$root" "$disk" 4G
fi

mkdir -p "$esp/EFI/BOOT" "$root/boot/efi"
if [ "$boot" = uefi-grub ]; then
  grub x86_64-efi hd0,gpt2 '' "$esp/EFI/BOOT/BOOTX64.EFI" part_gpt
else
  id=$(cat "$root/etc/machine-id")
  mkdir -p "$esp/loader/entries" "$esp/$id/$version"
  cp "$root/usr/lib/systemd/boot/efi/systemd-bootx64.efi" "$esp/EFI/BOOT/BOOTX64.EFI"
  cp "$root/boot/vmlinuz-$version" "$esp/$id/$version/linux"
  cp "$root/boot/initrd.img-$version" "$esp/$id/$version/"
  echo "$arguments loglevel=6" >"$root/etc/kernel/cmdline"
  printf '%s\n' "linux /$id/$version/linux" "initrd /$id/$version/initrd.img-$version" \
    "options $arguments quiet" >"$esp/loader/entries/$id-$version.conf"
fi
cat >>"$root/etc/fstab" <<END
LABEL=boot /boot ext4 defaults 0 2
LABEL=ESP /boot/efi vfat umask=0077 0 0
LABEL=var /var ext4 nodev,nosuid,noexec 0 2
END

# Offsets and sizes are in MiB.
truncate --size=5634M "$disk"
sfdisk --quiet "$disk" <<END
label: gpt
1M,256M,uefi
257M,256M
513M,2048M
2561M,3072M
END
mkfs.vfat -F 32 -s 1 -n ESP --offset=2048 "$disk" $((256 * 1024)) >/dev/null 2>&1
mcopy -s -i "$disk@@1M" "$esp"/* ::
# ext4 LABEL DIRECTORY OFFSET SIZE
ext4() {
  mke2fs -q -F -t ext4 -L "$1" -d "$2" -E "nodiscard,offset=$(($3 * 1024 * 1024))" "$disk" "$4M"
}
ext4 boot "$root/boot" 257 256
ext4 var "$root/var" 513 2048
find "$root/boot" "$root/var" -mindepth 1 -delete
ext4 root "$root" 2561 3072
cp /usr/share/OVMF/OVMF_VARS_4M.fd "$dir/nvram.fd"
