"""ckgen, installed outside the sources, in other people's builds. Every path has a space in it."""

import os
import shlex
import shutil
import time

import pytest
from conftest import ROOT
from generated import command

CENTRED = "-1 0 1 -20 -10 30\n"


class Project:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        shutil.copytree(ROOT / "examples/builds", folder)
        (folder / "my specs").mkdir()
        self.spec = (folder / "center.ck").rename(folder / "my specs/center.ck")

    def __call__(self, *words):
        return command(*words, cwd=self.folder, env=self.environment)

    def edit(self, path, old, new):
        time.sleep(0.02)  # A file's time moves in ticks.
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def products(self):
        return {
            path: path.stat().st_mtime_ns for name in ("*.o", "*.a", "*.so", "main") for path in self.folder.rglob(name)
        }

    def follows_its_spec(self, build, run):
        build()
        assert run() == CENTRED
        before = self.products()
        self.edit(self.spec, "# Subtracts", "# Takes")
        for _ in range(2):
            build()
            assert self.products() == before
        self.edit(self.spec, "- mean[n]", "+ mean[n]")
        build()
        assert run() == "3 4 5 40 50 90\n"
        next(self.folder.rglob("center.c")).unlink()
        build()
        assert run() == "3 4 5 40 50 90\n"


@pytest.fixture
def project(installed, tmp_path):
    return Project(tmp_path / "my project", installed("the prefix")[1])


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_cmake(project, tool, generator):
    project.edit(
        project.folder / "CMakeLists.txt", "center.ck", "SHARED " * (generator == "Ninja") + '"my specs/center.ck"'
    )
    project(tool("cmake"), "-B", "my build", "-G", generator, "-DCMAKE_C_FLAGS=-ffast-math")
    project.follows_its_spec(lambda: project("cmake", "--build", "my build", "-j2"), lambda: project("my build/main"))


def test_cmake_with_options_devices_and_the_runtime(project, tool):
    (project.folder / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.16)
        project(example NONE)
        find_package(ckgen 0.1 REQUIRED)
        find_package(ckgen REQUIRED)
        ckgen_add_kernels(kernels "my specs/center.ck" "${{ckgen_SPECS}}/rmsnorm.ck"
          TARGETS c,metal et OPTIONS --prefix my_)
        foreach(library ckrt ckrt_static)
          add_executable(${{library}} "{ROOT}/examples/jit.c")
          target_link_libraries(${{library}} ckgen::${{library}})
        endforeach()""")
    project(tool("cmake"), "-B", "build", "-G", "Ninja")
    project("cmake", "--build", "build")
    assert {"my_center", "my_rmsnorm_metal", "my_center_et"} <= set(project("nm", "build/libkernels.a").split())
    assert project("build/ckrt") == project("build/ckrt_static") == "0.365 0.730 1.095 1.461\n"


def test_cmake_keeps_to_a_range_of_versions_and_is_found_again_after_a_function(project, tool):
    (project.folder / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.19)
        project(example C)
        function(find range wanted)
          find_package(ckgen ${range} QUIET)
          if(NOT ckgen_FOUND EQUAL wanted)
            message(FATAL_ERROR "${range} gives ${ckgen_FOUND}")
          endif()
        endfunction()
        find(0.0.1...0.0.9 0)
        find(0.0.1...<0.1.0 0)
        find(0.0.1...99 1)
        find_package(ckgen REQUIRED)
        ckgen_add_kernels(kernels "${ckgen_SPECS}/rmsnorm.ck")""")
    project(tool("cmake"), "-B", "build")


def test_make(project):
    project.edit(project.folder / "Makefile", "SPECS = .", r"SPECS = my\ specs")
    project.follows_its_spec(lambda: project("make"), lambda: project("./main"))


def test_ninja(project, tool):
    def run():
        project("cc", "-Imy out/c", "main.c", "my out/c/libkernels.a", "-o", project.folder.parent / "main")
        return project(project.folder.parent / "main")

    words = ["ckgen", "my specs/center.ck", "-o", "my out/./c/", "--ninja", "-D", "D=3", "-k", "center", "--fortran"]
    project(*words)
    project.follows_its_spec(lambda: project(tool("ninja"), "-C", "my out/c"), run)
    project(*words, "--verify")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    assert "no work to do" in project("ninja", "-C", "my out/c")


class Importer:
    """Gives a project's spec imports in folders with awkward names, and the project a second spec that has none."""

    def __init__(self, project, odd):
        self.project, self.included = project, project.folder / f"lib {odd}"
        self.beside = project.spec.parent / f"near {odd}/scale.ck"
        self.name = f"near {odd}/scale.ck"
        self.included.mkdir()
        self.beside.parent.mkdir()
        project.spec.with_name("other.ck").write_text("kernel other(in x: f32, out y: f32) { y = x }")

    def follows(self, build, run, sign_of_work=None):
        """`build` gives what it printed, which holds `sign_of_work` if ckgen ran."""
        project, deep = self.project, self.included / "factor.ck"

        def gives(factor):
            build()
            assert run().split() == [str(factor * int(value)) for value in CENTRED.split()]

        def is_idle():
            before, said = project.products(), build()
            return project.products() == before and not (sign_of_work and sign_of_work in said)

        gives(1)
        others = {path: time for path, time in project.products().items() if "other" in path.name}
        assert others and is_idle()
        deep.write_text("# Twice.\nconst factor = 2\n")
        self.beside.write_text('import "factor.ck"\nfn scaled(x) = factor * x\n')
        plain = project.spec.read_text()
        project.edit(project.spec, "x[n, d] - mean[n]\n}", f'scaled(x[n, d] - mean[n])\n}}\nimport "{self.name}"')
        gives(2)
        assert is_idle()
        project.edit(deep, "= 2", "= 3")
        gives(3)
        project.edit(self.beside, "factor * x", "2 * factor * x")
        gives(6)
        before = project.products()
        project.edit(deep, "Twice", "Thrice")
        build()
        assert project.products() == before

        kept = deep.read_text()
        deep.unlink()
        with pytest.raises(AssertionError, match="there is no 'factor.ck'"):
            build()
        deep.write_text(kept)
        gives(6)

        project.edit(project.spec, project.spec.read_text(), plain)
        shutil.rmtree(self.beside.parent)
        deep.unlink()
        gives(1)
        assert is_idle() and others.items() <= project.products().items()


ODD = "#1 $x (a) [b] 5%"


@pytest.mark.parametrize(
    ("generator", "odd", "sign"),
    # CMake drops the escapes of `#` and `$` from what it hands to Ninja, which then runs ckgen every time.
    [("Unix Makefiles", ODD, "Generating"), ("Ninja", "(a) [b] 5%", "Generating"), ("Ninja", ODD, None)],
)
def test_cmake_follows_imports(project, tool, generator, odd, sign):
    importer = Importer(project, odd)
    words = f'center.ck other.ck TARGETS c metal INCLUDE_DIRECTORIES "../{importer.included.name}"'
    project.edit(
        project.folder / "CMakeLists.txt", "ckgen_add_kernels(kernels center.ck)", 'add_subdirectory("my specs")'
    )
    project.spec.with_name("CMakeLists.txt").write_text(f"ckgen_add_kernels(kernels {words})")
    build = "my build (a=1)"
    project(tool("cmake"), "-B", build, "-G", generator)
    importer.follows(lambda: project("cmake", "--build", build), lambda: project(f"{build}/main"), sign)


def test_make_follows_imports(project):
    project.spec = project.spec.parent.rename(project.folder / "my #2 $y") / project.spec.name
    importer = Importer(project, ODD)
    project.edit(project.folder / "Makefile", "SPECS = .", r"SPECS = my\ \#2\ $$y")
    project.edit(project.folder / "Makefile", "c,avx2,avx512,neon", "c -I lib*")
    importer.follows(lambda: project("make", "main", "out/other.o"), lambda: project("./main"))


def test_ninja_follows_imports(project, tool):
    def run():
        project("cc", "-Iout", "main.c", "out/libkernels.a", "-o", project.folder.parent / "main")
        return project(project.folder.parent / "main")

    importer = Importer(project, ODD + " =;|")
    project("ckgen", *project.spec.parent.glob("*.ck"), "-o", "out", "-t", "c", "--ninja", "-I", importer.included.name)
    importer.follows(lambda: project(tool("ninja"), "-C", "out"), run, "ckgen ")


def test_verify_notices_an_import(ckgen):
    ckgen.write("lib/factor.ck", "const factor = 2.5")
    words = [ckgen.write("a.ck", 'import "factor.ck" kernel f(out y: f32) { y = factor }'), "-I", "lib", "-o", "out"]
    ckgen(*words)
    ckgen(*words, "--verify")
    ckgen.write("lib/factor.ck", "const factor = 3.5")
    assert "3.5" in ckgen(*words, "--verify", status=1).stdout


def test_a_depfile_may_be_in_a_new_folder_and_refuses_what_make_would_misread(ckgen):
    words = [ckgen.write("a.ck", 'import "b.ck" import "gates.ck" kernel f(out y: f32) { y = b }'), "-t", "c"]
    for folder in ("lib", "lib=2"):
        ckgen.write(f"{folder}/b.ck", "const b = 2")
    assert "'='" in ckgen(*words, "-I", "lib=2", "-o", "out", "--depfile", "deps/a.d", status=1).stderr
    assert not (ckgen.folder / "out").exists()
    ckgen(*words, "-I", "lib", "-o", "out", "--depfile", "deps/a.d")
    assert (ckgen.folder / "deps/a.d").read_text() == "deps/a.d out/a.h out/a.c: \\\n  lib/b.ck\nlib/b.ck:\n"


def test_ninja_keeps_names_as_text_on_every_target(ckgen, tool):
    for name in ("nvcc", "riscv64-unknown-elf-gcc"):
        tool(name)
    names = ["-a $(touch b) `c` '|:\"é", "plain"]
    for number, name in enumerate(names):
        ckgen.write(f"{name}.ck", f"kernel f{number}(in x: f32, out y: f32) {{ y = x }}")
    ckgen("-o", ".", "--ninja", "--prefix", "", "-t", "c,cuda,metal,et", "--", *(f"{name}.ck" for name in names))
    os.utime(ckgen.folder / "build.ninja", (0, 0))
    targets = ["libkernels.a", "cuda", "metal", "et"]
    command(tool("ninja"), *targets, cwd=ckgen.folder, env=os.environ | {"NVCCFLAGS": "-arch=sm_90"})
    command("ld", "-r", "--whole-archive", *ckgen.folder.glob("lib*.a"), "-o", ckgen.folder / "all.o")
    assert {"f0", "f0_cuda", "f1_cuda", "f0_metal", "f0_et"} <= set(command("nm", ckgen.folder / "all.o").split())
    assert (ckgen.folder / f"{names[0]}.elf").exists() and not (ckgen.folder / "b").exists()
    assert command("ninja", "-t", "commands", "metallib", cwd=ckgen.folder).count("xcrun") == 6
    assert (
        "line end"
        in ckgen(ckgen.write("a\nb/c.ck", "kernel f(out y: f32) { y = 1 }"), "-o", "d", "--ninja", status=1).stderr
    )


def test_ninja_spares_a_file_of_another_tool(ckgen):
    own = ckgen.write("build.ninja", "rule mine\n")
    said = ckgen(ROOT / "examples/builds/center.ck", "-o", ".", "--ninja", status=1).stderr
    assert "was not written by ckgen" in said and own.read_text() == "rule mine\n"
    assert list(ckgen.folder.iterdir()) == [own]


def test_pkg_config(project, tool):
    flags = shlex.split(project(tool("pkg-config"), "--cflags", "--libs", "ckrt"))
    (folder,), (program,) = (
        shlex.split(project("pkg-config", f"--variable={name}", "ckrt")) for name in ("libdir", "ckgen")
    )
    project("cc", ROOT / "examples/jit.c", *flags, f"-Wl,-rpath,{folder}")
    assert project("./a.out").startswith("0.365 ")
    assert project(program, "--version").split()[-1] == project("pkg-config", "--modversion", "ckrt").strip()


def test_checked_in_code_is_current_and_changes_little(ckgen):
    shutil.copytree(ROOT / "examples/review", ckgen.folder, dirs_exist_ok=True)
    words = ["gate.ck", "-t", "avx512,c", "-o", "generated", "--verify"]
    ckgen(*words)
    ckgen.write("gate.ck", (ckgen.folder / "gate.ck").read_text().replace("0.01", "0.2"))
    added = [line for line in ckgen(*words, status=1).stdout.splitlines() if line.startswith("+ ")]
    assert 0 < len(added) <= 10 and all("0.2" in line for line in added)
