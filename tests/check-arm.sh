#!/bin/sh
# check-arm.sh CKGEN [--rehearse]: on an Arm machine, runs every shipped kernel against the interpreter, and then the
# races. A rehearsal is of this script, under QEMU, and takes only a few of each.
set -u
ckgen=$1 rehearse=${2-}
root=$(dirname "$0")/..
python=${PYTHON:-python3}
status=0

check() {
  echo "$*"
  "$ckgen" check "$@" -t neon,jit || status=1
}

for spec in "$root"/specs/*.ck; do
  case $rehearse:$spec in :* | *:*/ggml.ck) check "$spec" ;; esac
done
# What a CPU without the dot product would run.
check "$root/specs/linear.ck" --strategy every-cpu ${rehearse:+-k matvec_q8 N=21 NB=3}

"$python" -B "$root/bench" --ckgen "$ckgen" -s neon -s quantised ${rehearse:+'rmsnorm/*' 'softmax/*'} || status=1
[ $status = 0 ] || echo "Some kernels failed." >&2
exit $status
