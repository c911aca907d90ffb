"""Metal on the emulator: its results, its schedules, its launchers and its limits."""

import ctypes
import json
import re
from ctypes import byref, c_int64, c_void_p

import numpy as np
import pytest
from ckrt import Buffer, DeviceModule, Refusal, Settings
from generated import (
    BAD_SIZE,
    DEVICE,
    NULL,
    OVERLAP,
    REQUIRE,
    SHIPPED,
    WARNINGS,
    DeviceLibrary,
    Library,
    command,
    read_header,
)
from objc import Metal
from runner import same, whole
from test_cuda import CONTRACTIONS, SIZES, STREAMING, TABLES, TWICE
from test_cuda_builds import EDGES, LAUNCHED
from workloads import WORKLOADS, called_text, kernel_of, spec_of

pytestmark = pytest.mark.usefixtures("metal")

EMULATED = ("-t", "metal", "--emulate")


def count(ckgen, spec, name, *words):
    return json.loads(ckgen("bench", spec, "-k", name, *EMULATED, "--json", *words).stdout)


@pytest.fixture
def gpu(metal):
    gpu = Metal(metal)
    with gpu.pool():
        yield gpu


# Kernels --------------------------------------------------------------------------------------------------------------


@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.stem)
def test_shipped_launchers_build(build, tool, spec):
    folder = build.source(spec.read_text() + TWICE, "-t", "metal")
    command(tool("clang"), "-std=c11", *WARNINGS, "-fsyntax-only", folder / "kernels_metal.c")


@pytest.mark.parametrize("call", ["rmsnorm_f16", "softmax N=3", "wkv7 B=1 H=2 T=3", "selective_scan B=2 T=3 C=9"])
def test_shipped_kernels_match_the_interpreter(ckgen, call):
    name, *sizes = call.split()
    assert "metal (emulated)" in ckgen("check", spec_of(name), "-k", name, *sizes, *EMULATED).stdout


@pytest.mark.parametrize("name", STREAMING.split())
def test_tensors_are_streamed_once_by_a_full_grid(ckgen, name):
    counts = count(ckgen, spec_of(name), name, *next(row[2:] for row in SIZES if row[1] == name))
    tables = TABLES if name == "wkv7" else TABLES | {"a", "w"}
    assert counts["blocks"] >= 64 * counts["launches"] and counts["idle_threads"] == 0
    assert all(0.9 <= share <= 1.1 for tensor, share in counts["traffic"].items() if tensor not in tables), counts


@pytest.mark.parametrize("name", ["uneven", "batched", "chained"])
def test_simdgroup_products(ckgen, name):
    spec = ckgen.write("single.ck", CONTRACTIONS.read_text().replace("f64", "f32"))
    ckgen("check", spec, "-k", name, "E=3", "--strategy", "simdgroup", *EMULATED)
    ckgen(spec, "-k", name, "-t", "metal", "--strategy", "simdgroup", "-o", ".")
    assert "simdgroup_multiply_accumulate" in (ckgen.folder / "single.metal").read_text()


def test_a_long_sum_keeps_its_digits_without_f64(ckgen):
    text = "kernel f[N, D](in x: f32[N, D], out y: f32[D]) { y[d] = sum(n: x[n, d]) }"
    x = np.full((200000, 1), 0.1, np.float32)
    y = ckgen.run(ckgen.write("f.ck", text), {"x": x}, *EMULATED, "--strategy", "trivial")["y"]
    assert abs(y[0] / x.sum(dtype="f8") - 1) < 3e-6


def test_an_input_in_place_is_read_through_its_output(build, gpu):
    """Metal's compiler may move a load from one buffer past a store to another. The input's own slot is a decoy."""
    text = "kernel f[N](in x, z: f32[N], out a, b: f32[N]) { a[i] = x[i] * z[i]  b[i] = z[i] + 1 }"
    source, values = (build.source(text, "-t", "metal") / "kernels.metal").read_text(), whole(8)
    name, threads = re.search(r"CKG_NAME\((f_\w+)\)", source)[1], re.search(r"threadgroup\((\d+)\)", source)[1]
    decoy, z, a, b = (gpu.send(each) for each in (values * 0, values + 1, values, values))
    numbers = gpu.send(np.array([0b1001, 0b0010, 0b0100, 0b1001, 8]))
    gpu.run(gpu.compile(source), name, [decoy, z, a, b, decoy, numbers], 1, int(threads))
    same(gpu.view(a, values), values * (values + 1))


def test_fast_math_is_refused(build, gpu):
    source = (build.source(EDGES, "-t", "c,metal") / "kernels.metal").read_text()
    assert gpu.compile(source)
    with pytest.raises(Refusal, match="Compile this file with -fno-fast-math"):
        gpu.compile(source, fast_math=True)


def test_limits_are_named(ckgen):
    def adding(count, kind="f32[N]"):
        names = [f"x{at}" for at in range(count)]
        total = "+".join(f"{name}[i]" for name in names)
        return f"kernel f[N](in {', '.join(names)}: {kind}, out y: f32[N]) {{ y[i] = {total} }}\n"

    ckgen("check", ckgen.write("f.ck", adding(28)), "N=5", *EMULATED)
    for text, cause in [(adding(29), "31 buffers"), (adding(2, "f64[N]"), "no f64")]:
        assert re.search(
            f"'f' is left out for metal.*{cause}", ckgen(ckgen.write("f.ck", text + TWICE), "-o", ".").stderr
        )
        assert "can hold no kernel" in ckgen(ckgen.write("f.ck", text), "-t", "metal", "-o", ".", status=1).stderr
    said = ckgen("bench", ckgen.write("f.ck", TWICE), "N=999", *EMULATED, env={"CKGEN_EMULATED_THREADS": 16}, status=1)
    assert "the pipeline allows too few threads" in said.stderr


def test_nothing_is_emulated_without_saying_so(ckgen):
    said = ckgen("bench", ckgen.write("twice.ck", TWICE), "N=4", "-t", "metal", status=1).stderr
    assert "this system has no Metal" in said and "--emulate" in said


def test_any_device_serves_where_there_is_no_default(ckgen):
    ckgen("check", ckgen.write("twice.ck", TWICE), "N=4", *EMULATED, env={"CKGEN_EMULATED_HEADLESS": 1})


def test_fixed_loops_are_unrolled_and_long_ones_are_not(ckgen):
    ckgen(spec_of("opgrad"), "-t", "metal", "-k", "opgrad_f32", "-o", "short")
    loops = re.findall(r"(\w+ )?for \(\w+ \w+ = 0; \w+ < (?:N|\d+);", (ckgen.folder / "short/opgrad.metal").read_text())
    assert set(loops) == {"CKG_FIXED "}
    text = """kernel k[N](in x: f32[900, N], out y: f32[N]) {
      carry s[i < N] = 0.0  scan t < 900 { s[i] = s[i] / 2 + x[t, i] }  y[i] = s[i]
    }"""
    ckgen(ckgen.write("long.ck", text), "-t", "metal", "-o", ".")
    assert re.search(r"^ +for \(\w+ t = 0; t < 900;", (ckgen.folder / "long.metal").read_text(), re.MULTILINE)


def test_the_runtime_loads_a_prebuilt_library(ckgen, metal):
    spec = ckgen.write("twice.ck", TWICE)
    ckgen(spec, "-t", "metal", "-o", "new")
    ckgen(ckgen.write("old/twice.ck", TWICE.replace("rate * x", "rate + x")), "-t", "metal", "-o", "old")

    def call(folder):
        x, y = np.arange(9, dtype="f4"), np.zeros(9, "f4")
        module = DeviceModule(metal, spec, "metal", library=ckgen.folder / folder / "twice.metal")
        module.call("twice", [9], [(x, False, 0), (np.array(3, "f4"), True, 0), (y, False, 0)], [])
        same(y, 3 * x)

    call("new")
    for folder, message in [("old", "is from other code"), ("absent", "cannot load the library")]:
        with pytest.raises(Refusal, match=message):
            call(folder)


# Launchers ------------------------------------------------------------------------------------------------------------


class Launchers:
    """A spec's launchers, linked with the stand-in. Each gets a copy, as they keep their pipelines."""

    def __init__(self, build, gpu, folder, text):
        self.source, self.gpu, self.path = build.source(text, "-t", "c,metal"), gpu, folder / "launchers.so"
        inputs = (self.source / "kernels_metal.c", gpu.runtime.folder / "ckgen-emulator.so", "-lm")
        command("cc", "-O2", *WARNINGS, "-shared", "-fPIC", "-Wl,-z,defs", *inputs, "-o", self.path)
        self.kernels, self.object = read_header((self.source / "kernels.h").read_text()), ctypes.CDLL(str(self.path))

    def __call__(self, name, tensors, sizes, commands=None):
        """Each tensor is a buffer, or that and an offset. Without `commands`, runs what it encodes."""
        pairs = [each if isinstance(each, tuple) else (each, 0) for each in tensors]
        words = [word for buffer, offset in pairs for word in (c_void_p(buffer), c_int64(offset))]
        own = self.gpu(self.gpu.queue, "commandBuffer")
        status = self.object[f"ck_{name}_metal"](*words, *map(c_int64, sizes), c_void_p(commands or own))
        self.gpu.commit(own)
        return status


@pytest.fixture
def launchers(build, gpu, tmp_path):
    return lambda text: Launchers(build, gpu, tmp_path, text)


@pytest.mark.parametrize("workload", LAUNCHED)
def test_launchers_give_the_bits_of_the_runtime_in_any_order(gpu, launchers, metal, workload):
    name, sizes = kernel_of(workload), WORKLOADS[workload][0]
    built = launchers(called_text(spec_of(name)))
    kernel = built.kernels[name]
    values = kernel.sample(sizes)
    buffers = {each.name: gpu.send(values[each.name], 64) for each in kernel.parameters if not each.by_value}
    call, words = Library.call(built, name, sizes, values), []
    for each, word in zip(kernel.parameters, call.arguments):
        words += [word] if each.by_value else [c_void_p(buffers[each.name]), c_int64(64)]
    commands = gpu(gpu.queue, "commandBuffer")
    assert call.entry("_metal")(*words, *call.arguments[len(kernel.parameters) :], c_void_p(commands)) == 0
    gpu.commit(commands)
    bits = {output: gpu.view(buffers[output], values[output], 64).tobytes() for output in kernel.outputs}
    assert bits == DeviceLibrary(metal, built.source, "metal").bits(name, sizes, values, True)


def test_launchers_refuse_before_they_encode(gpu, launchers):
    built, filled = launchers(EDGES), np.arange(16, dtype="f4")
    x, y = gpu.send(filled), gpu.send(filled)
    assert built("pairs", [x, y], [-2]) == built("pairs", [x, y], [2**62]) == BAD_SIZE
    assert built("pairs", [(x, 2), y], [2]) == built("pairs", [x, (y, -4)], [2]) == BAD_SIZE
    assert built("pairs", [x, y], [3]) == REQUIRE
    assert built("pairs", [None, y], [2]) == NULL
    assert built("pairs", [x, x], [2]) == built("means", [x, (x, 4)], [2, 2]) == OVERLAP
    assert built("pairs", [None, None], [0]) == built("means", [None, None], [5, 0]) == 0
    same(gpu.view(y, filled), filled)
    assert built("pairs", [x, (x, 8)], [2]) == built("total", [None, (x, 4)], [0]) == 0
    same(gpu.view(x, filled)[:5], [0, 0, 1, 0, 4])


def test_a_workspace_lasts_as_long_as_its_command_buffer(gpu, launchers):
    built, values = launchers(EDGES), whole(50000)
    x, y = gpu.send(values), gpu.allocate(4)
    built("total", [x, y], values.shape)
    before = gpu.count_objects()
    with gpu.pool():
        commands = gpu(gpu.queue, "commandBufferWithUnretainedReferences")
        assert built("total", [x, y], values.shape, commands) == 0
        gpu.commit(commands)
    assert gpu.view(y, values[:1]) == values.sum() and gpu.count_objects() == before


def test_launchers_take_a_prebuilt_library(gpu, launchers, monkeypatch):
    built, values = launchers(EDGES), whole(6)
    source, prepare = (built.source / "kernels.metal").read_text(), built.object["ck_pairs_metal_prepare"]
    assert prepare(c_void_p(gpu.device), c_void_p(gpu.compile(source.replace("(pairs_", "(older_")))) == DEVICE
    assert prepare(c_void_p(gpu.device), c_void_p(gpu.compile(source))) == 0
    monkeypatch.setenv("CKGEN_CLANG", "false")
    x, y = gpu.send(values), gpu.allocate(values.nbytes)
    assert built("pairs", [x, y], [6]) == 0 and built("total", [x, y], [6]) == DEVICE
    same(gpu.view(y, values), values[::-1])


def test_offsets_past_32_bits(gpu, launchers):
    """Only the first threadgroup and the last run, so little of the memory is ever touched."""
    built, rows, length, end = launchers(EDGES), 70000, 65536, np.arange(16, dtype=np.uint8)
    x, y = gpu.allocate(rows * length), gpu.allocate(rows * length)
    gpu.view(x, end, rows * length - 16)[:] = end
    gpu.runtime.emulator("ckemu_configure")(byref(Settings(False, 2)))
    assert built("far", [x, y], [rows, length]) == 0
    same(gpu.view(y, end, rows * length - 16), end + 1)
    for buffer in (x, y):
        gpu(buffer, "release")


def test_the_runtime_loads_launchers(gpu, launchers, metal):
    built, values, commands = launchers(EDGES), whole(6), gpu(gpu.queue, "commandBuffer")
    module, kernel, x, y = c_void_p(), c_void_p(), Buffer(gpu.send(values, 8), 8), Buffer(gpu.allocate(24))
    metal("load_library", bytes(built.path), None, byref(module))
    metal("kernel", module, b"pairs_metal", byref(kernel))
    place = (c_void_p * 3)(None, None, commands)
    metal("call", kernel, (c_int64 * 1)(6), (c_void_p * 2)(*map(ctypes.addressof, (x, y))), place)
    gpu.commit(commands)
    same(gpu.view(y.buffer, values), values[::-1])
