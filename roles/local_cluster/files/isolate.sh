# Sourced by boot.sh in the node's new namespaces: gives the node its own files, cgroups and network.
hostname sandgate-local
hierarchies=$(grep -v '^0:' /proc/self/cgroup | cut -d: -f2 || true)
mount -t sysfs sysfs /sys
if [ -n "$hierarchies" ]; then
    mount -t tmpfs cgroups /sys/fs/cgroup
    for hierarchy in $hierarchies; do
        folder=/sys/fs/cgroup/${hierarchy#name=}
        mkdir "$folder"
        mount -t cgroup -o "${hierarchy/#name=/none,name=}" cgroup "$folder"
    done
else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Under cgroup v2 only a group with no processes of its own can hand controllers down.
    mkdir /sys/fs/cgroup/node
    for pid in 1 $$; do echo $pid >/sys/fs/cgroup/node/cgroup.procs; done
    sed -E 's/(^| )/\1+/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

mount -t tmpfs run /run
mount -t tmpfs state /var/lib
mkdir /var/lib/kubelet /run/sysctl /run/pids
mount --bind kubelet /var/lib/kubelet
mount --bind log /var/log

# The kubelet insists on these machine-wide settings. It finds them in files, and the host keeps its own.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=/run/sysctl/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

# The default route leads into a cable whose other end is in the node too: no packet can leave.
ip link set lo up
ip link add node0 type veth peer name node0-end
ip address add "$NODE_ADDRESS/24" dev node0
ip link set node0 up
ip link set node0-end up
ip route add default dev node0
echo 1 >/proc/sys/net/ipv4/ip_forward
