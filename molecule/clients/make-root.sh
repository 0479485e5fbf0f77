#!/bin/bash
# usage: make-root.sh ARCHIVE
# The larger stand-in for the sandbox image: Debian's clients, and the servers that they are tried against.
set -euo pipefail
archive=$1
. "$(dirname "$0")/../../roles/local_cluster/files/new-root.sh"
mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --include=sudo,curl,ca-certificates,git,python3-pip,python3-aiohttp,chromium-headless-shell,openssh-client \
    --include=openssh-server,nginx-light,fcgiwrap,postgresql,apt-utils \
    "$suite" "$root" "$mirror"
chroot "$root" useradd --uid 1000 --home-dir /tmp/gem --shell /bin/bash --password '*' gem
echo 'gem ALL=(ALL:ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/gem"
rm -rf "$root"/{dev/*,etc/{apt/apt.conf.d/*proxy*,apt/sources.list,hostname,resolv.conf}}
tar --create --directory "$root" --file "$archive.part" .
mv "$archive.part" "$archive"
