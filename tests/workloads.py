"""The kernels that the tests of the C interface call, and their sizes."""

import re

from conftest import ROOT
from generated import SHIPPED

# name: (sizes, the sizes that take every tail length in turn)
WORKLOADS = {
    "silu": ({"N": 3, "D": 37}, "D"),
    "silu_bf16": ({"N": 3, "D": 37}, "D"),
    "swiglu": ({"N": 3, "D": 37}, "D"),
    "dt_gate": ({"N": 7, "D": 37}, "N D"),
    "dt_gate_backward": ({"N": 7, "D": 37}, "N D"),
    "rmsnorm": ({"N": 7, "D": 37}, "N D"),
    "rmsnorm_f16": ({"N": 7, "D": 37}, "D"),
    "softmax": ({"N": 7, "D": 37}, "N D"),
    "matmul": ({"M": 13, "N": 37, "K": 5}, "M N K"),
    "greedy": ({"N": 3, "V": 37}, "N V"),
    "embed": ({"N": 7, "V": 5, "D": 37}, "N D"),
    "wkv7": ({"B": 2, "T": 3, "H": 2, "S": 19}, "S"),
    "wkv7 long": ({"B": 1, "T": 130, "H": 2, "S": 19}, "S"),
    "wkv7 tuned": ({"B": 2, "T": 1, "H": 3, "S": 64}, "H"),
    "wkv7 tuned long": ({"B": 1, "T": 130, "H": 2, "S": 64}, "T"),
    "causal_conv": ({"T": 7, "C": 37, "K": 4}, "C K"),
    "selective_scan": ({"B": 2, "T": 5, "C": 19, "S": 7}, "C S"),
    "selective_scan tuned": ({"B": 2, "T": 5, "C": 19, "S": 16}, "C"),
    "opgrad": ({"E": 2, "LX": 5}, "LX"),
    "opgrad tuned": ({"E": 5, "LX": 6}, "E"),
    "rows": ({"N": 7, "D": 37}, "N D"),
    "planes": ({"B": 2, "N": 7, "D": 37}, "N D"),
    "quantize": ({"D": 137}, "D"),
    "widen": ({"D": 137}, "D"),
    "gather": ({"N": 5, "D": 137}, "N D"),
    "neighbours": ({"D": 137}, "D"),
    "transpose": ({"N": 19, "D": 37}, "N D"),
    "scatter": ({"N": 19, "V": 5, "D": 37}, "N D"),
    "slide": ({"D": 137}, "D"),
    "centre": ({"N": 19, "D": 37}, "N D"),
    "evens": ({"N": 273, "D": 137}, "D"),
    "last_bytes": ({"N": 3, "D": 40}, "N"),
    "cancelled": ({"N": 19}, "N"),
    "cancelled_store": ({"N": 19}, "N"),
}
OWN_SPEC = ROOT / "tests/kernels/calls.ck"


def kernel_of(workload):
    return workload.split()[0]


def spec_of(name):
    """The spec that holds a kernel."""
    return next(spec for spec in [OWN_SPEC, *SHIPPED] if re.search(rf"^kernel {name}\b", spec.read_text(), re.M))


def called_text(spec):
    """A spec without the kernels that no workload calls, which would only take time to compile."""
    called = {kernel_of(workload) for workload in WORKLOADS}
    head, *kernels = re.split(r"^(?=kernel |fn |type )", spec.read_text(), flags=re.M)
    kept = [text for text in kernels if not text.startswith("kernel") or re.findall(r"\w+", text)[1] in called]
    return head + "".join(kept)


def library_of(build, name, target):
    return build.library(called_text(spec_of(name)), "-t", target)


def prepare(build, workload, target):
    name = kernel_of(workload)
    return library_of(build, name, target), name, WORKLOADS[workload][0]
