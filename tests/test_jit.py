"""The JIT's code gives the bits of the generated C, and the runtime refuses the same calls as that does."""

import ctypes.util
import random

import numpy as np
import pytest
from ckrt import Refusal
from generated import LANES, TARGETS, JitLibrary, isolated
from test_calls import fenced, placed
from workloads import WORKLOADS, prepare

every_target = pytest.mark.parametrize("target", TARGETS)
TWICE = "kernel twice[N](in x: f32[N], out y: f32[N]) { y[i] = 2 * x[i] }\n"


@every_target
@pytest.mark.parametrize("workload", WORKLOADS)
def test_bits_at_every_tail_length_and_address(build, jit, workload, target):
    library, name, usual = prepare(build, workload, target)
    compiled = JitLibrary(jit, library.spec.parent, target)
    lengths = [1, 2, 7, 8, 9, 15, 16, 17] + ([] if name == "opgrad" or workload == "wkv7 tuned" else [31, 64, 65, 129])
    moves = [
        lambda value: fenced(value, False),
        lambda value: fenced(value, True),
        lambda value: placed(value, np.empty(value.nbytes + 1, np.uint8), 1),
    ]

    def sweep():
        for sizes in (usual | {size: length} for size in WORKLOADS[workload][1].split() for length in lengths):
            expected, values = library.bits(name, sizes), library.kernels[name].sample(sizes)
            for shares, move in zip([[0], [1, 0], [3, 0, 4, 2, 1]], moves):
                moved = {key: move(value) for key, value in values.items()}
                assert compiled.bits(name, sizes, moved, shares) == expected, sizes

    isolated(sweep)


@every_target
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("silu", {"N": 600, "D": 4099}),
        ("opgrad", {"E": 2100, "LX": 8}),
        ("matmul", {"M": 70, "N": 300, "K": 600}),
    ],
)
def test_bits_of_streamed_and_packed_calls(build, jit, target, name, sizes):
    library = prepare(build, name, target)[0]
    values = library.kernels[name].sample(sizes)
    assert JitLibrary(jit, library.spec.parent, target).bits(name, sizes, values, [1, 0]) == library.bits(name, sizes)


@pytest.mark.parametrize("name", ["rows", "planes", "silu", "transpose"])
def test_random_layouts_are_refused_alike(build, jit, name):
    library = prepare(build, name, "c")[0]
    compiled, kernel, choices = JitLibrary(jit, library.spec.parent, "c"), library.kernels[name], random.Random(1)
    memory, refused = np.zeros(1 << 16, np.uint8), 0
    for _ in range(4000):
        sizes = {size: choices.choice([0, 1, 2, 2, 3, 3]) for size in kernel.sizes}
        starts = [0, 0, 4, 8, 12, 16, 24, 48, 100, 1000, 2000]
        addresses = {each.name: memory.ctypes.data + choices.choice(starts) for each in kernel.parameters}
        if choices.random() < 0.1:
            addresses[choices.choice(list(addresses))] = None
        strides = {
            each.name: [choices.choice([-1, 0, 1, 2, 3, 6, 6, 6, 12, 12, 18, 2**62]) for _ in each.dimensions[1:]]
            for each in kernel.parameters
            if each.strided
        }
        status = library.call(name, sizes, addresses, strides).plain()
        refused += status != 0
        try:
            steps = [step for each in strides.values() for step in each]
            compiled.module.call(name, list(sizes.values()), list(addresses.values()), steps)
        except Refusal as refusal:
            assert status != 0, (sizes, addresses, strides, refusal)
        else:
            assert status == 0, (sizes, addresses, strides)
    assert 400 < refused < 3600


@pytest.mark.usefixtures("jit")
def test_the_commands_need_no_compiler(ckgen):
    spec, no_compiler = ckgen.write("twice.ck", TWICE), {"CC": "absent"}
    x = np.arange(1000, dtype=np.float32)
    assert (ckgen.run(spec, {"x": x}, "-t", "jit", "--threads", 3, env=no_compiler)["y"] == 2 * x).all()
    assert ckgen("check", spec, "-t", "jit-c", "--threads", 0, env=no_compiler).stdout.count(" ok") == 1
    said = ckgen("bench", spec, "N=100", "-t", "jit", "--threads", 2, env=no_compiler).stdout
    assert said.startswith("twice on jit with 2 threads at N=100\n")


@pytest.mark.usefixtures("jit")
@pytest.mark.skipif(not ctypes.util.find_library("sleef") or not LANES, reason="needs SLEEF and FMA")
def test_sleef_is_linked(ckgen):
    text = "kernel f[N](in x: f32[N], in z: f64[N], out y: f32[N]) { y[i] = pow(abs(x[i]), sin(z[i])) }\n"
    text += "kernel g[N](in x: f32[N], out y: f32[N]) { y[i] = erf(x[i]) + exp(x[0]) }\n"
    ckgen("check", ckgen.write("f.ck", text), "--math", "sleef", "-t", ",".join(f"jit-{each}" for each in TARGETS))


def test_without_llvm_the_compiler_is_used_or_both_are_missed(ckgen):
    spec, no_llvm = ckgen.write("twice.ck", TWICE), {"CKGEN_PLUGINS": ckgen.folder}
    done = ckgen("check", spec, "-t", "jit-c", env=no_llvm)
    assert "note: using the C compiler" in done.stderr and done.stdout.splitlines()[1].split()[:2] == ["twice", "c"]
    said = ckgen("check", spec, "-t", "jit", env=no_llvm | {"CC": "absent"}, status=1).stderr
    assert "ckgen-llvm.so" in said and "cannot run the C compiler 'absent'" in said
