"""The output builds without warnings or special flags, links with other outputs, and runs on any x86-64 CPU."""

import platform

import pytest
from generated import DEVICE, SHIPPED, TARGETS, WARNINGS, command, read_header
from workloads import OWN_SPEC, WORKLOADS, called_text, kernel_of, spec_of

C_TYPES = {"f16": "uint16_t", "bf16": "uint16_t", "f32": "float", "f64": "double", "u8": "uint8_t"}
C_TYPES |= {f"i{bits}": f"int{bits}_t" for bits in (8, 32, 64)}
# Valid as C and as C++. Each tensor is an allocation of its own, exactly sized, for AddressSanitizer's sake.
SUPPORT = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *copy(const char *bytes, size_t count) { return memcpy(malloc(count), bytes, count); }

static void print(const char *title, int status, const void *data, size_t count) {
  uint64_t hash = 0;
  for (size_t at = 0; at < count; at++) hash = hash * 1099511628211u + ((const unsigned char *)data)[at];
  printf("%s: %d %llx\n", title, status, (unsigned long long)hash);
}
"""


def c_call(workload, kernel):
    """A block that makes one workload's call, and prints the status and a hash for each output."""
    sizes = WORKLOADS[workload][0]
    values = kernel.sample(sizes)
    before, after, arguments, strides = [], [], [], []
    for each in kernel.parameters:
        value, c_type = values[each.name], C_TYPES[each.type]
        arguments.append(str(value) if each.by_value else each.name)
        if not each.by_value:
            literal = "".join(f"\\{byte:o}" for byte in value.tobytes())
            before.append(f'{c_type} *{each.name} = ({c_type} *)copy("{literal}", {value.nbytes});')
            after += [f'print("{workload}", status, {each.name}, {value.nbytes});'] * each.written
            after.append(f"free({each.name});")
            strides += [step // value.itemsize for step in value.strides[:-1]] * each.strided
    arguments += [str(number) for number in [sizes[size] for size in kernel.sizes] + strides]
    return "\n".join(["{", *before, f"int status = ck_{kernel.name}({', '.join(arguments)});", *after, "}"])


def c_caller(*headers):
    """A program that runs every workload of these headers."""
    kernels = {name: kernel for header in headers for name, kernel in read_header(header.read_text()).items()}
    calls = [c_call(workload, kernels[kernel_of(workload)]) for workload in WORKLOADS if kernel_of(workload) in kernels]
    includes = [f'#include "{header}"' for header in headers * 2]
    return "\n".join([*includes, SUPPORT, "int main(void) {", *calls, "return 0;", "}\n"])


def shipped_program(build, compiler):
    """Every shipped spec's object in one program, which is C++ if the compiler is clang."""
    stems = [build.shipped(spec, compiler) / spec.stem for spec in SHIPPED]
    driver, source = ("clang++", "main.cc") if compiler == "clang" else (compiler, "main.c")

    def make(folder):
        (folder / source).write_text(c_caller(*(stem.with_suffix(".h") for stem in stems)))
        objects = [stem.with_suffix(".o") for stem in stems]
        command(driver, *WARNINGS, source, *objects, "-lsleef", "-lm", "-o", "main", cwd=folder)

    return build.once(("program", compiler), make) / "main"


def run_one_spec(build, folder, spec, target, *compiler):
    source = build.source(called_text(spec), "-t", target)
    (folder / "main.c").write_text(c_caller(source / "kernels.h"))
    command(*compiler, "main.c", source / "kernels.c", "-lm", "-o", "main", cwd=folder)
    return command(folder / "main")


@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.stem)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_shipped_specs_build_without_warnings(build, tool, compiler, spec):
    tool(compiler)
    symbols = command("nm", "-g", "--defined-only", build.shipped(spec, compiler) / f"{spec.stem}.o").split()[2::3]
    assert symbols and all(symbol.startswith("ck_") for symbol in symbols)


def test_outputs_link_together_and_both_compilers_give_the_same_bits(build, tool):
    tool("gcc"), tool("clang++")
    lines = command(shipped_program(build, "gcc")).splitlines()
    assert lines and all(": 0 " in line for line in lines)
    assert command(shipped_program(build, "clang")).splitlines() == lines


def test_the_example(build, root, tool, tmp_path):
    folder = build.shipped(root / "specs/rmsnorm.ck", "gcc")
    sources = (root / "examples/rmsnorm.c", folder / "rmsnorm.o")
    command(tool("gcc"), "-O2", *WARNINGS, "-I", folder, *sources, "-lm", "-o", tmp_path / "example")
    lines = command(tmp_path / "example").splitlines()
    assert lines[1].split() == [f"{product / 7.5**0.5:.4f}" for product in (1, 2, 6, 8)]
    assert lines[1:4] == lines[5:8]


@pytest.mark.parametrize("target", TARGETS)
def test_native_optimisation_changes_no_bit(build, tool, tmp_path, target):
    """These flags let a compiler fuse multiplies with adds, unless the output stops it."""
    for spec in [spec_of("silu")] + [OWN_SPEC] * (target == "c"):
        expected = run_one_spec(build, tmp_path, spec, target, tool("gcc"), "-O0")
        for compiler in ("gcc", "clang") if target == "c" else ("gcc",):
            assert run_one_spec(build, tmp_path, spec, target, tool(compiler), "-O3", "-march=native") == expected


@pytest.mark.parametrize("target", TARGETS)
def test_sanitizers_find_nothing(build, tool, tmp_path, target):
    """Masked accesses are not instrumented, and are left to the tests with guard pages. So vector code gets less."""
    specs = {spec_of(kernel_of(workload)) for workload in WORKLOADS} if target == "c" else {OWN_SPEC}
    for spec in sorted(specs):
        flags = ("-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
        lines = run_one_spec(build, tmp_path, spec, target, tool("gcc"), *flags).splitlines()
        assert lines and all(": 0 " in line for line in lines)


def test_fast_math_is_refused(build):
    source = build.source(OWN_SPEC.read_text(), "-t", "c") / "kernels.c"
    with pytest.raises(AssertionError, match="-fno-fast-math"):
        command("cc", "-ffast-math", "-fsyntax-only", source)


if platform.machine() == "x86_64":

    @pytest.mark.parametrize("cpu", ["Nehalem", "Haswell", "Haswell,-fma", "Haswell,-xsave"])
    def test_older_processors_get_code_that_they_can_run(build, tool, cpu):
        program = shipped_program(build, "gcc")
        output = command(tool("qemu-x86_64"), "-cpu", cpu, program)
        assert all(": 0 " in line for line in output.splitlines())
        # Portable code adds in another order, so the bits tell which code ran.
        assert (output == command(tool("qemu-x86_64"), "-cpu", "qemu64", program)) == (cpu != "Haswell")

    @pytest.mark.parametrize(("target", "cpu"), [("avx2", "Nehalem"), ("avx2", "Haswell,-f16c"), ("avx512", "Haswell")])
    def test_a_processor_that_runs_no_target_is_refused(ckgen, tool, target, cpu):
        ckgen(ckgen.write("one.ck", "kernel one[N](out y: f32[N]) { y[i] = 1 }"), "-t", target, "-o", ".")
        ckgen.write(
            "main.c",
            r"""#include "one.h"
            #include <stdio.h>
            int main(void) {
              float y[2] = {7, 7};
              printf("%d ", ck_one(y, 2));
              for (int share = 0; share < 2; share++) printf("%d ", ck_one_share(y, 2, NULL, 0, 0, share, 2));
              printf("%g %g", y[0], y[1]);
            }""",
        )
        command("cc", "main.c", "one.c", "-lm", "-o", "main", cwd=ckgen.folder)
        assert command(tool("qemu-x86_64"), "-cpu", cpu, ckgen.folder / "main") == f"{DEVICE} " * 3 + "7 7"
