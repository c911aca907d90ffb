"""Kernels inside real programs. tests/test_docs.py also runs the examples for ggml and for MPI as they stand."""

import os
import re
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from conftest import OPEN_MPI, ROOT
from generated import SHIPPED, command

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_tests(prefix, file, folder, environment):
    words = ["-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", f"--basetemp={folder}/tests", ROOT / file]
    command(prefix / "bin/python", *words, cwd=folder, env=environment)


def test_ggml_with_several_phases(hosts, tool, tmp_path):
    folder, environment = hosts
    lists = shutil.copytree(ROOT / "examples/ggml", tmp_path / "source") / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace('wkv7.ck")', 'wkv7.ck" TARGETS c OPTIONS --strategy trivial)'))
    command(tool("cmake"), "-S", lists.parent, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={folder}", env=environment)
    command("cmake", "--build", tmp_path, env=environment)
    assert command(tmp_path / "operators").count("differs from ggml's") == 6
    assert "phase == 1" in (tmp_path / "kernels.ckgen/rmsnorm.c").read_text()


@pytest.mark.parametrize("file", sorted(each.name for each in ROOT.glob("tests/python/test_*.py")))
def test_the_python_package(hosts, tmp_path, file):
    folder, environment = hosts
    run_tests(folder, f"tests/python/{file}", tmp_path, environment | {"CKGEN_CACHE": str(tmp_path)})


def test_whole_layers_match_pytorch(hosts, tmp_path):
    folder, environment = hosts
    environment = environment | {"CKGEN_CACHE": str(tmp_path)}
    said = command(folder / "bin/python", ROOT / "examples/pytorch/blocks.py", cwd=tmp_path, env=environment)
    assert re.findall(r"^(\d+) results and gradients", said, re.MULTILINE) == ["9", "16"]


def test_a_language_model_keeps_its_logits(hosts, tmp_path):
    folder, environment = hosts
    python, settings = folder / "bin/python", {"env": environment | {"CKGEN_CACHE": str(tmp_path)}, "cwd": tmp_path}
    files = "allow_patterns=['*.json', '*.safetensors'], ignore_patterns='*/*'"
    fetch = f"import huggingface_hub as hub; print(hub.snapshot_download('{MODEL}', {files}))"
    fetched = subprocess.run([python, "-c", fetch], capture_output=True, text=True, check=False, **settings)
    if fetched.returncode:
        warnings.warn(f"seeded weights stand in for {MODEL}: {fetched.stderr[-200:]}", stacklevel=1)
    model = "--seeded" if fetched.returncode else fetched.stdout.strip()
    assert "272 gradients" in command(python, ROOT / "examples/pytorch/llama.py", model, **settings)


def test_qwen3_next_trains_with_the_same_losses(hosts, tmp_path):
    folder, environment = hosts
    words = [ROOT / "examples/pytorch/qwen3_next.py", "--tokens", "70", "--width", "64"]
    said = command(folder / "bin/python", *words, cwd=tmp_path, env=environment | {"CKGEN_CACHE": str(tmp_path)})
    assert len(re.findall(r"^step \d", said, re.MULTILINE)) == 4


def test_the_llm_example(hosts, tmp_path):
    folder, environment = hosts
    source = shutil.copytree(ROOT / "examples/llm", tmp_path / "llm", ignore=shutil.ignore_patterns("llm", "build"))
    command("make", "-C", source, f"LLAMA={tmp_path}", "CFLAGS=-Wall -Wextra -Werror", env=environment)
    refused = subprocess.run([source / "llm", "chat", "any.gguf"], capture_output=True, text=True, check=False)
    assert "needs llama.cpp's tokenizer" in refused.stderr
    command("make", "-BC", source, f"LLAMA={folder}", "CFLAGS=-O2 -Wall -Wextra -Werror", env=environment)
    libraries = [f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-lllama"]
    command("cc", "-idirafter", folder / "include", ROOT / "tests/llm/rival.c", *libraries, "-o", tmp_path / "rival")
    programs = {"LLM": str(source / "llm"), "RIVAL": str(tmp_path / "rival"), "CKGEN_CACHE": str(tmp_path / "cache")}
    run_tests(folder, "tests/llm/checks.py", tmp_path, environment | programs)


def test_ranks_share_a_cache(installed, tool, ckgen):
    np.save(ckgen.folder / "x.npy", np.float32([[1, 2, 6]]))
    script = f'ckgen run "{ROOT}/examples/builds/center.ck" x=x.npy -t jit -o "rank$OMPI_COMM_WORLD_RANK"'
    environment = installed("prefix")[1] | {"CKGEN_CACHE": str(ckgen.folder / "cache")}
    command(tool("mpirun"), "-n", 4, "sh", "-c", script, cwd=ckgen.folder, env=environment)
    assert [np.load(path).tolist() for path in ckgen.folder.glob("rank*/y.npy")] == [[[-2, -1, 3]]] * 4
    assert len(list((ckgen.folder / "cache").iterdir())) == 2  # the variant, and the conditions that chose it


def test_poisson_converges_spectrally_as_plain_fortran_does(ckgen, tool):
    def error(order, kernels, ranks=2):
        program = ckgen.folder / f"{order}/poisson-{kernels}"
        settings = [f"ORDER={order}", f"BUILD={program.parent}", f"CKGEN={ckgen.path}", f"FC={tool('mpifort')}"]
        command("make", "-C", ROOT / "examples/poisson", *settings)
        said = command(tool("mpirun"), "-n", ranks, program, 3, 4, 5, env=os.environ | OPEN_MPI)
        report = dict(line.split()[:2] for line in said.splitlines())
        assert float(report["residual"]) <= 1e-13
        return float(report["error"])

    errors = {order: error(order, "ckgen") for order in (4, 7, 9)}
    assert errors[4] < 1e-3
    assert errors[7] < errors[4] / 5**3
    assert errors[9] < errors[7] / 5**2
    # What is left of the iteration's own error depends on the order of the sums.
    assert {order: error(order, "plain") for order in errors} == pytest.approx(errors, rel=0, abs=1e-12)
    for ranks in (1, 3, 6):  # no faces; slabs that differ, one with two faces; a rank without elements
        assert error(4, "ckgen", ranks) == pytest.approx(errors[4], rel=0, abs=1e-12)


def test_fortran_modules_declare_each_entry_whatever_the_names(ckgen, tool):
    long = "x" * 150
    odd = f"""kernel overlap[N, n](in _x, c_int, ck_overlap, share: f16[N, n] strided, in t, T: u8, out bytes: i64)
        {{ bytes = t }}
        kernel Overlap(out y: f64) {{ y = 1 }}  kernel odd_kernels(out y: f32) {{ y = 1 }}
        record r {{ a: u8 }}
        kernel p[packed](in bytes, c_bool: r[packed] packed, in {long}: bool[2] packed, out y: r) {{ y.a = 1 }}
        kernel {long}(in {long}a, {long}b: bf16, out y: i32[2]) {{ y[i] = 1 }}"""
    for spec in [ckgen.write("odd.ck", odd), ckgen.write("1 é.ck", "kernel f(out y: f32) { y = 1 }"), SHIPPED[0]]:
        ckgen(spec, "-t", "c,cuda", "--fortran", "-o", ".")
        flags = ["-std=f2003", "-Wall", "-Werror", "-fsyntax-only", "-fc-prototypes"]
        prototypes = command(tool("gfortran"), *flags, f"./{spec.stem}_fortran.f90", cwd=ckgen.folder)
        header = (ckgen.folder / f"{spec.stem}.h").read_text()
        assert set(re.findall(r" (ck_\w+) \(", prototypes)) == set(re.findall(r"(ck_\w+)\(", header))


def test_fortran_calls_both_forms(ckgen, tool):
    text = """kernel f[N, n](in x: f32[N, n] strided, in k: i32, out y: f32[N], out all: f64) {
      y[i] = k * sum(j: x[i, j])  all = N
    }"""
    ckgen(ckgen.write("f.ck", text), "-t", "c", "--fortran", "-o", ".")
    ckgen.write(
        "main.f90",
        """use ck_f_kernels
        real :: x(3, 2) = reshape([1, 2, 3, 4, 5, 6], [3, 2]), y(2), z(2)
        double precision :: all
        integer(1), allocatable :: room(:)
        if (ck_f(x, 10, y, all, -1_8, 2_8, 3_8) /= CK_BAD_SIZE .or. ck_f(x, 10, y, all, 2_8, 2_8, 3_8) /= 0) stop 1
        allocate(room(ck_f_workspace(2_8, 2_8, 2)))
        do i = 0, 2 * ck_f_phases(2_8, 2_8) - 1
          if (ck_f_share(x, 1, z, all, 2_8, 2_8, 3_8, room, size(room, kind=8), i / 2, mod(i, 2), 2) /= 0) stop 2
        end do
        print *, int(y), int(z), int(all)
        end""",
    )
    command(tool("gfortran"), "f_fortran.f90", "main.f90", "f.c", cwd=ckgen.folder)
    assert command(ckgen.folder / "a.out").split() == ["30", "90", "3", "9", "2"]


def test_fortran_passes_short_types_records_and_packed_inputs(ckgen, tool):
    text = """record pair { a: u8, b: i16 }
    kernel f[N](in a: i16[N], in b: u16, in keep: bool[N], in flip: bool, out c: u32[N], out even: bool[N],
                out pairs: pair[N] strided) {
      c[i] = b << 16  even[i] = keep[i] != flip  pairs[i].a = i + 1  pairs[i].b = a[i]
    }
    kernel g[N, K](in pairs: pair[N] packed, in w: f32[N, K] packed, out y: f32[N]) {
      y[n] = pairs[n].a * pairs[n].b * sum(k: w[n, k])
    }"""
    ckgen(ckgen.write("f.ck", text), "-t", "c", "--fortran", "-o", ".")
    ckgen.write(
        "main.f90",
        """use ck_f_kernels
        use iso_c_binding
        implicit none
        logical(c_bool) :: keep(2) = [.true., .false.], even(2)
        integer(c_int8_t) :: pairs(3, 2)
        integer(c_int8_t), allocatable :: packed_pairs(:), packed_w(:)
        integer :: c(2)
        real :: w(3, 2) = reshape([1, 2, 3, 4, 5, 6], [3, 2]), y(2)
        if (ck_f([-300_2, 7_2], -1_2, keep, .true._c_bool, c, even, pairs, 2_8, 3_8) /= 0) stop 1
        allocate(packed_pairs(ck_g_packed_bytes_pairs(2_8)), packed_w(ck_g_packed_bytes_w(2_8, 3_8)))
        if (ck_g_pack_pairs(pairs, 2_8, packed_pairs, size(packed_pairs, kind=8)) /= 0) stop 2
        if (ck_g_pack_w(w, 2_8, 3_8, packed_w, size(packed_w, kind=8) - 1) /= CK_NO_MEMORY) stop 3
        if (ck_g_pack_w(w, 2_8, 3_8, packed_w, size(packed_w, kind=8)) /= 0) stop 4
        if (ck_g(packed_pairs, packed_w, y, 2_8, 2_8) /= CK_BAD_PACKING) stop 5
        if (ck_g(packed_pairs, packed_w, y, 2_8, 3_8) /= 0) stop 6
        print *, c(1), even, pairs(1, :), transfer(pairs(2:3, 1), 0_2), int(y)
        end""",
    )
    command(tool("gfortran"), "f_fortran.f90", "main.f90", "f.c", cwd=ckgen.folder)
    assert command(ckgen.folder / "a.out").split() == ["-65536", "F", "T", "1", "2", "-300", "-1800", "210"]
