#!/bin/bash
# usage: make-root.sh ARCHITECTURE ARCHIVE
# Unpacks Python and a shell's usual tools from the host's Debian release. No package script runs,
# so no emulation is needed for the other architecture.
set -euo pipefail
architecture=$1 archive=$2
. "$(dirname "$0")/new-root.sh"
mmdebstrap --quiet --variant=extract --architectures="$architecture" \
    --include=python3,bash,dash,coreutils,findutils,grep,sed,tar,curl,libstdc++6,libc-bin,sudo,libpam-modules,tzdata \
    "$suite" "$root" "$mirror"
rm -rf "$root"/{dev/*,usr/share/{doc,info,locale,man},var/{cache,lib}/apt,etc/{apt,hostname,resolv.conf}}
printf 'root:x:0:0::/root:/bin/bash\ngem:x:1000:1000::/tmp:/bin/bash\n' >"$root/etc/passwd"
printf 'root:x:0:\ngem:x:1000:\n' >"$root/etc/group"
# As all-in-one-sandbox has it.
printf 'Defaults !fqdn\nroot,gem ALL=(ALL:ALL) NOPASSWD: ALL\n' >"$root/etc/sudoers"
printf '%s sufficient pam_permit.so\n' auth account session | tee "$root"/etc/pam.d/sudo{,-i} >/dev/null
install -d -m 1777 "$root/tmp"
install -d -m 700 "$root/root"
/usr/bin/python3 -m compileall -q --invalidation-mode unchecked-hash -s "$root" -p / "$root"/usr/lib/python3*
mkdir -p "$(dirname "$archive")"
tar --create --directory "$root" --file "$archive.part" .
mv "$archive.part" "$archive"
