"""ET-SoC on the emulator: its builds, its results on any harts and addresses, its counts and its launchers."""

import ctypes
import json
import re
from ctypes import byref, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
from ckrt import DeviceModule, Module, Place, Refusal
from generated import (
    BAD_SIZE,
    DEVICE,
    NO_MEMORY,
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
from harts import FLAGS, Allocate, Chip, build_image
from runner import Runner, same, whole
from test_cuda import TWICE
from test_cuda_builds import EDGES
from workloads import WORKLOADS, called_text, kernel_of, spec_of

pytestmark = pytest.mark.usefixtures("et")

EMULATED = ("-t", "et", "--emulate")
TRAPPING = re.compile(r"\b(fdiv|fsqrt|fcvt\.lu?\.s|fcvt\.s\.lu?|fence\.i|f\w+\.d|amo\w+|lr\.\w)\b")


def count(ckgen, name, *words, spec=None):
    return json.loads(ckgen("bench", spec or spec_of(name), "-k", name, *EMULATED, "--json", *words).stdout)


@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.stem)
def test_shipped_specs_build_without_a_library_or_a_trap(build, tmp_path, spec):
    """Each takes another level of optimisation. The file itself refuses a frame that is too large for the stack."""
    folder = build.source(spec.read_text() + TWICE, "-t", "et")
    level = ["-O0", "-Os", "-O3 -flto -flto-partition=max", "-O1"][SHIPPED.index(spec) % 4]
    build_image(folder / "kernels_et.c", tmp_path / "image.elf", level)
    assert not TRAPPING.search(command("riscv64-unknown-elf-objdump", "-d", tmp_path / "image.elf"))
    command("cc", "-std=c11", *WARNINGS, "-fsyntax-only", folder / "kernels_et_host.c")


@pytest.mark.parametrize("size", [8, 12, 20, 24, 40, 64])
def test_wkv7_where_heads_share_lines_or_have_tails(ckgen, size):
    ckgen("check", spec_of("wkv7"), "-k", "wkv7", "B=1", "T=17", "H=3", f"S={size}", *EMULATED)


def test_instructions_of_wkv7(ckgen):
    short, long = (count(ckgen, "wkv7", "B=1", "H=1", "S=64", f"T={steps}") for steps in (32, 64))
    assert (long["instructions"] - short["instructions"]) / 32 <= 5500
    assert count(ckgen, "wkv7", "B=1", "H=32", "S=64", "T=1")["busy_harts"] >= 128


@pytest.mark.parametrize("name", ["silu", "rmsnorm", "softmax"])
def test_rows_keep_every_hart_busy_in_its_own_lines(ckgen, name):
    counts = count(ckgen, name, "N=2048", "D=256")
    assert (counts["packed_harts"], counts["global_accesses"]) == (2048, 0)


def test_products_and_long_sums_are_shared_out(ckgen):
    assert count(ckgen, "matmul", "M=256", "N=256", "K=8")["busy_harts"] >= 256
    assert count(ckgen, "total", "N=300000", spec=ckgen.write("edges.ck", EDGES))["busy_harts"] >= 128


@pytest.mark.parametrize(
    ("sizes", "statement"),
    [
        ("N=1 D=512", "y[n, d] = sum(k < 64: x[0, k % D] * w[d, k])"),
        ("N=4 D=2048", "y[n, d] = sum(k < 4: (x[n - k, d] ?? 0) * w[d, k])"),
        ("N=3 D=2048", "y[int(x[n, 0]), d] = x[n, d]"),
    ],
)
def test_few_rows_are_shared_out_along_their_length(ckgen, sizes, statement):
    text = f"kernel f[N, D](in x: f32[N, D], in w: f32[D, 64], inout y: f32[N, D]) {{ {statement} }}"
    assert count(ckgen, "f", *sizes.split(), spec=ckgen.write("f.ck", text))["busy_harts"] >= 32


def test_a_partial_last_line_stays_in_the_cache(ckgen):
    assert count(ckgen, "silu", "N=1", "D=10001")["global_accesses"] == 0


def test_the_most_parameters_and_many_temporaries_fit_the_stack(ckgen):
    def spec(inputs):
        names = [f"x{at}" for at in range(inputs)]
        lets = "".join(f"let a{at}[i < 1024] = exp(x0[0, 0, i] ?? {at})\n" for at in range(6))
        terms = [f"{name}[l, m, n]" for name in names] + [f"(a{at}[1023 - n] ?? 0)" for at in range(6)]
        head = f"kernel f[L, M, N](in {', '.join(names)}: f32[L, M, N] strided, out y: f32[L, M, N])"
        return ckgen.write("f.ck", f"{head} {{ {lets} y[l, m, n] = {' + '.join(terms)} }}")

    ckgen("check", spec(30), "L=2", "M=3", "N=19", *EMULATED)
    assert "could outgrow a hart's stack" in ckgen(spec(31), "-o", ".").stderr


def test_strict_quotients_and_roots_round_correctly(build, ckgen):
    text = """kernel f[N](in x, z: f32[N], out q, r, s: f32[N]) {
      numerics strict  q[i] = x[i] / z[i]  r[i] = sqrt(x[i])  s[i] = rsqrt(x[i])
    }"""
    special = np.array([0, -0.0, 1, -1, 3e38, 2e-38, np.inf, -np.inf, np.nan, 2 - 2.0**-23, 4 - 2.0**-22], "f4")
    x, z = np.frombuffer(np.random.default_rng(0).bytes(8 * 40000), "f4").reshape(2, -1)
    with np.errstate(all="ignore"):
        x, z = (np.where(np.abs(each) < 2.0**-126, 0, each).astype("f4") for each in (x, z))
        x, z = np.append(x, np.repeat(special, special.size)), np.append(z, np.tile(special, special.size))
        for actual, exact in zip(Runner(build, ckgen, text, "et")("f", x=x, z=z), (x / z, np.sqrt(x), 1 / np.sqrt(x))):
            same(actual, np.where(np.abs(exact) < 2.0**-126, 0, exact))


def test_subnormal_halves_are_kept(build, ckgen):
    text = "kernel f[N](in x: f16[N], out y: f32[N], out z: f16[N]) { y[i] = x[i]  z[i] = 0.75 * x[i] }"
    x = np.arange(65536).astype("u2").view("f2")
    y, z = Runner(build, ckgen, text, "et")("f", x=x)
    with np.errstate(invalid="ignore"):
        same(y, x.astype("f4"))
        same(z, (0.75 * x.astype("f4")).astype("f2"))


def test_more_values_than_the_registers_and_the_stack_hold(ckgen):
    lets = "".join(f"let a{at}[i] = exp(x[i] * {at / 90})\n" for at in range(90))
    up, down = (" + ".join(f"a{at}[i] * {at + step}" for at in range(90)[::step]) for step in (1, -1))
    spec = ckgen.write("f.ck", f"kernel f[N](in x: f32[N], out y, z: f32[N]) {{ {lets} y[i] = {up}  z[i] = {down} }}")
    ckgen(spec, "-t", "et", "-o", ".")
    assert "ckg_wide_spills)[8] = " in (ckgen.folder / "f_et.c").read_text()
    ckgen("check", spec, "N=300", *EMULATED)


def test_what_the_chip_cannot_do_is_named(ckgen):
    wide = ckgen.write("wide.ck", TWICE.replace("f32", "f64"))
    assert "left out for et, as ET-SoC has no f64" in ckgen(wide, "-o", ".").stderr
    assert "can hold none" in (ckgen.folder / "wide_et.c").read_text()
    said = ckgen("bench", ckgen.write("twice.ck", TWICE), "N=4", "-t", "et", status=1).stderr
    assert "does not drive an ET-SoC card" in said and "--emulate" in said
    said = ckgen("bench", "twice.ck", "N=4", *EMULATED, env={"CKGEN_ET_CC": "absent"}, status=1).stderr
    assert "cannot run 'absent'" in said
    said = ckgen("bench", "twice.ck", "N=4", *EMULATED, env={"CKGEN_EMULATED_SHIRES": "1ffffffff"}, status=1).stderr
    assert "CKGEN_EMULATED_SHIRES is '1ffffffff', but must be a hexadecimal mask" in said


# Launchers ------------------------------------------------------------------------------------------------------------


class Launchers:
    """A spec's image, and its launchers for the host."""

    def __init__(self, build, text, *options, level="-O0"):
        self.source = build.source(text, "-t", "c,et", *options)

        def make(folder):
            build_image(self.source / "kernels_et.c", folder / "image.elf", level)
            command(
                "cc",
                "-O2",
                *WARNINGS,
                "-shared",
                "-fPIC",
                self.source / "kernels_et_host.c",
                "-lm",
                "-o",
                folder / "host.so",
            )

        folder = build.once(("et", text, options, level), make)
        self.image, self.path = (folder / "image.elf").read_bytes(), folder / "host.so"
        self.kernels, self.object = read_header((self.source / "kernels.h").read_text()), ctypes.CDLL(str(self.path))

    def __call__(self, name, pointers, sizes, loader):
        return self.object[f"ck_{name}_et"](*map(c_void_p, pointers), *map(c_int64, sizes), loader and byref(loader))


@pytest.mark.parametrize("workload", [name for name in WORKLOADS if "opgrad" not in name])
def test_bits_depend_on_no_hart_and_no_address(build, et, workload, monkeypatch):
    """The tensors lie end to end in one allocation, so that each shares lines with its neighbours."""
    name, (usual, varied) = kernel_of(workload), WORKLOADS[workload]
    built = Launchers(build, called_text(spec_of(name)), level="-O3 -flto" if "wkv7" in name else "-O0")
    kernel = built.kernels[name]
    monkeypatch.setenv("CKGEN_EMULATED_HARTS", "1")
    for sizes, start, shires in [(usual, 8, 0x80010006), (usual | {varied.split()[-1]: 16}, 0, 0b10)]:
        values, chip = kernel.sample(sizes), Chip(et, start > 0)
        expected = DeviceLibrary(et, built.source, "et").bits(name, sizes, kernel.sample(sizes))
        for pair in [None, *kernel.in_place[:1]]:
            place, places = chip.allocate(sum(each.nbytes + 8 for each in values.values()) + start) + start, {}
            for each in (each for each in kernel.parameters if not each.by_value):
                places[each.name] = chip.write(place + -place % values[each.name].itemsize, values[each.name])
                place = places[each.name] + values[each.name].nbytes
            if pair:
                places[pair[0]] = places[pair[1]]
            strides = {key: [step // each.itemsize for step in each.strides[:-1]] for key, each in values.items()}
            strides = {each.name: strides[each.name] for each in kernel.parameters if each.strided}
            call = Library.call(built, name, sizes, values | places, strides)
            assert call.entry("_et")(*call.arguments, byref(chip.loader(built.image, shires))) == 0, chip.failure
            assert {
                output: chip.read(places[output], values[output]).tobytes() for output in kernel.outputs
            } == expected


def test_launchers_refuse_before_they_launch(build, et):
    built, chip = Launchers(build, EDGES), Chip(et)
    x, y, loader = chip.allocate(64), chip.allocate(64), chip.loader(built.image)
    assert built("pairs", [x, y], [-2], loader) == built("pairs", [x, y], [2**62], loader) == BAD_SIZE
    assert built("pairs", [x, y], [3], loader) == REQUIRE
    assert built("pairs", [None, y], [2], loader) == built("pairs", [x, y], [2], None) == NULL
    assert built("pairs", [x, x], [2], loader) == OVERLAP
    assert built("pairs", [None, None], [0], loader) == 0
    loader.allocate = Allocate(lambda *_: None)
    assert built("total", [x + 2**20, y], [9000], loader) == NO_MEMORY
    assert not chip.blocks


def test_an_image_of_other_code_refuses_the_block(build, et):
    built, older, chip = Launchers(build, EDGES), Launchers(build, EDGES.replace("N - 1 - i", "i")), Chip(et)
    assert built("pairs", [chip.send(whole(2)), chip.allocate(8)], [2], chip.loader(older.image)) == DEVICE
    assert "the result -1" in str(chip.failure)


def test_the_runtime_hands_out_an_image_and_its_blocks(ckgen, et):
    module, chip, values = DeviceModule(et, ckgen.write("edges.ck", EDGES), "et"), Chip(et), whole(9000)
    call, size, x, y = c_void_p(), c_size_t(), chip.send(values), chip.allocate(4)
    et("prepare", module.kernel("total"), (c_int64 * 1)(values.size), None, None, byref(call))
    et.library.ckrt_image.restype = c_void_p
    address = et.library.ckrt_image(call, byref(size))
    et("run_in", call, (c_void_p * 2)(x, y), byref(chip.loader(ctypes.string_at(address, size.value))))
    et.library.ckrt_release(call)
    assert chip.read(y, values[:1]) == values.sum()
    assert [list(np.frombuffer(block, "i8")[[1, 3, 4, 5]]) for block in chip.blocks] == [
        [5, x, y, 9000],
        [1, x, y, 9000],
    ]
    with pytest.raises(Refusal, match="does not drive an ET-SoC card, so the call needs a loader"):
        Module(et, ckgen.folder / "edges.ck", "et").run("total", [values.size], [x, y], [], Place())


def test_the_runtime_loads_launchers(build, et):
    built, chip, values = Launchers(build, EDGES), Chip(et), whole(6)
    module, kernel, y, loader = c_void_p(), c_void_p(), chip.allocate(24), chip.loader(built.image)
    et("load_library", bytes(built.path), None, byref(module))
    et("kernel", module, b"pairs_et", byref(kernel))
    place = Place(stream=ctypes.addressof(loader))
    et("call", kernel, (c_int64 * 1)(6), (c_void_p * 2)(chip.send(values), y), byref(place))
    same(chip.read(y, values), values[::-1])


def test_the_linker_may_not_relax_an_image(ckgen, tool):
    """Found by the random specs: it addressed a table from gp, which was then out of reach."""
    text = "const t: f32[3] = [1, 2, 4] kernel f[N](in i: u8[N], out y: f32[N]) { y[n] = t[i[n] % 3] }"
    ckgen(ckgen.write("f.ck", text), "-t", "et", "-o", ".")
    command(tool("riscv64-unknown-elf-gcc"), *FLAGS, "-c", "f_et.c", cwd=ckgen.folder)
    relocations = command(tool("riscv64-unknown-elf-objdump"), "-r", "f_et.o", cwd=ckgen.folder)
    assert "R_RISCV_PCREL_HI20" in relocations
    assert "R_RISCV_RELAX" not in relocations
