#!/bin/sh
# Makes a node's root file system, in the lab's memory.
#
# Usage: prepare.sh IMAGE container|vm DIRECTORY FILES
set -eu

image=$1 kind=$2 dir=$3 files=$4 here=$(dirname "$0")
root=$dir/root
umask 022

mkdir -p "$dir/upper" "$dir/work" "$dir/containerd" "$root"
mount -t overlay overlay -o "lowerdir=$image,upperdir=$dir/upper,workdir=$dir/work" "$root"
cp -R "$here/common/." "$here/$kind/." "$files/." "$root/"
mkdir -p "$root/etc/kubernetes/manifests"

systemctl --quiet --root "$root" enable kubelet.service containerd.service
systemctl --quiet --root "$root" disable ssh.service
# A getty would hang up the console, which is the node's log.
systemctl --quiet --root "$root" mask getty.target apt-daily.timer apt-daily-upgrade.timer \
  dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
if [ -e "$root/usr/bin/refitd" ]; then
  systemctl --quiet --root "$root" enable refitd.service
fi

if [ "$kind" = vm ]; then
  systemctl --quiet --root "$root" enable systemd-networkd.service lab-grub.service lab-shell.socket
  systemctl --quiet --root "$root" disable systemd-networkd-wait-online.service
  # These do nothing here, and take seconds under emulation.
  systemctl --quiet --root "$root" mask modprobe@.service kmod-static-nodes.service \
    sys-kernel-debug.mount sys-kernel-tracing.mount dev-mqueue.mount
  [ ! -e "$root/usr/bin/refitd" ] || strip "$root/usr/bin/refitd"
  cp -R "$root/usr/lib/grub/i386-pc" "$root/boot/grub/"
  chroot "$root" grub-mkimage -O i386-pc -p '(hd0)/boot/grub' -o /opt/grub.img \
    biosdisk ext2 normal linux
  mke2fs -q -t ext4 -L root -d "$root" "$dir/disk.img" 4G
fi
