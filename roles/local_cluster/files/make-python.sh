#!/bin/bash
# usage: make-python.sh ARCHITECTURE VERSION ARCHIVE
# Packs conda-forge's Python, less what no service needs. It finds its files from wherever it is put.
set -euo pipefail
architecture=$1 version=$2 archive=$3
conda=$(command -v micromamba || command -v conda) || { echo "Missing prerequisite: micromamba or conda" >&2; exit 1; }
declare -A platforms=([amd64]=linux-64 [arm64]=linux-aarch64)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
CONDA_SUBDIR=${platforms[$architecture]} CONDA_OVERRIDE_GLIBC=2.28 "$conda" create --yes --quiet --prefix "$scratch/python" \
    --override-channels --channel conda-forge "python=$version" python-gil >/dev/null
mkdir -p "$(dirname "$archive")"
tar --create --directory "$scratch/python" --file "$archive.part" \
    --exclude={__pycache__,'*.a','config-3*',site-packages,test,idlelib,tkinter,ensurepip} \
    --exclude=lib/{'*tcl*','*tk*','libpython*','libncurses*',terminfo,pkgconfig,cmake} \
    bin/{python3,"python$version"} lib ssl/cacert.pem
mv "$archive.part" "$archive"
