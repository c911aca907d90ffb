"""The runtime compiles only the variant that a call takes, which is the one that generated C takes."""

import itertools
import math
import re
from ctypes import byref, c_int64, c_void_p

import pytest
from ckrt import CC, JIT, Refusal
from generated import TARGETS, JitLibrary
from workloads import called_text, spec_of

OWN = {
    "pairs": """kernel pairs[N, D, K](in x: f32[N, D, K], out y: f32[N]) {
      specialize D = 2, 5
      specialize K = 7, 3
      y[n] = sum(d, k: x[n, d, k])
    }""",
    # The conditions of its classes compute with reals.
    "rooted": """kernel rooted[N, D](in x: f32[N, D], out y: f32[D]) {
      y[d] = sum(n < int(sqrt(N)): x[n, d] ?? 0)
    }""",
}
TARGET = TARGETS[-1]
LONGEST = 1100


def list_conditions(ckgen, spec, name, *options):
    """Those of each variant in turn, with the specialization apart, as `explain` prints them."""
    said = ckgen("explain", spec, "-k", name, "-t", TARGET, *options).stdout
    return re.findall(rf"^  {name} for {TARGET}((?:, \w+ = \d+)*)(?:, if (.*))?:$", said, re.MULTILINE)


def choose(conditions, sizes):
    for fixed, test in conditions:
        terms = [*fixed.replace("=", "==").split(", ")[1:], test.replace("&&", "and").replace("||", "or") or "True"]
        if all(eval(term, {"sqrt": math.sqrt}, sizes) for term in terms):
            return fixed, test
    raise AssertionError(sizes)


def list_calls(conditions, names):
    """Sizes on each side of every bound, the smallest calls first."""
    text = " ".join(itertools.chain(*conditions))

    def values(name):
        bounds = [int(bound) + step for bound in re.findall(rf"\b{name} [<>=]+ (\d+)", text) for step in (-1, 0, 1)]
        is_operand = re.search(rf"\b{name} \*|\* {name}\b|\({name}\)", text)
        return {3, *(value for value in bounds if 0 < value <= LONGEST), *([63, 64, 255, 256] if is_operand else [])}

    return [dict(zip(names, each)) for each in sorted(itertools.product(*map(values, names)), key=math.prod)]


def prepare(module, name, sizes):
    call = c_void_p()
    module.runtime("prepare", module.kernel(name), (c_int64 * len(sizes))(*sizes.values()), None, None, byref(call))
    module.runtime.library.ckrt_release(call)


def list_entries(cache):
    return {entry.name: entry.stat().st_ino for entry in cache.glob("*")}


@pytest.mark.parametrize("engine", [JIT, CC], ids=["jit", "cc"])
@pytest.mark.parametrize("name", ["matmul", "rmsnorm", "wkv7", *OWN])
def test_each_variant_is_made_by_its_first_call_and_then_cached(ckgen, build, jit, name, engine):
    strategy = "every-form" if name == "rooted" else None
    options = ["--strategy", strategy] if strategy else []
    library = build.library(OWN.get(name) or called_text(spec_of(name)), "-t", TARGET, "-k", name, *options)
    conditions, kernel = list_conditions(ckgen, library.spec, name, *options), library.kernels[name]
    if len(conditions) == 1:
        pytest.skip(f"one variant serves every call on {TARGET}")
    cache, firsts = ckgen.folder / "cache", {}

    def open_library():
        return JitLibrary(jit, library.spec.parent, TARGET, strategy=strategy, cache=cache, engine=engine)

    cold = open_library()
    cold.module.kernel(name)
    assert not list_entries(cache)
    for sizes in list_calls(conditions, kernel.sizes):
        firsts.setdefault(choose(conditions, sizes), sizes)
        prepare(cold.module, name, sizes)
        # An entry for each variant so far, and one for the conditions of each specialization.
        assert len(list_entries(cache)) == len(firsts) + len({fixed for fixed, _ in firsts}), sizes
    assert len(firsts) > 1

    # An entry that was made again would be another file.
    entries = list_entries(cache)
    for sizes in firsts.values():
        for compiled in (cold, open_library()):
            assert compiled.bits(name, sizes, kernel.sample(sizes)) == library.bits(name, sizes), sizes
        assert list_entries(cache) == entries, sizes


@pytest.fixture
def compiled(ckgen, build, jit, monkeypatch):
    """With no cache, and a C compiler that keeps each source, and fails while the file `broken` is there."""
    script = f"""cd "{ckgen.folder}"; [ ! -e broken ] || exit 3
    for word; do case $word in *.c) cat "$word" >>sources ;; esac; done; exec cc "$@"
    """
    ckgen.write("cc.sh", script)
    monkeypatch.setenv("CC", f"sh {ckgen.folder}/cc.sh")
    return JitLibrary(jit, build.source(OWN["pairs"], "-t", "c"), "c", cache="", engine=CC).module


def list_built(ckgen):
    return re.findall(r"^static void pairs_(c\w*)\(", (ckgen.folder / "sources").read_text(), re.MULTILINE)


def test_the_compiler_is_given_each_variant_alone_and_once(ckgen, compiled):
    for rows, depth, terms in [(4, 5, 7), (9, 5, 7), (4, 5, 4), (4, 9, 7), (1, 5, 7)]:
        prepare(compiled, "pairs", {"N": rows, "D": depth, "K": terms})
    assert list_built(ckgen) == ["c_D5_K7", "c"]


def test_a_variant_that_fails_spoils_no_other_and_is_tried_again(ckgen, compiled):
    first, second = {"N": 4, "D": 2, "K": 7}, {"N": 4, "D": 2, "K": 3}
    prepare(compiled, "pairs", first)
    ckgen.write("broken", "")
    with pytest.raises(Refusal, match=r"the C compiler .* failed on kernel 'pairs' \(status 3\)"):
        prepare(compiled, "pairs", second)
    prepare(compiled, "pairs", first)
    (ckgen.folder / "broken").unlink()
    prepare(compiled, "pairs", second)
    assert list_built(ckgen) == ["c_D2_K7", "c_D2_K3"]


def test_a_missing_compiler_is_reported_before_any_call(compiled, monkeypatch):
    monkeypatch.setenv("CC", "absent")
    with pytest.raises(Refusal, match="cannot run the C compiler 'absent'"):
        compiled.kernel("pairs")


def test_check_runs_a_failing_compiler_once(ckgen):
    ckgen.write("cc.sh", "echo run >>runs; echo no luck >&2; exit 3")
    done = ckgen("check", ckgen.write("k.ck", OWN["pairs"]), "-t", "c", env={"CC": "sh cc.sh"}, status=1)
    assert "(status 3)\nno luck" in done.stdout and (ckgen.folder / "runs").read_text() == "run\n"
