#!/bin/sh
# fuzz.sh spec|npy MINUTES [LIBFUZZER OPTION]...: builds that target with Clang's sanitizers in build/fuzz, and runs it.
# The corpus stays there for the next run, and so does each finding.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
target=$1 seconds=$(($2 * 60))
shift 2
mkdir -p "$root/build/fuzz/$target"
cd "$root/build/fuzz"
[ -f Makefile ] || ../../configure -q --without-llvm CC=clang CPPFLAGS=-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION \
  CFLAGS='-O1 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'
make -s -j "$(getconf _NPROCESSORS_ONLN)" "obj/fuzz-$target"
"${PYTHON:-/usr/bin/python3}" -B "$root/tests/fuzz/seeds.py" "$target" "$target"
[ "$target" != spec ] || set -- -dict="$root/tests/fuzz/spec.dict" "$@"
exec "obj/fuzz-$target" -max_total_time="$seconds" -max_len=4096 -timeout=20 -close_fd_mask=2 "$@" "$target"
