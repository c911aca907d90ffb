"""Runs AVX-512 code as AVX2, by way of tests/lowered: all its tests on a CPU that lacks it, and a few on any other."""

import os
import sys

import pytest
from conftest import IS_LOWERED, PROGRAM
from generated import TARGETS, command

pytestmark = pytest.mark.skipif("avx2" not in TARGETS or IS_LOWERED, reason="needs AVX2")
FILES = "builtins calls dots forms gradients jit math_option numbers one_value output_builds random refusals rewrites"
FILES = [f"test_{name}.py" for name in f"{FILES} partials pixels scans statements stencils strategies windows".split()]
NATIVE_ONLY = "avx512" in TARGETS and not os.environ.get("CKGEN_TEST_LOWERED")


@pytest.fixture(scope="module")
def lowered(build, tool):
    """The environment in which `ckgen` and `cc` are those that lower."""
    tool("llvm-link-19")
    build.once("lowered", lambda _: command("make", "-s", "-C", PROGRAM.parent, "obj/lowered/ckgen"))
    folder = PROGRAM.parent / "obj/lowered"
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST", "CKGEN", "CKRT", "CC"))}
    return kept | {"PATH": f"{folder}:{os.environ['PATH']}", "CKGEN": str(folder / "ckgen")}


def test_it_runs_on_a_cpu_without_the_instructions(lowered, root, tool, tmp_path):
    words = [lowered["CKGEN"], "check", root / "specs/gates.ck", "-k", "silu", "-t", "avx512,jit-avx512"]
    output = command(tool("qemu-x86_64"), "-cpu", "Haswell", *words, env=lowered | {"CKGEN_CACHE": str(tmp_path)})
    assert output.count(" ok") == 2


@pytest.mark.parametrize("file", ["test_random.py"] if NATIVE_ONLY else FILES)
def test_the_widest_target(lowered, root, tmp_path, file):
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "run", "-k", "avx512 and not runs_no_target"]
    command(sys.executable, "-m", "pytest", root / "tests" / file, *options, env=lowered)
