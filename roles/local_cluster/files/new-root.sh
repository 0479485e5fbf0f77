# Sourced to make a root file system: sets `suite` and `mirror` to the host's, and `root` to an empty folder.
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
[ -n "$(apt-get indextargets --format '$(REPO_URI)')" ] || apt-get update -qq
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Component: main' 'Origin: Debian' | sed -n 1p)
[ -n "$mirror" ] || { echo "Missing prerequisite: an apt source for Debian $suite" >&2; exit 1; }

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
