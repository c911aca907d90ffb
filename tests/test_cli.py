"""The command line's grammar, generating files, --verify and explain."""

import contextlib
import os
import random
import resource
import shutil
import stat
import subprocess

import pytest
from generated import outputs_of

COPY = "type item = f32\nkernel copy[N, D](in x: item[N, D], out y: item[N, D]) { y[n, d] = x[n, d] }\n"
TWICE = "kernel twice[COUNT](in x: f32[COUNT], out y: f32[COUNT]) { y[i] = 2 * x[i] }\n"
BROKEN = "kernel broken[N](in x: f32[N], out y: f32[N]) {\n  y[i] = xs[i]\n}\n"


@pytest.fixture(autouse=True)
def _specs(ckgen):
    ckgen.write("copy.ck", COPY)
    ckgen.write("twice.ck", TWICE)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_help_and_version(ckgen):
    assert ckgen("--help").stdout.startswith("Usage: ckgen ")
    assert ckgen("run", "-h").stdout == ckgen("--help").stdout
    assert ckgen("--version").stdout.startswith("ckgen 0.")


def test_the_manual_has_every_option(ckgen, root):
    options = {word.strip("[],") for word in ckgen("--help").stdout.split() if "--" in word}
    manual = (root / "docs" / "commands.md").read_text()
    assert len(options) > 5
    assert [option for option in options if f"`{option}" not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no spec"),
        ("run", "no spec"),
        ("copy.ck", "add -o DIR"),
        ("run copy.ck", "add -o DIR"),
        ("copy.ck -o", "-o needs a value"),
        ("copy.ck --output=", "--output needs a value"),
        ("copy.ck -o out -o other", "-o is given twice"),
        ("copy.ck -o out --verfy", "did you mean '--verify'"),
        ("copy.ck -o out --verify=yes", "takes no value"),
        ("copy.ck -o out -z", "unknown option '-z'"),
        ("copy.ck -o out -t avx5122", "did you mean 'avx512'"),
        ("copy.ck -o out -t c,", "unknown target ''"),
        ("bench copy.ck -t cuda --tune --emulate", "--tune times every strategy"),
        ("copy.ck -o out -t ref", "only 'ckgen run'"),
        ("check copy.ck --ninja", "--ninja does not apply"),
        ("copy.ck -o out -D item", "expected NAME=VALUE"),
        ("copy.ck -o out -D =f16", "expected NAME=VALUE"),
        ("copy.ck -o out --dump map", "--dump does not apply"),
        ("explian copy.ck", "did you mean 'explain'"),
        ("explain copy.ck N=4", "-D N=4"),
        ("check copy.ck -o out", "-o does not apply"),
        ("run copy.ck -o out --threads=-1", "--threads takes 1 to 4096"),
        ("run copy.ck -o out --threads=99999999999999999999", "--threads takes 1 to 4096"),
        ("copy.ck -o out --threads=2", "--threads does not apply"),
        ("copy.ck -o out -t jit", "only run, check and bench"),
        ("run copy.ck -o out -t c,jit", "one target"),
        ("run copy.ck -o out --verify", "--verify does not apply"),
        ("run copy.ck -o out -t c,avx2", "one target"),
        ("run copy.ck -o out -t c -t ref", "one target"),
        ("run copy.ck -o out x.npy", "expected NAME=VALUE"),
        ("run copy.ck -o out x=1 x=2", "'x' is given twice"),
    ],
)
def test_wrong_usage(ckgen, line, message):
    done = ckgen(*line.split(), status=2)
    assert done.stderr.startswith("ckgen: error: ")
    assert message in done.stderr
    assert done.stdout == ""
    assert not (ckgen.folder / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.ck", "cannot read 'absent.ck': No such file"),
        (".", "cannot read '.': Is a directory"),
        ("/dev/zero", "limit of 4 MiB"),
        ("copy.ck twice.ck -D CUONT=3", "did you mean 'COUNT'"),
        ("copy.ck -D real=f16", "no type or size 'real'"),
        ("copy.ck twice.ck -k twise", "did you mean 'twice'"),
        ("copy.ck -k absent", "absent"),
    ],
)
def test_faults(ckgen, line, message):
    done = ckgen(*line.split(), "-o", "out", status=1)
    assert done.stderr.startswith("ckgen: error: ")
    assert message in done.stderr
    assert not (ckgen.folder / "out").exists()


def test_a_spec_may_have_exactly_4_mib(ckgen):
    ckgen.write("big.ck", TWICE.ljust(4 << 20))
    ckgen("big.ck", "-t", "c", "-o", "out")
    ckgen.write("big.ck", TWICE.ljust((4 << 20) + 1))
    assert "4 MiB" in ckgen("big.ck", "-o", "out", status=1).stderr


def test_every_spelling_of_the_options_gives_the_same_files(ckgen):
    lines = [
        "copy.ck -o 0 -t c,avx2 -k copy -D item=f16 --prefix my_",
        "-o1 -tc -tavx2 -kcopy -Ditem=f64 -Ditem=f16 --prefix=my_ copy.ck",
        "--output=2 --target avx2,c --kernel=copy --define item=f16 --prefix my_ -- copy.ck",
    ]
    for line in lines:
        ckgen(*line.split())
    first = contents(ckgen.folder / "0")
    assert b"my_copy(const uint16_t *" in first["copy.h"]
    assert contents(ckgen.folder / "1") == contents(ckgen.folder / "2") == first


@pytest.mark.parametrize("name", ["-dash.ck", "run"])
def test_after_two_dashes_every_word_is_a_spec(ckgen, name):
    ckgen.write(name, TWICE)
    ckgen("-o", "out", "--", name)
    assert len(contents(ckgen.folder / "out")) == len(outputs_of("any"))


def test_several_specs_into_a_new_nested_folder(ckgen):
    done = ckgen("copy.ck", "twice.ck", "-D", "COUNT=8", "-o", "a/b/c/")
    assert (done.stdout, done.stderr) == ("", "")
    assert sorted(contents(ckgen.folder / "a/b/c")) == outputs_of("copy", "twice")


def test_k_picks_the_spec_that_has_the_kernel(ckgen):
    ckgen("copy.ck", "twice.ck", "-k", "twice", "-o", "out")
    assert sorted(contents(ckgen.folder / "out")) == outputs_of("twice")


def test_specs_whose_outputs_clash_are_refused(ckgen):
    ckgen.write("other/copy.ck", TWICE)
    assert "copy" in ckgen("copy.ck", "other/copy.ck", "-o", "out", status=1).stderr
    assert not (ckgen.folder / "out").exists()


def test_a_fault_in_the_last_spec_leaves_nothing(ckgen):
    ckgen.write("broken.ck", BROKEN)
    assert ckgen("copy.ck", "broken.ck", "-o", "out", status=1).stderr.startswith("broken.ck:2:10: error: ")
    assert not (ckgen.folder / "out").exists()


def test_only_changed_files_are_touched(ckgen):
    ckgen("copy.ck", "twice.ck", "-o", "out")
    for path in (ckgen.folder / "out").iterdir():
        os.utime(path, (1, 1))
    ckgen("copy.ck", "twice.ck", "-D", "item=f64", "-o", "out")
    touched = [path.name for path in (ckgen.folder / "out").iterdir() if path.stat().st_mtime != 1]
    assert sorted(touched) == outputs_of("copy")


def test_permissions_follow_the_umask_or_the_replaced_file(ckgen):
    ckgen.write("out/copy.c", "old").chmod(0o604)
    ckgen("copy.ck", "-o", "out", umask=0o027)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (ckgen.folder / "out").iterdir()}
    assert modes == dict.fromkeys(outputs_of("copy"), 0o640) | {"copy.c": 0o604}


def test_a_write_that_fails_late_replaces_nothing(ckgen):
    ckgen("copy.ck", "-o", "fresh")
    header, source = ((ckgen.folder / "fresh" / name).stat().st_size for name in ("copy.h", "copy.c"))
    assert header < source
    ckgen.write("out/copy.h", "old header")
    ckgen.write("out/copy.c", "old source")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (header, header))

    done = ckgen("copy.ck", "-o", "out", status=1, preexec_fn=limit_file_size)
    assert "cannot write 'out/copy.c': File too large" in done.stderr
    assert contents(ckgen.folder / "out") == {"copy.h": b"old header", "copy.c": b"old source"}


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
@pytest.mark.parametrize("options", [[], ["--verify"]])
def test_an_output_that_is_no_regular_file_is_refused(ckgen, make, options):
    header = ckgen.write("out/copy.h", "old")
    make(ckgen.folder / "out/copy.c")
    assert "'out/copy.c'" in ckgen("copy.ck", "-o", "out", *options, status=1).stderr
    assert header.read_text() == "old"


def test_a_file_in_place_of_the_folder_is_refused(ckgen):
    assert "Not a directory" in ckgen("copy.ck", "-o", "twice.ck", status=1).stderr


def test_a_spec_is_never_overwritten(ckgen):
    spec = ckgen.write("out/copy.c", TWICE)
    (ckgen.folder / "link.ck").symlink_to(spec)
    assert "would overwrite the spec 'link.ck'" in ckgen("copy.ck", "link.ck", "-o", "out", status=1).stderr
    assert contents(spec.parent) == {"copy.c": TWICE.encode()}


@pytest.mark.parametrize("line", ["--help", "explain copy.ck", "copy.ck -o out --verify"])
def test_a_full_standard_output_is_an_error(ckgen, line):
    with open("/dev/full", "w") as full:
        assert "cannot write to standard output" in ckgen(*line.split(), stdout=full, status=1).stderr


# --verify


def verify_and_patch(ckgen, tool, folder):
    """Applies the diff that --verify prints, which must write nothing itself, and gives the diff."""
    before = sorted((path, path.stat().st_mtime_ns) for path in ckgen.folder.rglob("*"))
    with open(ckgen.folder.with_suffix(".diff"), "w+b") as diff:
        assert "out of date" in ckgen("copy.ck", "-o", folder, "--verify", stdout=diff, status=1).stderr
        assert sorted((path, path.stat().st_mtime_ns) for path in ckgen.folder.rglob("*")) == before
        command = [tool("patch"), "-p0", "--batch", "--fuzz=0", "--input", diff.name]
        patched = subprocess.run(command, cwd=ckgen.folder, capture_output=True, check=True)
        assert b"Hunk" not in patched.stdout, "a hunk has the wrong line numbers"
        diff.seek(0)
        return diff.read()


def test_verify_is_silent_when_current(ckgen):
    ckgen("copy.ck", "-o", "out")
    ckgen.write("out/notes.txt", "not ours")
    done = ckgen("copy.ck", "-o", "out", "--verify")
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize("folder", ["out", "a/b", 'odd "name"\\\t here'])
def test_the_diff_creates_missing_files(ckgen, tool, folder):
    ckgen("copy.ck", "-o", "fresh")
    assert verify_and_patch(ckgen, tool, folder).startswith(b"--- /dev/null\n")
    assert contents(ckgen.folder / folder) == contents(ckgen.folder / "fresh")


def edit_at_random(text, seed):
    chance = random.Random(seed)
    lines = text.splitlines(keepends=True)
    for _ in range(chance.randint(1, 30)):
        at, source = chance.randrange(len(lines) + 1), chance.randrange(len(lines) + 1)
        lines[at : at + chance.randint(0, 4)] = lines[source : source + chance.randint(0, 9)]
    lines.insert(chance.randrange(len(lines) + 1), b"an edit\n")
    return b"".join(lines)


DAMAGE = {
    "empty": lambda text: b"",
    "no last line end": lambda text: text[:-1],
    "more at the end": lambda text: text + b"more",
    "more at the start": lambda text: b"more\n" + text,
    "reversed": lambda text: b"".join(reversed(text.splitlines(keepends=True))),
    "doubled": lambda text: text * 2,
    "carriage returns": lambda text: text.replace(b"\n", b"\r\n"),
    "binary": lambda text: text.replace(b"int", b"\xff\x00"),
    "a million lines": lambda text: b"".join(b"%d\n}\n" % n for n in range(500_000)),
} | {f"random {seed}": lambda text, seed=seed: edit_at_random(text, seed) for seed in range(20)}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_diff_repairs_a_file(ckgen, tool, damage):
    ckgen("copy.ck", "-o", "fresh")
    shutil.copytree(ckgen.folder / "fresh", ckgen.folder / "out")
    source = ckgen.folder / "out/copy.c"
    source.write_bytes(DAMAGE[damage](source.read_bytes()))
    verify_and_patch(ckgen, tool, "out")
    assert contents(ckgen.folder / "out") == contents(ckgen.folder / "fresh")


def test_distant_changes_get_small_hunks(ckgen, tool):
    ckgen("copy.ck", "-o", "out")
    source = ckgen.folder / "out/copy.c"
    lines = source.read_text().splitlines(keepends=True)
    lines[5] = lines[-6] = "an edit\n"
    source.write_text("".join(lines))
    markers = bytes(line[0] for line in verify_and_patch(ckgen, tool, "out").splitlines())
    assert markers == b"-+" + b"@   -+   " * 2


# explain


def test_explain_names_each_kernel_and_spec(ckgen):
    assert "twice" in ckgen("explain", "twice.ck").stdout
    both = ckgen("explain", "copy.ck", "twice.ck").stdout
    assert both.startswith("copy.ck:\n")
    assert "\ntwice.ck:\n" + ckgen("explain", "twice.ck").stdout in both


def test_each_pass_has_its_own_dump(ckgen):
    dumps = {ckgen("explain", "twice.ck", "--dump", name).stdout for name in ("check", "nest", "map", "lower")}
    assert len(dumps) == 4
    assert "lower" in ckgen("explain", "twice.ck", "--dump", "absent", status=2).stderr


def test_an_unknown_strategy_is_refused(ckgen):
    done = ckgen("copy.ck", "twice.ck", "--strategy", "absent", "-o", "out", status=None)
    assert done.returncode in (1, 2)
    assert "absent" in done.stderr
    assert not (ckgen.folder / "out").exists()


@pytest.mark.parametrize(
    ("words", "shown"), [("check copy.ck -t c", "call 2 of"), ("bench copy.ck N=9 -t c", "round 2 of")]
)
def test_progress_shows_only_on_a_terminal_and_is_erased(ckgen, words, shown):
    ckgen.write("copy.ck", "kernel copy[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] }")
    screen, terminal = os.openpty()
    ckgen(*words.split(), stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    said = b""
    with contextlib.suppress(OSError):
        while piece := os.read(screen, 4096):
            said += piece
    os.close(screen)
    assert f"copy: {shown}".encode() in said and said.endswith(b"\r\033[K")
    assert ckgen(*words.split(), env={"TERM": "xterm"}).stderr == ""
