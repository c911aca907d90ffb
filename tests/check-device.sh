#!/bin/sh
# check-device.sh CKGEN TARGET [--emulate]: runs every shipped kernel that the target holds against the interpreter, in
# its own strategy and in those for contractions, and prints its share of the bandwidth of a copy. An emulator has no
# times, so it prints how many blocks the call has instead.
set -u
ckgen=$1 target=$2 emulate=${3-}
tests=$(dirname "$0")
specs=$tests/../specs
status=0

field() { printf '%s\n' "$figures" | sed -n "s/.*\"$1\": \([^,}]*\).*/\1/p"; }

holds_some() { ! "$ckgen" explain "$@" -t "$target" --dump map 2>&1 | grep -q 'can hold no kernel'; }

# A fault ends a device's context, so each check has a process of its own. A kernel that hangs is stopped.
check() {
  spec=$specs/$1.ck
  shift
  echo "$(basename "$spec") $*"
  # shellcheck disable=SC2086
  "$ckgen" check "$spec" "$@" -t "$target" $emulate &
  checker=$!
  (for _ in $(seq 900); do kill -0 $checker && sleep 1 || exit; done && kill $checker) >/dev/null 2>&1 &
  wait $checker || status=1
}

for each in "$specs"/*.ck; do
  # A rehearsal is of this script. The tests emulate every kernel, on fewer calls than would take many minutes here.
  case $emulate:$each in :* | *:*/rmsnorm.ck | *:*/rwkv6.ck | *:*/spectral.ck) ;; *) continue ;; esac
  if holds_some "$each"; then check "$(basename "$each" .ck)"; fi
done
case $target in
cuda) for strategy in 1d kstep dmma dmma_tma; do check opgrad --strategy $strategy; done ;;
*) for strategy in 1d kstep simdgroup; do check opgrad --strategy $strategy; done ;;
esac

# The variants that `check` takes too little work to reach.
check transformer -k matmul M=1030 N=1028 K=33
for length in 9000 20000; do check rmsnorm N=2 D=$length; done

echo
while read -r spec kernel sizes; do
  case $spec in '#'* | '') continue ;; esac
  holds_some "$specs/$spec.ck" -k "$kernel" || continue
  # shellcheck disable=SC2086
  figures=$("$ckgen" bench "$specs/$spec.ck" -k "$kernel" $sizes -t "$target" --json $emulate) || status=1
  printf '%-26s %-32s ' "$kernel" "$sizes"
  if [ -n "$emulate" ]; then
    echo "$(field blocks) blocks (emulated)"
  else
    echo "$(field seconds) $(field gb_per_second) $(field copy_gb_per_second) $(field bound)" |
      awk 'NF == 4 { gsub(/"/, ""); printf "%9.1f us %7.0f GB/s %4.0f%% of a copy, bound by %s", 1e6 * $1, $2, 100 * $2 / $3, $4 }
           { print "" }'
  fi
done <"$tests/device_sizes.txt"
[ $status = 0 ] || echo "Some kernels failed." >&2
exit $status
