"""The CUDA output builds with nvcc, holds the instructions that it should, and its launchers work on the emulator."""

import ctypes
import re
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from ckrt import Settings
from generated import BAD_SIZE, NO_MEMORY, NULL, OVERLAP, REQUIRE, SHIPPED, DeviceLibrary, Library, command, read_header
from test_emulator import Device
from workloads import WORKLOADS, called_text, kernel_of, spec_of

STRICT = ("-Werror", "all-warnings")
STREAM = 0x5EED
LAUNCHED = ["silu", "dt_gate_backward", "rmsnorm_f16", "wkv7 tuned long", "rows", "scatter", "slide", "centre"]
EDGES = """
kernel pairs[N](in x: f32[N], out y: f32[N]) { require N % 2 == 0; y[i] = x[N - 1 - i] }
kernel total[N](in x: f32[N], out y: f32) { y = sum(i: x[i]) }
kernel far[N, D](in x: u8[N, D], out y: u8[N, D]) { y[n, d] = x[n, d] + 1 }
kernel means[N, D](in x: f32[N, D], out y: f32[N, D]) { y[n, d] = x[n, d] - sum(e: x[n, e]) }
"""


def cubin(build, tool, text, architecture, *options):
    source = build.source(text, "-t", "cuda", *options) / "kernels_cuda.cu"

    def make(folder):
        command(tool("nvcc"), f"-arch=sm_{architecture}", "-cubin", *STRICT, source, "-o", folder / "kernels.cubin")

    return build.once((source, architecture), make) / "kernels.cubin"


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.stem)
def test_shipped_specs_build(build, tool, spec, architecture):
    built = cubin(build, tool, spec.read_text(), architecture)
    assert not re.search(r"\b(ATOM|RED)\w*\.", command(tool("cuobjdump"), "-sass", built))
    if spec.stem in ("rmsnorm", "wkv7", "opgrad"):
        assert set(re.findall(r"STACK:(\d+)", command(tool("cuobjdump"), "-res-usage", built))) == {"0"}


@pytest.mark.parametrize(
    ("strategy", "architecture", "present", "absent"),
    [
        ("kstep", 90, ["LDS", "DFMA"], ["DMMA", "UBLKCP"]),
        ("dmma", 90, ["DMMA"], ["UBLKCP"]),
        ("dmma_tma", 75, ["DFMA"], ["DMMA", "UBLKCP"]),
        ("dmma_tma", 80, ["DMMA"], ["UBLKCP"]),
        ("dmma_tma", 90, ["DMMA", "UBLKCP.S.G", "SYNCS.ARRIVE.TRANS64", "SYNCS.PHASECHK"], []),
        ("dmma_tma", 120, ["DMMA", "UBLKCP"], []),
    ],
)
def test_instructions_of_contractions(build, tool, strategy, architecture, present, absent):
    options = ("-k", "opgrad", "-D", "LX=8", "--strategy", strategy)
    built = cubin(build, tool, spec_of("opgrad").read_text(), architecture, *options)
    code = command(tool("cuobjdump"), "-sass", built)
    assert [word for word in present + absent if word in code] == present
    assert "STACK:0" in command(tool("cuobjdump"), "-res-usage", built)


@pytest.mark.parametrize("name", ["silu", "rmsnorm"])
def test_streams_move_16_bytes_at_once(build, tool, name):
    code = command(tool("cuobjdump"), "-sass", cubin(build, tool, spec_of(name).read_text(), 90))
    streams = [each for each in code.split("Function :")[1:] if not re.search("backward|_grad_", each.split()[0])]
    spread = {}
    for kernel in streams:
        if found := re.search(r"\w+_spread(?=_phase)", kernel.split()[0]):
            spread.setdefault(found[0], []).append(kernel)
        else:
            assert "LDG.E.128" in kernel and "STG.E.128" in kernel
    # Where a row is cut into blocks, one launch sums those and another scales them. The rest move a few totals.
    for launches in spread.values():
        assert sum("LDG.E.128" in each for each in launches) >= 2 and any("STG.E.128" in each for each in launches)


def test_strict_sums_take_in_no_product_that_the_compiler_makes(build, tool):
    text = "kernel f[N](in x, z: f32[N], out y: f32[N]) { numerics strict; y[i] = x[i] / 2 + z[i] - x[i] / 4 }"
    code = command(tool("cuobjdump"), "-sass", cubin(build, tool, text, 90))
    assert "FADD" in code and "FFMA" not in code


class Launchers:
    """A spec's launchers as nvcc builds them, over the stand-in."""

    def __init__(self, build, cuda, root, tool, text):
        self.source, self.device = build.source(text, "-t", "c,cuda"), Device(cuda)

        def make(folder):
            flags = ("-gencode", "arch=compute_90,code=compute_90", "--keep", "-Xcompiler", "-fPIC,-Wall,-Wextra")
            command(tool("nvcc"), *flags, *STRICT, "-c", self.source / "kernels_cuda.cu", cwd=folder)
            inputs = ("kernels_cuda.o", root / "tests/cuda/stand_in.c", cuda.folder / "ckgen-emulator.so", "-lstdc++")
            command("cc", "-shared", "-fPIC", "-Wl,-z,defs", *inputs, "-lm", "-o", "launchers.so", cwd=folder)

        folder = build.once(("launchers", text), make)
        self.path, self.kernels = folder / "launchers.so", read_header((self.source / "kernels.h").read_text())
        self.object = ctypes.CDLL(str(self.path))
        assert self.object.load_kernels((folder / "kernels_cuda.ptx").read_bytes()) == 0
        c_void_p.in_dll(self.object, "expected_stream").value = STREAM
        cuda.emulator("ckemu_configure")(byref(Settings()))

    def number(self, name):
        return c_int.in_dll(self.object, name)

    def allocate(self, size):
        address = c_uint64()
        self.device("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address.value

    def write(self, address, array):
        self.device("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        return address

    def send(self, array):
        return self.write(self.allocate(array.nbytes), array)

    def read(self, address, like):
        array = np.empty_like(like)
        self.device("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes))
        return array

    def __call__(self, name, pointers, sizes):
        return self.object[f"ck_{name}_cuda"](*map(c_void_p, pointers), *map(c_int64, sizes), c_void_p(STREAM))


@pytest.fixture
def launchers(build, cuda, root, tool):
    made = []
    yield lambda text: made.append(Launchers(build, cuda, root, tool, text)) or made[0]
    for each in made:
        each.device("cuCtxPopCurrent_v2", byref(c_void_p()))


@pytest.mark.parametrize("workload", LAUNCHED)
def test_launchers_give_the_bits_of_the_runtime(cuda, launchers, workload):
    name, sizes = kernel_of(workload), WORKLOADS[workload][0]
    built = launchers(called_text(spec_of(name)))
    kernel = built.kernels[name]
    values = kernel.sample(sizes)
    places = {each.name: built.send(values[each.name]) for each in kernel.parameters if not each.by_value}
    strides = {
        each.name: [step // values[each.name].itemsize for step in values[each.name].strides[:-1]]
        for each in kernel.parameters
        if each.strided
    }
    call = Library.call(built, name, sizes, values | places, strides)
    assert call.entry("_cuda")(*call.arguments, c_void_p(STREAM)) == 0
    bits = {output: built.read(places[output], values[output]).tobytes() for output in kernel.outputs}
    assert bits == DeviceLibrary(cuda, built.source, "cuda").bits(name, sizes, values)
    assert built.number("live_allocations").value == 0


def test_launchers_refuse_before_they_launch(launchers):
    built = launchers(EDGES)
    x, y, launches = built.allocate(64), built.allocate(64), built.number("launch_count").value
    assert built("pairs", [x, y], [-2]) == BAD_SIZE
    assert built("pairs", [x, y], [2**62]) == BAD_SIZE
    assert built("pairs", [x, y], [3]) == REQUIRE
    assert built("pairs", [None, y], [2]) == NULL
    assert built("pairs", [x, x], [2]) == built("means", [x, x + 4], [2, 2]) == OVERLAP
    assert built("pairs", [None, None], [0]) == built("means", [None, None], [5, 0]) == 0
    built.number("is_out_of_memory").value = 1
    assert built("total", [x, y], [16]) == NO_MEMORY
    built.number("is_out_of_memory").value = 0
    assert built.number("launch_count").value == launches
    assert built("total", [None, y], [0]) == 0 and built.read(y, np.ones(1, np.float32)) == 0


def test_more_than_65535_rows(launchers):
    built, x = launchers(EDGES), np.arange(600000, dtype=np.float32).reshape(-1, 1)
    y = built.allocate(x.nbytes)
    built.device.counts()
    built.device.runtime.emulator("ckemu_configure")(byref(Settings(False, 3)))
    assert built("means", [built.send(x), y], x.shape) == 0
    assert built.device.counts()["blocks"] > 65535 and built.read(y + x.nbytes - 4, x[0]) == 0


def test_offsets_past_32_bits(launchers):
    """Only the first block and the last run, so little of the memory is ever touched."""
    built, rows, length = launchers(EDGES), 70000, 65536
    x, y, end = built.allocate(rows * length), built.allocate(rows * length), np.arange(16, dtype=np.uint8)
    built.write(x + rows * length - 16, end)
    built.device.runtime.emulator("ckemu_configure")(byref(Settings(False, 2)))
    assert built("far", [x, y], [rows, length]) == 0
    assert (built.read(y + rows * length - 16, end) == end + 1).all()
    for address in (x, y):
        built.device("cuMemFree_v2", c_uint64(address))


def test_the_runtime_loads_launchers(cuda, launchers):
    built, x = launchers(EDGES), np.arange(6, dtype=np.float32)
    module, kernel, y = c_void_p(), c_void_p(), built.allocate(x.nbytes)
    cuda("load_library", bytes(built.path), None, byref(module))
    cuda("kernel", module, b"pairs_cuda", byref(kernel))
    place = (c_void_p * 3)(None, None, STREAM)
    cuda("call", kernel, (c_int64 * 1)(6), (c_void_p * 2)(built.send(x), y), place)
    assert (built.read(y, x) == x[::-1]).all()
