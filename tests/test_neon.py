"""NEON from a machine of any kind: what its compilers make of the code, and the other tests again under QEMU."""

import os
import re

import pytest
from conftest import ROOT
from generated import WARNINGS, command

GCC, CLANG = "aarch64-linux-gnu-gcc", "clang --target=aarch64-linux-gnu"
BYTES = """kernel f[M, N](in w: i8[N, 32], in x: i8[M, 32], out y: i32[M, N], in s: f32[N], out z: f32[N]) {
  y[m, n] = sum(k: w[n, k] * x[m, k])
  z[n] = exp(s[n])
}"""
PRODUCT = (
    "kernel f[M, N, K](in a: f32[M, K], in b: f32[K, N], out c: f32[M, N]) { c[m, n] = sum(k: a[m, k] * b[k, n]) }"
)
FUNCTIONS = "((test_sleef_functions_are_sleefs or below_a_maximum) and neon)"
PACKAGE = f"""import ckgen, numpy as np
x = np.random.default_rng(0).standard_normal((3, 37), "f4")
y = ckgen.load({str(ROOT / "specs/rmsnorm.ck")!r})["rmsnorm"](x, np.ones(37, "f4"), 0)
assert np.allclose((y * y).mean(-1), 1)"""


def assembly_of(build, tool, text, compiler):
    program, *flags = compiler.split()
    source = build.source(text, "-t", "neon") / "kernels.c"
    return command(tool(program), "-O2", *flags, *WARNINGS, "-S", source, "-o", "-")


@pytest.mark.parametrize(
    "compiler",
    [
        f"{GCC} -std=c11 -pedantic -O0",
        f"{GCC} -mcpu=a64fx -O1",  # has SVE and no dot product
        f"{GCC} -march=armv8.3-a+crypto -O1",
        f"{GCC} -mcpu=neoverse-v1 -O1",
        f"{CLANG} -std=c11 -pedantic -O0",
        f"{CLANG} -mcpu=neoverse-v1 -O1",
        "clang --target=arm64-apple-macos11 -isystem /usr/aarch64-linux-gnu/include -U__nonnull -O1",
    ],
)
def test_it_builds_whatever_the_flags(build, tool, tmp_path, compiler):
    program, *flags = compiler.split()
    source = build.source(BYTES, "-t", "neon") / "kernels.c"
    command(tool(program), *flags, *WARNINGS, "-c", source, "-o", tmp_path / "kernels.o")
    code = command(tool("llvm-objdump-19"), "-d", tmp_path / "kernels.o")
    assert "sdot" in code and "smmla" in code


def innermost_loops(assembly):
    for found in re.finditer(r"^(\.L\w+):.*\n((?:(?!\.L).*\n)*?\tb\.?\w\w\t\1\n)", assembly, re.MULTILINE):
        yield [line for line in found[2].splitlines() if re.match(r"\t[a-z]", line)]


@pytest.mark.parametrize("compiler", [GCC, CLANG])
def test_a_product_keeps_the_pipes_of_a_model_busy(build, tool, compiler):
    """Neoverse V2 has four for multiply-adds."""
    loops = innermost_loops(assembly_of(build, tool, PRODUCT, compiler))
    tiles = [loop for loop in loops if sum("fmla" in line for line in loop) >= 64]
    assert tiles
    for loop in tiles:
        model = [tool("llvm-mca-19"), "-mtriple=aarch64", "-mcpu=neoverse-v2", "-iterations=100"]
        cycles = int(re.search(r"Total Cycles: +(\d+)", command(*model, input="\n".join(loop[:-1])))[1])
        assert 100 * sum("fmla" in line for line in loop) / (4 * cycles) >= 0.8


def test_the_names_of_intrinsics_may_be_a_specs(build, tool):
    used = re.findall(r"\b(?:v\w+_[fu]32|\w+x4_t)\b", (build.source(PRODUCT, "-t", "neon") / "kernels.c").read_text())
    names = sorted(set(used))
    product = " * ".join(f"{each}[i]" for each in names)
    text = f"kernel f[N](in {', '.join(names)}: f32[N], out y: f32[N]) {{ y[i] = {product} + 1 }}"
    assert "vld1q_f32" in names and "fmla" in assembly_of(build, tool, text, GCC)


def test_neighbours_on_both_sides_of_a_branch(build, tool):
    text = """kernel f[N](in x, z, w: f32[N, 4], in s: f32, out y: f32[N, 4]) {
      y[n, d] = (s > 0 ? sin(x[n, d] * w[n, 2]) + z[n, d] * w[n, 3] : 0) * (x[n, d] * w[n, 0] + z[n, d] * w[n, 1])
    }"""
    assert "fmla" in assembly_of(build, tool, text, GCC)


def test_no_pass_names_it():
    sources = [path for path in (ROOT / "gen").rglob("*") if path.suffix in (".c", ".h", ".def", ".inc", ".ck")]
    naming = {path for path in sources if re.search("neon|aarch64", path.read_text(), re.IGNORECASE)}
    assert {path.name for path in naming if path.parent.name != "emit_neon"} == {"ckgen.h", "targets.c", "header.c"}


# Under QEMU -----------------------------------------------------------------------------------------------------------


@pytest.fixture(scope="module")
def on_arm(build, tool):
    """Runs a command where `ckgen`, `python3` and `cc` are those for AArch64."""
    tool("apt-get")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST", "CKRT", "CC", "MAKE"))}
    build.once("arm", lambda _: command(ROOT / "tests/qemu.sh", "true", env=kept))

    def run(*words, cpu="max", compiler=GCC, **more):
        settings = {"QEMU_CPU": cpu, "ARM_CC": compiler, "CKGEN_CACHE": os.environ["CKGEN_CACHE"]}
        return command(ROOT / "tests/qemu.sh", *words, env=kept | settings | more, cwd=ROOT / "tests")

    return run


@pytest.mark.parametrize(("cpu", "compiler", "seed"), [("max", GCC, 900), ("cortex-a72", CLANG, 1000)])
def test_random_specs(on_arm, tmp_path, cpu, compiler, seed):
    options = f"--targets neon --seed {seed} --count 3 --cases 4 --strategies 0 -O1 --shrink-seconds 10".split()
    on_arm("python3", "-m", "random_specs", "--output", tmp_path, *options, cpu=cpu, compiler=compiler)


@pytest.mark.parametrize(
    ("cpu", "tests"),
    [
        ("max", "(test_a_random_format and 0-neon]) or (test_a_zero_point and packed) or " + FUNCTIONS),
        ("cortex-a76", "test_long_rows_of_extremes and jit-neon]"),
        ("cortex-a72", "test_a_random_format and 2-jit-neon]"),
    ],
)
def test_other_tests(on_arm, tmp_path, cpu, tests):
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "run", "-k", tests]
    on_arm("python3", "-m", "pytest", "test_dots.py", "test_numbers.py", *options, cpu=cpu)


def test_packed_rows_that_fill_no_strip(on_arm, ckgen):
    text = """import "ggml.ck"
    kernel f[M, N, B](in w: q4_0[N, B] packed, in q: i8[M, B, 32], in scale: f32[N, B], out y: f32[M, N]) {
      y[m, n] = sum(b: scale[n, b] * q4_0_dot(w[n, b], q[m, b]))
    }"""
    for sizes in ["M=1", "N=37"], ["M=9", "N=17"]:
        on_arm("ckgen", "check", ckgen.write("f.ck", text), "-t", "jit", "B=3", *sizes, "--threads", 2)


def test_the_commands_and_the_package(on_arm):
    said = on_arm("ckgen", "bench", ROOT / "specs/gates.ck", "-k", "silu", "N=2", "D=50")
    assert said.startswith("silu on neon")
    on_arm("python3", "-c", PACKAGE)


def test_the_check_of_a_machine(on_arm):
    said = on_arm("--count", ROOT / "tests/check-arm.sh", "ckgen", "--rehearse", PYTHON="python3")
    assert "counts of instructions" in said and "softmax/cache" in said
