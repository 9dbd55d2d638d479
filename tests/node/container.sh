#!/bin/sh
# Runs a node as a systemd container, and boots it again until it powers off.
#
# Usage: container.sh NUMBER DIRECTORY CGROUP POD_LOGS ADDRESS/PREFIX GATEWAY
set -eu

number=$1 dir=$2 cgroup=$3 pod_logs=$4 address=$5 gateway=$6
name=node-$number
mkdir -p "$pod_logs"

# Two systemds in one cgroup would stop each other's services.
for hierarchy in /sys/fs/cgroup /sys/fs/cgroup/unified /sys/fs/cgroup/systemd; do
  if [ -e "$hierarchy/cgroup.procs" ]; then
    mkdir -p "$hierarchy/$cgroup"
    echo 0 >"$hierarchy/$cgroup/cgroup.procs"
  fi
done

case $address in
  *:*) forwarding=ipv6/conf/all/forwarding at_once=nodad ;;
  *) forwarding=ipv4/ip_forward at_once= ;;
esac

# Each boot has a new network stack, or routes and firewall rules would outlive it.
plug_in() {
  if [ -e "/run/netns/$name" ]; then
    ip link delete "$name" || true
    ip netns delete "$name"
  fi
  ip netns add "$name"
  ip link add "$name" up type veth peer name eth0 address "52:54:00:00:00:0$number" netns "$name"
  [ -e "$dir/unplugged" ] || ip link set "$name" master br0
  nsenter --net="/run/netns/$name" sh -ec "
    ip link set lo up
    ip link set eth0 up
    ip address add $address dev eth0 $at_once
    ip route add default via $gateway
    echo 1 >/proc/sys/net/$forwarding"
}

# The node shares the machine's kernel, so it may not load modules, set the
# clock or write to the kernel's log. It sees /proc/sys and /sys read-only, and
# its reboot ends only its own PID namespace.
boot() {
  systemd-nspawn --quiet --boot --directory "$dir/root" --machine "$name" \
    --register=no --keep-unit --resolv-conf=off --timezone=off --link-journal=no \
    --console=read-only --network-namespace-path "/run/netns/$name" \
    --capability=all --drop-capability=CAP_SYS_MODULE,CAP_SYS_TIME,CAP_SYS_RAWIO,CAP_SYSLOG \
    --system-call-filter='@keyring bpf' --bind-ro /dev/null:/dev/kmsg \
    --bind "$dir/containerd:/var/lib/containerd" --bind "$pod_logs:/var/log/pods" \
    systemd.show_status=no
}

while plug_in; do
  if boot; then exit; fi
  sleep 0.2
done
