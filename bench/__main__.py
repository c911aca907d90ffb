"""Times ckgen's kernels against hand-tuned code, plain C and PyTorch on one core, after checking every result.

Needs NumPy and a C compiler ($CC). PyTorch joins the race if this Python has it.
Example: python3 bench --section race --section avx2 'wkv7/*'
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

# Before NumPy loads: its BLAS threads would spin on after a reference, beside the kernels being timed.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

from calls import calls
from chooser import chooser
from cliffs import cliffs
from compiling import compiling
from decoder import decoder
from gradients import gradients
from jit import runtime
from llm import llm
from more import more
from neon import neon
from poisson import poisson
from quantised import quantised
from race import avx2, race
from runner import Runner
from toolchain import CC, COUNTER, CPU_INFO, Failure, Toolchain, run
from training import training
from workload import BENCH

SECTIONS = {
    "race": race,
    "avx2": avx2,
    "neon": neon,
    "more": more,
    "poisson": poisson,
    "quantised": quantised,
    "decoder": decoder,
    "llm": llm,
    "cliffs": cliffs,
    "chooser": chooser,
    "compile": compiling,
    "runtime": runtime,
    "gradients": gradients,
    "training": training,
    "calls": calls,
}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="the rows to run, as globs")
    parser.add_argument("-s", "--section", action="append", choices=SECTIONS, help="only this section; may be repeated")
    parser.add_argument("--ckgen", default=BENCH.parent / "ckgen", help="the compiler, by default the source tree's")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results, for publish.py")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each contender, by default 15")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    options = parser.parse_intermixed_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    return options


def describe_machine(ckgen: str) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", CPU_INFO)
    family = re.search(r"cpu family\s*: (\d+)\s+model\s*: (\d+)", CPU_INFO)
    # A virtual machine may hide the exact name, but not the numbers.
    numbers = f" (family {family[1]}, model {family[2]})" if family else ""
    return {
        "CPU": (model[1] if model else platform.machine()) + numbers,
        "C compiler": run(*CC, "--version").splitlines()[0],
        "ckgen": run(ckgen, "--version").strip(),
    }


def main() -> int:
    options = read_options()
    try:
        machine = describe_machine(options.ckgen)
    except Failure as failure:
        sys.exit(f"bench: {failure}")
    print("; ".join(machine.values()))
    if COUNTER:
        print("These are counts of instructions in an emulator, and not times. A speed is the inverse of a count.")
        options.rounds = 1
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Toolchain(options.ckgen, Path(folder)), options.patterns, options.rounds, not options.no_torch)
        for name in dict.fromkeys(options.section or SECTIONS):
            SECTIONS[name](runner)
    if not runner.tables:
        sys.exit("bench: no row matches; rows have names like wkv7/decode")
    if "torch" in sys.modules:
        machine["PyTorch"] = sys.modules["torch"].__version__
    if options.json:
        results = {"machine": machine, "tables": list(map(asdict, runner.tables)), "failures": runner.failures}
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if runner.failures:
        print(f"\nRows that failed: {len(runner.failures)}", file=sys.stderr)
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
