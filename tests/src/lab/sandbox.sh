#!/bin/sh
# Holds a lab's namespaces open until standard input closes, which happens
# however the owning process ends, and then removes what is left.
#
# Usage: sandbox.sh DIRECTORY BRIDGE_ADDRESS SERVICE_ADDRESS
#
# Prints the first process's ID once it is ready.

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
  case $1 in *:*) echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad ;; esac
  ip link add br0 address 52:54:00:00:01:00 up type bridge
  # The gateway routes between the pods of different nodes.
  case $1 in
    *:*)
      ip address add "$1" dev br0 nodad
      echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
      ;;
    *)
      ip address add "$1" dev br0
      echo 1 >/proc/sys/net/ipv4/ip_forward
      echo 0 >/proc/sys/net/ipv4/conf/all/send_redirects
      echo 0 >/proc/sys/net/ipv4/conf/br0/send_redirects
      ;;
  esac
  ip address add "$2" dev lo
  echo "$pid"
  cat >/dev/null
' sandbox "$2" "$3"

for cgroup in /sys/fs/cgroup/"${dir##*/}"-* /sys/fs/cgroup/*/"${dir##*/}"-*; do
  if [ -d "$cgroup" ]; then find "$cgroup" -depth -type d -exec rmdir {} +; fi
done
rm -rf --one-file-system "$dir"
