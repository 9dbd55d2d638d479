#!/bin/sh
# Runs a node as a guest of bare QEMU, and starts it again until it powers off.
#
# Usage: qemu.sh NUMBER DIRECTORY PROCESSORS
set -eu

number=$1 dir=$2 processors=$3
name=node-$number

# /dev/kvm can exist with no hardware behind it.
if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
  set -- -accel kvm -cpu host
else
  # With a thread for each processor, a guest can crash as its kernel patches its own code.
  set -- -accel tcg,thread=single -cpu qemu64
fi
if [ -e "$dir/nvram.fd" ]; then
  set -- "$@" -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd \
    -drive "if=pflash,format=raw,file=$dir/nvram.fd"
else
  set -- "$@" -kernel "$dir/grub.img"
fi

ip tuntap add "$name" mode tap
ip link set "$name" master br0 up

# An emulated kubelet that gets less than half a core falls behind its own
# timers for good. A kernel shares out time by session, or else by niceness.
until setsid nice -n -10 qemu-system-x86_64 "$@" -smp "$processors" -m 1536 \
  -nodefaults -display none -serial stdio \
  -drive "file=$dir/disk.img,format=raw,if=virtio" -device virtio-rng-pci \
  -device i6300esb -action watchdog=reset \
  -netdev "tap,id=lan,ifname=$name,script=no,downscript=no" \
  -device "virtio-net-pci,netdev=lan,mac=52:54:00:00:00:0$number,romfile="; do
  sleep 1
done
