"""On both devices, a call with few results still has many blocks, and gives the same bits however those are run."""

import json

import pytest
from conftest import ROOT, load_emulator
from generated import DeviceLibrary

SPEC = ROOT / "tests/few_rows.ck"
# By kernel: sizes just past its variant's test, which leave a ragged block, and those of a real call.
CALLS = {
    "softmax": ("N=2 D=66001", "N=1 D=151936"),
    "greedy": ("N=3 V=70001", "N=1 V=151936"),
    "weight_slopes": ("M=5 N=9 K=4100", "M=64 N=64 K=65536"),
    "histogram": ("N=5000", "N=262144"),
    "attend": ("H=2 L=700 D=20", "H=8 L=4096 D=128"),
    "binned": ("N=3000 B=7", "N=262144 B=100"),
    "running": ("N=2 T=3001", "N=1 T=32768"),
    "smooth": ("C=3 T=2001", "C=4 T=32768"),
}
NEED_F64 = ["binned", "running", "smooth"]
CASES = [(name, device) for name in CALLS for device in ["cuda", "metal"] if device == "cuda" or name not in NEED_F64]


@pytest.mark.parametrize(("name", "device"), CASES)
def test_few_rows(build, ckgen, name, device):
    runtime, (small, real) = load_emulator(device), (each.split() for each in CALLS[name])
    options = (SPEC, "-k", name, "-t", device, "--emulate")
    assert json.loads(ckgen("bench", *options, "--json", *real).stdout)["blocks"] >= 128
    assert json.loads(ckgen("bench", *options, "--json", *small).stdout)["launches"] > 1
    ckgen("check", *options, *small)

    library = DeviceLibrary(runtime, build.source(SPEC.read_text(), "-t", "c"), device)
    kernel, sizes = library.kernels[name], {size: int(value) for size, value in (each.split("=") for each in small)}
    assert library.bits(name, sizes, kernel.sample(sizes)) == library.bits(name, sizes, kernel.sample(sizes), True)


def test_a_loss_over_many_rows_keeps_their_variants(build):
    text = "kernel f[N, V](in x: f32[N, V], out y: f32) { y = sum(n: log(sum(v: exp(x[n, v])))) }"
    assert "_spread" not in (build.source(text, "-t", "cuda") / "kernels_cuda.cu").read_text()


def test_no_launch_ends_within_a_scan(ckgen):
    text = """kernel f[N, T](in x: f32[N], in z: f32[T], out y: f32[8], out total: f32) {
      carry s[i < 8] = z[i] ?? 0
      scan t < T { s[i] = tanh(s[i + 2] ?? 1.0) }
      y[i] = s[i]
      total = sum(n: x[n])
    }"""
    load_emulator("cuda")
    ckgen("check", ckgen.write("f.ck", text), "-t", "cuda", "--emulate", "N=70000", "T=9")
