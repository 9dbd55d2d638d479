#!/bin/sh
# Runs a node as a guest of libvirt, and starts it again until it powers off.
#
# Usage: libvirt.sh NUMBER DIRECTORY PROCESSORS
set -eu

number=$1 dir=$2 processors=$3
name=node-$number
export LIBVIRT_DEFAULT_URI=qemu:///system

# The lab's own libvirtd sees none of this machine's guests, networks or
# settings, and leaves its cgroups alone. qemu.sh says why it is not nice.
if mkdir /run/libvirt 2>/dev/null; then
  for private in /etc/libvirt /var/lib/libvirt /var/log/libvirt /var/cache/libvirt; do
    mount -t tmpfs lab "$private"
  done
  cat >/etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
security_driver = "none"
remember_owner = 0
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
END
  echo 'auth_unix_rw = "none"' >/etc/libvirt/libvirtd.conf
  setsid nice -n -10 libvirtd &
fi
until virsh --quiet uri >/dev/null 2>&1; do sleep 0.2; done

type=qemu unused='/<loader /d; /<nvram>@/d'
if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then type=kvm; fi
if [ -e "$dir/nvram.fd" ]; then unused='/<kernel>@/d'; fi
sed -e "$unused" -e "s|@TYPE@|$type|; s|@NAME@|$name|; s|@PROCESSORS@|$processors|" \
  -e "s|@DIRECTORY@|$dir|; s|@MAC@|52:54:00:00:00:0$number|" \
  -e "s|@LOG@|$(readlink "/proc/$$/fd/1")|" \
  "$(dirname "$0")/../../vm-tests/domain.xml" >"$dir/domain.xml"
virsh --quiet define "$dir/domain.xml"

until [ "$(virsh --quiet domstate --reason "$name")" = 'shut off (shutdown)' ]; do
  virsh --quiet start "$name"
  while [ -e "/run/libvirt/qemu/$name.pid" ]; do sleep 1; done
done
