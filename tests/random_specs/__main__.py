"""Compares ckgen's targets with its interpreter on random specs. Kernel kN comes from seed N alone."""

import argparse
import math
import os
import random
import sys
import time
from pathlib import Path

from .trials import DEVICES, TARGETS, Trials


def parse_options():
    parser = argparse.ArgumentParser(prog="python3 -m random_specs", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(10**9), help="of the first kernel (default: random)")
    add("--count", type=int, help="kernels to try (default: 48, or no limit with --minutes)")
    add("--minutes", type=float, default=math.inf, help="start no batch after this long")
    add(
        "--targets",
        type=lambda text: text.split(","),
        default=list(TARGETS),
        help=f"{','.join(TARGETS)}; or of {','.join(DEVICES)}",
    )
    add("--cc", default=os.environ.get("CC", "cc"), help="the C compiler, with any flags")
    add("-O", dest="optimize", default="2", help="its optimization level (default: 2; 1 is quicker)")
    add("--gradients", action="store_true", help="make every kernel a gradient, and not only every fourth")
    add(
        "--products",
        action="store_true",
        help="give every kernel several products and sizes of 1, and not only every fifth",
    )
    add("--patterns", action="store_true", help="give every kernel a long axis and a pattern, such as a stencil")
    add("--keep-going", action="store_true", help="go on after a failure")
    add("--batch", type=int, default=12, help="kernels in a file (default: 12)")
    add("--cases", type=int, default=6, help="sets of sizes for a kernel (default: 6)")
    add("--strategies", type=int, default=2, help="forced for each batch and target (default: 2)")
    add("--shrink-seconds", type=float, default=60, help="for each failure (default: 60)")
    add("--output", type=Path, help="where each failure gets a folder (default: the temporary folder)")
    add("--ckgen", default=os.environ.get("CKGEN") or Path(__file__).resolve().parents[2] / "ckgen")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS | DEVICES):
        parser.error(f"unknown target {min(unknown)}")
    if len({target in DEVICES for target in options.targets}) > 1:
        parser.error("devices get other kernels than CPUs, so they need a run of their own")
    if options.count is None:
        options.count = 48 if options.minutes == math.inf else sys.maxsize
    return options


def main():
    options = parse_options()
    print(f"seed {options.seed}", flush=True)
    deadline, end = time.monotonic() + 60 * options.minutes, options.seed + options.count
    trials = Trials(options)
    for first in range(options.seed, end, options.batch):
        trials.run_batch(range(first, min(first + options.batch, end)))
        print(", ".join(f"{count} {name}" for name, count in trials.totals.items()), flush=True)
        if trials.stopped or time.monotonic() > deadline:
            break
    return 1 if trials.totals["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
