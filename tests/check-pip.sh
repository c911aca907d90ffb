#!/bin/sh
# check-pip.sh REPOSITORY FOLDER: builds the sdist and the wheel of a git repository. Then installs each, and the
# repository's URL, into a clean environment under FOLDER, and follows the README there.
set -eu
repository=$1
mkdir "$2" && cd "$2"
unset CKGEN_LIBRARY CKGEN_PLUGINS PYTHONPATH
export PATH=/usr/bin:/bin PIP_DISABLE_PIP_VERSION_CHECK=1 CKGEN_CACHE="$PWD/cache"

python3 -m venv tools && tools/bin/pip install -q build
git clone -q "$repository" sources && tools/bin/python -m build sources -o dist >build.log

# first_block LANGUAGE
first_block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`\$/q;/^\`\`\`/!p;}" sources/README.md; }

# try NAME WHAT
try() {
  python3 -m venv --without-pip "$1" && tools/bin/pip --python "$1/bin/python" install -q --no-cache-dir --no-compile "$2"
  mkdir "$1/job" && first_block ck >"$1/job/rmsnorm.ck" && first_block python >"$1/job/first.py"
  (
    cd "$1/job" && PATH=${PWD%/job}/bin:$PATH
    grep -q 'ckgen.load' first.py && python first.py
    ckgen specs/wkv7.ck -o out/ && test -s out/wkv7.c
    ckgen ../lib/python3*/site-packages/ckgen/specs/wkv7.ck -o out/ --verify
    echo "$1: installed and used"
  )
}

try wheel "$(echo dist/ckgen-*-cp310-abi3-*.whl)"
try sdist "$(echo dist/ckgen-*.tar.gz)"
try url "git+file://$repository"
