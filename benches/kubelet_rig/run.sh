#!/bin/bash
# Runs one of this folder's scripts, such as bench.py, inside fresh net, mount, pid, uts and ipc namespaces.
# Everything started in there ends when that script does.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

if [ "${1:-}" != --inside ]; then
    if [[ ! ${1:-} =~ ^[a-z_]+$ || ! -f $here/$1.py ]]; then
        echo "usage: K8S_BIN=dir $0 SCRIPT [--help], where SCRIPT is bench, shake or another of this folder" >&2
        exit 2
    fi
    : "${K8S_BIN:?set it to the folder holding etcd, kube-apiserver and kubelet}"
    mkdir -p "${OUT:=out}"
    exec env -i PATH="$PATH" K8S_BIN="$(realpath "$K8S_BIN")" OUT="$(realpath "$OUT")" \
        PYTHON="${PYTHON:-python3}" PYTHONDONTWRITEBYTECODE=1 \
        unshare --net --mount --pid --uts --ipc --propagation private --fork --kill-child --mount-proc \
        "$here/run.sh" --inside "$@"
fi
[ $$ = 1 ] || { echo "--inside is only for this script's own use" >&2; exit 2; }
script=$2
shift 2

hostname node-a
ip link set lo up
ip address add 192.0.2.10/32 dev lo # the kubelet refuses 127/8 as a node address

for dir in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$dir"; done
mkdir /run/rig
mount --bind "$OUT" "$OUT"
mount --bind /dev/null /dev/kmsg
mount --bind /proc/sys /proc/sys
# Plain files holding the values the kubelet insists on, so that it never tries to set one.
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run/rig)
    echo "${pair#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${pair%=*}"
done
# "bind" confines a remount to this namespace's view; without it the host's would change too.
for dir in /proc/sys $(findmnt -Rrno TARGET /sys) /; do
    mount -o remount,bind,ro "$dir"
    findmnt -no VFS-OPTIONS "$dir" | tail -1 | grep -q '^ro' || { echo "$dir is writable" >&2; exit 1; }
done

cd /run/rig
HOME=/run/rig TMPDIR=/run/rig exec "$PYTHON" "$here/$script.py" "$@"
