#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. The checkout may lie under /tmp, so the tests get another scratch folder.
busybox mkdir /proc && busybox mount -t proc proc /proc
busybox depmod
busybox modprobe -a virtio_pci 9pnet_virtio 9p veth tun crc32c_generic nf_tables
busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
busybox mount -t proc proc /host/proc
busybox mount -t sysfs sysfs /host/sys
busybox mount -t cgroup2 cgroup /host/sys/fs/cgroup
busybox mount -t devtmpfs dev /host/dev
busybox mount -t tmpfs run /host/run
busybox ln -s /proc/self/fd /host/dev/fd
echo "+cpu +memory +pids" >/host/sys/fs/cgroup/cgroup.subtree_control
busybox ip link set lo up
echo
busybox chroot /host /usr/bin/env -i PATH=/usr/bin:/usr/sbin TMPDIR=/run EMULATED=1 \
    prlimit --nofile=20000 bash -c "$(busybox cat /job)" && echo "the tests have passed"
busybox poweroff -f
