#!/bin/sh
# Holds a lab's namespaces open until standard input closes, which happens
# however the owning process ends, and then removes what is left.
#
# Usage: sandbox.sh DIRECTORY. Prints the first process's ID once it is ready.

dir=$1
trap '' HUP INT TERM PIPE

# When the first process of a PID namespace exits, the kernel kills the others,
# and the mounts and network devices go with them. The private /run hides the
# machine's own systemd from everything in the lab.
# shellcheck disable=SC2016
unshare --net --mount --pid --fork sh -ec '
  read -r pid _ </proc/self/stat
  mount -t proc proc /proc
  mount -t tmpfs -o mode=755 lab /run
  ip link set lo up
  ip link add br0 address 52:54:00:00:01:00 up type bridge
  ip address add 192.0.2.1/24 dev br0
  ip address add 198.51.100.1/32 dev lo
  echo "$pid"
  cat >/dev/null
'

for cgroup in /sys/fs/cgroup/"${dir##*/}"-* /sys/fs/cgroup/*/"${dir##*/}"-*; do
  if [ -d "$cgroup" ]; then find "$cgroup" -depth -type d -exec rmdir {} +; fi
done
rm -rf --one-file-system "$dir"
