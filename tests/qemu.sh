#!/bin/sh
# qemu.sh [--count] COMMAND...: runs the command with a `ckgen`, a `python3` and a `cc` for AArch64 first on the PATH, after
# installing and building what they need in build/arm. The compilers run natively, and so does ckgen when it only
# generates or interprets. $ARM_CC names the compiler, and $QEMU_CPU the model: `max` has every extension, `cortex-a76` only the dot
# product, and `cortex-a72` none. With --count, the benchmarks count instructions in place of time.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$root/build/arm
system=$folder/system

# Debian's packages for Arm are only unpacked, so that this machine's own stay as they are.
unpack_system() {
  apt=$folder/apt
  mkdir -p "$apt/lists/partial" "$apt/archives/partial" && touch "$apt/status"
  set -- apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State="$apt" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt"
  "$@" update
  "$@" install --download-only --no-install-recommends libllvm19 libsleef-dev libpython3-dev python3-numpy \
    python3-pytest python3-pytest-xdist
  (cd "$apt" && "$@" download llvm-19-dev)
  for package in "$apt"/archives/*.deb; do dpkg-deb -x "$package" "$apt/unpacked"; done
  dpkg-deb --fsys-tarfile "$apt"/llvm-19-dev*.deb | tar -x -C "$apt/unpacked" ./usr/include
  (cd "$apt/unpacked/usr/lib/aarch64-linux-gnu" && ln -s blas/*.so.3 lapack/*.so.3 .)
  mv "$apt/unpacked" "$system" && rm -rf "$apt"
}

libraries=$system/usr/lib/aarch64-linux-gnu
build() {
  mkdir -p "$folder/bin" "$folder/sleef" && cd "$folder"
  [ -n "$(find counter.so -newer "$root/bench/counter.c" 2>/dev/null)" ] ||
    gcc -O2 -shared -fPIC "$root/bench/counter.c" -o counter.so
  [ -e sleef/libsleef.so ] || ln -s "$libraries"/libsleef.so* sleef
  [ -f Makefile ] || "$root/configure" -q --host=aarch64-linux-gnu --without-llvm CFLAGS='-O1 -Werror'
  make -s -j "$(getconf _NPROCESSORS_ONLN)" \
    LLVM_CFLAGS="-isystem $system/usr/include/llvm-19 -isystem $system/usr/include/llvm-c-19" \
    LLVM_LIBS="$libraries/libLLVM-19.so" \
    PYTHON_CFLAGS="-isystem $(echo "$system"/usr/include/python3.*) -idirafter $system/usr/include"
}

# wrap NAME: makes a script of the standard input, in one step since another run may be using the old one.
wrap() { { echo '#!/bin/sh' && cat; } >"$folder/$$" && chmod +x "$folder/$$" && mv "$folder/$$" "$folder/bin/$1"; }

if [ "${1-}" = --count ]; then
  shift
  CKGEN_COUNTER=$(mktemp) && export CKGEN_COUNTER
  trap 'rm -f "$CKGEN_COUNTER"' EXIT
fi
"$root/tests/install-packages.sh" gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user >&2
unset CC
mkdir -p "$folder"
(
  flock 9
  [ -d "$system" ] || unpack_system
  build
) >&2 9>"$folder/lock"
wrap cc <<'END'
exec ${ARM_CC:-aarch64-linux-gnu-gcc} "$@" -Wno-unused-command-line-argument -L "${0%/*}/../sleef"
END
wrap python3 <<'END'
exec qemu-aarch64 ${CKGEN_COUNTER:+-plugin "${0%/*}/../counter.so"} -0 "$0" "$QEMU_LD_PREFIX/usr/bin/python3" "$@"
END
wrap ckgen <<'END'
case " $* " in *' -t ref '*) ;; ' run '* | ' check '* | ' bench '*) exec qemu-aarch64 "${0%/*}/../ckgen" "$@" ;; esac
exec "${0%/*}/../../../ckgen" "$@"
END
export QEMU_LD_PREFIX="$system" QEMU_CPU="${QEMU_CPU:-max}" PATH="$folder/bin:$PATH" CKGEN="$folder/bin/ckgen" CKRT_FOLDER="$folder"
export CKGEN_LIBRARY="$folder/libckrt.so" PYTHONPATH="$root/python${PYTHONPATH:+:$PYTHONPATH}"
"$@"
