"""The section `chooser`: how far the schedule that a call gets is from the best that a user could ask for."""

import json
import re
from functools import partial
from pathlib import Path

from runner import Job, Runner
from table import Figures, Table
from toolchain import HAS_AVX2, HAS_AVX512, run
from workload import BENCH, SPECS

PLAIN = BENCH / "plain_specs.ck"
CALLS = {
    (PLAIN, "covariance"): ["N=20000 D=12", "N=500 D=200", "N=64 D=1500"],
    (PLAIN, "batched"): [
        "B=2000 M=5 N=5 K=5",
        "B=32 M=100 N=64 K=100",
        "B=4 M=1 N=900 K=900",
        "B=1 M=700 N=700 K=700",
    ],
    (PLAIN, "swiglu_layer"): ["M=1 H=3000 K=1024", "M=5 H=3000 K=1024", "M=200 H=1500 K=500"],
    (PLAIN, "scaled_i8"): ["M=1 N=4000 G=32", "M=6 N=1000 G=16", "M=150 N=800 G=20"],
    (PLAIN, "nearest"): ["N=20000 C=10 D=2", "N=3000 C=100 D=40", "N=3 C=5000 D=300"],
    (PLAIN, "standardise"): ["N=100000 D=5", "N=300 D=200", "N=4000 D=1000"],
    (PLAIN, "to_planes"): ["B=4 P=50000 C=3", "B=8 P=200 C=100", "B=2 P=3000 C=700"],
    (PLAIN, "moving_average"): ["N=1 T=50000", "N=5 T=3000", "N=500 T=700"],
    (PLAIN, "wave"): ["H=90 W=130", "H=2000 W=3000", "H=20000 W=10"],
    (PLAIN, "convolve"): ["C=3 F=32 T=5000", "C=200 F=200 T=100", "C=64 F=1 T=20000"],
    (SPECS / "linear.ck", "linear"): [
        "M=1 N=3000 K=1000",
        "M=3 N=3000 K=1000",
        "M=300 N=48 K=1000",
        "M=5000 N=3 K=300",
    ],
    (SPECS / "transformer.ck", "matmul"): ["M=32 N=2048 K=2048", "M=200 N=10 K=200", "M=30 N=30 K=30"],
    (SPECS / "transformer.ck", "softmax"): ["N=5000 D=10", "N=500 D=50", "N=3 D=50000"],
    (SPECS / "transformer.ck", "layernorm"): ["N=3000 D=24", "N=200 D=768"],
    (SPECS / "training.ck", "rmsnorm_backward"): ["N=2000 D=96", "N=512 D=4096"],
    (SPECS / "attention.ck", "causal_attention"): ["H=4 T=300 D=80"],
    (SPECS / "ssm.ck", "selective_scan"): ["B=1 T=128 C=500 S=8"],
    (SPECS / "wkv7.ck", "wkv7"): ["B=1 T=1 H=8 S=128", "B=1 T=256 H=32 S=60"],
    (SPECS / "spectral.ck", "helmholtz"): ["E=50 LX=6"],
}


def tune(ckgen: str | Path, spec: Path, kernel: str, sizes: str, target: str) -> Figures:
    times = json.loads(run(ckgen, "bench", spec, "-k", kernel, "-t", target, "--tune", "--json", *sizes.split()))
    chosen = times["chosen_seconds"]
    return {"strategy": chosen / min(times["strategies"].values()), "fixed": chosen / times["fixed_seconds"]}


def chooser(runner: Runner) -> None:
    titles = {"jit-avx512": "AVX-512"} if HAS_AVX512 else {}
    titles |= {"jit-avx2": "AVX2"} if HAS_AVX2 else {"jit-c": "C"}

    def measure(spec: Path, kernel: str, sizes: str) -> Figures:
        return {
            f"{title} / {rival}": ratio
            for target, title in titles.items()
            for rival, ratio in tune(runner.toolchain.ckgen, spec, kernel, sizes, target).items()
        }

    jobs: list[Job] = [
        (f"{kernel}/{'x'.join(re.findall(r'[0-9]+', sizes))}", sizes, partial(measure, spec, kernel, sizes))
        for (spec, kernel), calls in CALLS.items()
        for sizes in calls
    ]
    columns = [f"{title} / {rival}" for title in titles.values() for rival in ("strategy", "fixed")]
    caption = (
        "A call's time, with that of its fastest strategy as 1, and with that of the same call with fixed sizes as 1."
    )
    runner.fill(Table("chooser", caption, columns, columns, lower_is_better=True), jobs)
