"""configure and the Makefile, on copies of the source tree."""

import os
import shutil
import subprocess
import tarfile

import pytest
from generated import outputs_of

SOURCES = [
    "configure",
    "Makefile.in",
    "gen",
    "runtime",
    "specs",
    "docs",
    "README.md",
    "CHANGELOG.md",
    "packaging",
    "examples",
]

# A `make check` that runs these tests must not pass its own settings to the builds below.
INHERITED = {"MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR", "CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "LIBS"}


def call(folder, *words, status=0, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in INHERITED} | variables
    done = subprocess.run(
        [str(word) for word in words], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def copy_sources(root, folder):
    folder.mkdir()
    for name in SOURCES:
        if (root / name).is_dir():
            shutil.copytree(root / name, folder / name, ignore=shutil.ignore_patterns("*.bytes"))
        else:
            shutil.copy2(root / name, folder / name)
    return folder


def files_in(folder):
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_help_and_version_write_nothing(root, tmp_path, ckgen):
    assert "--prefix=DIR" in call(tmp_path, root / "configure", "--help")
    assert call(tmp_path, root / "configure", "--version").split()[-1] == ckgen("--version").stdout.split()[-1]
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--frobnicate", "unrecognized option: --frobnicate"),
        ("stray", "unexpected argument"),
        ("--prefix", "needs a value"),
        ("--prefix=relative", "absolute path"),
        ("--srcdir=absent", "the sources are not in"),
        ("--with-llvm=absent", "found no LLVM"),
        ("CC=false", "'false' cannot build"),
        ("CFLAGS=--absent-flag", "cannot build"),
        ("--host=absent-linux", "'absent-linux-gcc' cannot build"),
    ],
)
def test_configure_refuses(root, tmp_path, argument, message):
    assert message in call(tmp_path, root / "configure", argument, status=1)
    assert set(files_in(tmp_path)) <= {"config.log"}


def test_configure_reports_and_takes_a_packagers_arguments(root, tmp_path):
    arguments = ["--build=any", "--host=any", "--libdir=${prefix}/lib", "--mandir", "/m", "--disable-silent-rules"]
    said = call(tmp_path, root / "configure", *arguments, "RE2C=absent", "PYTHON=absent")
    for line in ["C compiler: cc", "re2c:       not found", "SLEEF: ", "Python:     none", "warning: unrecognized"]:
        assert line in said
    assert set(files_in(tmp_path)) == {"Makefile", "config.log", "config.status"}


def test_config_status_remembers_arguments_and_environment(root, tmp_path):
    flags = "-O1 -DTEXT='\"a|b & c\\\\\"'"
    call(tmp_path, root / "configure", f"CFLAGS={flags}", CFLAGS="-O3", CPPFLAGS="-DFROM_ENVIRONMENT")
    makefile = (tmp_path / "Makefile").read_text()
    assert f"\nCFLAGS = {flags}\nCPPFLAGS = -DFROM_ENVIRONMENT\n" in makefile
    for arguments in ([], ["--recheck"]):
        (tmp_path / "Makefile").unlink()
        call(tmp_path, "./config.status", *arguments, LIBS="-lunwanted")
        assert (tmp_path / "Makefile").read_text() == makefile


def test_a_build_in_the_tree_and_another_outside_it(root, tmp_path):
    """One long story, because each build takes a while."""
    source = copy_sources(root, tmp_path / "the sources")
    (source / "gen/front/lex.re").touch()  # newer than lex.c, as after any checkout
    pristine = files_in(source)
    settings = ["CFLAGS=-O0", "RE2C=false"]
    call(source, "./configure", "--without-llvm", *settings)
    call(source, "make", "-j2")
    assert not (source / "ckgen-llvm.so").exists()
    call(tmp_path, "cc", f"-I{source}/gen", f"-I{source}/runtime", root / "examples/jit.c", source / "libckrt.a", "-lm")
    assert call(tmp_path, "./a.out", CKGEN_PLUGINS=str(source)).startswith("0.365 ")
    assert "neither LLVM nor a C compiler" in call(
        tmp_path, "./a.out", CKGEN_PLUGINS=str(source), CC="absent", status=1
    )

    # The second build must neither use nor change the products of the first.
    for product in [*source.rglob("*.o"), *source.rglob("*.bytes")]:
        product.write_text("spoilt")
    before = files_in(source)
    build = tmp_path / "build"
    build.mkdir()
    call(build, "../the sources/configure", "--prefix=/opt/c k", "--docdir=/manual", *settings)
    call(build, "make", "-j2")
    call(build, "make", "--question", "ckgen")
    assert files_in(source) == before

    def rebuilt_after(name):
        commands = call(build, "make", "--dry-run", "--what-if", f"source.link/{name}")
        return {word for word in commands.split() if word.endswith(".o") and f"-c -o {word}" in commands}

    assert rebuilt_after("runtime/cli/diff.h") == {"obj/runtime/cli/diff.o", "obj/runtime/cli/generate.o"}
    assert rebuilt_after("gen/prelude.ck") == {"obj/gen/spec.o", "obj/runtime/cache.o"}
    embedded = (build / "gen/prelude.ck.bytes").read_text().split(",")
    assert bytes(map(int, embedded[:-1])) == (source / "gen/prelude.ck").read_bytes()

    stage = tmp_path / "stage"
    call(build, "make", "install", f"DESTDIR={stage}")
    installed = stage / "opt/c k"
    assert (stage / "manual/docs/commands.md").is_file()
    hidden = source.rename(tmp_path / "hidden")
    call(tmp_path, installed / "bin/ckgen", installed / "share/ckgen/specs/wkv7.ck", "-o", "out")
    assert sorted(files_in(tmp_path / "out")) == outputs_of("wkv7")
    linking = [f"-I{installed}/include", f"-L{installed}/lib", f"-Wl,-rpath,{installed}/lib", "-lckrt"]
    call(tmp_path, "cc", root / "examples/jit.c", *linking)
    compiler = "absent" if (installed / "lib/ckgen-llvm.so").exists() else "cc"
    assert call(tmp_path, "./a.out", CC=compiler).startswith("0.365 ")
    call(tmp_path, installed / "bin/ckgen", "check", root / "specs/wkv7.ck", "-t", "jit-c", "S=3", CC=compiler)
    hidden.rename(source)
    assert (installed / "share/man/man1/ckgen.1").is_file()
    assert str(stage) not in (installed / "lib/pkgconfig/ckrt.pc").read_text()
    call(tmp_path, "cmake", "-S", root / "examples/builds", "-B", "staged", f"-DCMAKE_PREFIX_PATH={installed}")
    call(tmp_path, "cmake", "--build", "staged", "--target", "kernels_generate")
    (stage / "manual/mine").mkdir()
    call(build, "make", "uninstall", DESTDIR=str(stage))
    assert list((stage / "manual").iterdir()) == [stage / "manual/mine"] and not (installed / "share/ckgen").exists()
    assert files_in(stage) == {}

    call(build, "make", "distclean")
    assert list(build.iterdir()) == []
    call(source, "make", "distclean")
    assert files_in(source) == pristine


def test_the_tarball_has_the_sources_and_no_products(root, tmp_path):
    def distribute(source):
        call(tmp_path, source / "configure", "--without-llvm", "PYTHON=absent")
        call(tmp_path, "make", "dist")
        (tarball,) = tmp_path.glob("ckgen-*.tar.gz")
        with tarfile.open(tarball) as archive:
            return tarball, {each.name.split("/", 1)[1] for each in archive if each.isfile()}

    tarball, names = distribute(root)
    if (root / ".git").exists():
        assert names >= set(call(root, "git", "-c", "safe.directory=*", "ls-files").splitlines())
    call(tmp_path, "tar", "-xf", tarball)
    unpacked = tmp_path / tarball.name.removesuffix(".tar.gz")
    for name in ["examples/builds/out/center.c", "examples/b/CMakeCache.txt", "gen/prelude.ck.bytes"]:
        (unpacked / name).parent.mkdir(exist_ok=True)
        (unpacked / name).touch()
    assert distribute(unpacked)[1] == names


def test_make_lexer_repairs_a_stale_lexer(root, tmp_path, tool):
    source = copy_sources(root, tmp_path / "source")
    call(source, "./configure", f"RE2C={tool('re2c')}")
    (source / "gen/front/lex.c").write_text("stale\n")
    assert "-stale" in call(source, "make", "check-lexer", status=2)
    call(source, "make", "lexer")
    call(source, "make", "check-lexer")
