#!/bin/sh
# install-hosts.sh FOLDER: installs there the programs that the examples put kernels into, or are compared with.
set -eu
folder=$1
[ ! -x "$folder/bin/gguf-dump" ] || exit 0
if ! command -v micromamba >/dev/null; then
  echo "The tests with PyTorch and ggml will be skipped: install micromamba." >&2
  exit 0
fi
rm -rf "$folder"
micromamba create -q -y -p "$folder" -c conda-forge python=3.12 'pytorch-cpu>=2.4' 'transformers>=5' 'llama.cpp=*=cpu*' \
  numpy pip flit-core pytest
"$folder/bin/python" -m pip install -q --root-user-action=ignore gguf
