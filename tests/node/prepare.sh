#!/bin/sh
# Makes a node's root file system, in the lab's memory.
#
# Usage: prepare.sh LAYER:LAYER... DIRECTORY TREE...
set -eu

layers=$1 dir=$2
root=$dir/root
shift 2
umask 022

mkdir -p "$dir/upper" "$dir/work" "$dir/containerd" "$root"
mount -t overlay overlay -o "lowerdir=$layers,upperdir=$dir/upper,workdir=$dir/work" "$root"
for tree; do cp -R "$tree/." "$root/"; done
mkdir -p "$root/etc/kubernetes/manifests"
# As with its package, kubeadm's kubelet has no config until the node joins.
[ ! -e "$root/usr/bin/kubeadm" ] || rm "$root/var/lib/kubelet/config.yaml"

systemctl --quiet --root "$root" enable kubelet.service containerd.service
systemctl --quiet --root "$root" disable ssh.service
# A getty would hang up the console, which is the node's log.
systemctl --quiet --root "$root" mask getty.target apt-daily.timer apt-daily-upgrade.timer \
  dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
for program in refitd kube-proxy; do
  if [ -e "$root/usr/bin/$program" ]; then
    systemctl --quiet --root "$root" enable "$program.service"
  fi
done
