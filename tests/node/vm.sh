#!/bin/sh
# Runs a node as a QEMU guest, and starts it again until it powers off.
#
# Usage: vm.sh NUMBER DIRECTORY
set -eu

number=$1 dir=$2
name=node-$number

# /dev/kvm can exist with no hardware behind it.
if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
  accelerator=kvm processor=host
else
  accelerator=tcg processor=qemu64
fi

ip tuntap add "$name" mode tap
ip link set "$name" master br0 up

# An emulated kubelet that gets less than half a core falls behind its own
# timers for good. A kernel shares out time by session, or else by niceness.
until setsid nice -n -10 qemu-system-x86_64 -accel "$accelerator" -cpu "$processor" -m 1536 \
  -nodefaults -display none -serial stdio -kernel "$dir/root/opt/grub.img" \
  -drive "file=$dir/disk.img,format=raw,if=virtio" -device virtio-rng-pci \
  -netdev "tap,id=lan,ifname=$name,script=no,downscript=no" \
  -device "virtio-net-pci,netdev=lan,mac=52:54:00:00:00:0$number,romfile="; do
  sleep 1
done
