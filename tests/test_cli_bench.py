"""`ckgen bench`: what it counts, and how its figures follow from one another. No test depends on a time."""

import json

import pytest

SCALE = "kernel scale[N, D](in x: f32[N, D], in by: f32, out y: f32[N, D]) { y[n, d] = x[n, d] * by }"


def bench(ckgen, text, *words):
    return json.loads(ckgen("bench", ckgen.write("bench.ck", text), "--json", *words).stdout)


def test_the_figures_agree(ckgen):
    report = bench(ckgen, SCALE, "N=3", "-D", "D=100")
    assert (report["kernel"], report["sizes"]) == ("scale", {"N": 3, "D": 100})
    assert (report["bytes"], report["operations"]) == (2404, 300)
    assert 0 < report["fastest_seconds"] <= report["seconds"] <= report["slowest_seconds"]
    times = {
        "bandwidth": 2404e-9 / report["copy_gb_per_second"],
        "arithmetic": 300e-9 / report["peak_gflop_per_second"],
    }
    derived = {
        "gb_per_second": 2404e-9 / report["seconds"],
        "gflop_per_second": 300e-9 / report["seconds"],
        "limit_seconds": max(times.values()),
        "share": times[report["bound"]] / report["seconds"],
    }
    assert {name: report[name] for name in derived} == pytest.approx(derived, rel=1e-4)


def test_tuning_times_the_choice_each_strategy_and_fixed_sizes(ckgen):
    report = bench(ckgen, SCALE, "N=3", "D=100", "-t", "jit", "--tune")
    times = report["strategies"]
    assert {"scalar", "trivial"} <= set(times)
    assert report["winner"] == min(times, key=times.get)
    assert min(report["chosen_seconds"], report["fixed_seconds"], *times.values()) > 0


def test_tuning_sets_each_time_beside_the_chosen_one(ckgen):
    lines = ckgen("bench", ckgen.write("bench.ck", SCALE), "N=3", "D=100", "-t", "jit", "--tune").stdout.splitlines()
    ratios = {line[:20].strip(): float(line.split()[-1]) for line in lines[1:-1]}
    assert ratios["as chosen"] == 1
    assert {"sizes fixed by -D", "scalar", "trivial"} <= set(ratios)
    assert lines[-1].startswith(("To pin the fastest: --strategy ", "No strategy is clearly faster"))


def test_the_text_has_every_figure(ckgen):
    lines = ckgen("bench", ckgen.write("bench.ck", SCALE), "N=3", "D=100", "-t", "c").stdout.splitlines()
    assert lines[0] == "scale on c at N=3 D=100"
    parts = ["a call (median of", "GB/s (2404 bytes;", "GFLOP/s (300 operations; f32", "% of the limit"]
    assert len(lines) == 5
    assert all(part in line for part, line in zip(parts, lines[1:]))


@pytest.mark.parametrize(
    ("body", "operations"),
    [
        ("y[i] = -x[i]", 0),
        ("y[i] = fma(x[i], x[i], gelu(x[i])) + gelu(x[i])", 4 * 10),
        ("y[i] = x[i] * exp(x[0])", 10 + 1),
        ("y[i] = sum(j, k: x[j] * x[k]) + x[i]", 2 * 100 + 10),
        ("y[i] = sum(j < i + 1: x[j] * x[i])", 2 * 55),
        ("carry c = 0.5  scan t < N { c = c * c + x[t]  y[t] = c }", 2 * 10),
        ("y[i < N] = sum(j < int(x[i] * 4): x[j] ?? 0)", None),
    ],
)
def test_operations(ckgen, body, operations):
    report = bench(ckgen, f"kernel k[N](in x: f32[N], out y: f32[N]) {{ {body} }}", "N=10", "-t", "c")
    assert report["operations"] == operations
    assert (report["gflop_per_second"] is None) == (operations is None)


@pytest.mark.parametrize("factor", ["1024", "0x1p-10"])
def test_an_inout_counts_twice_and_does_not_drift(ckgen, factor):
    report = bench(ckgen, f"kernel k[N](inout s: f64[N]) {{ s[i] = s[i] * {factor} }}", "N=64", "-t", "c")
    assert report["bytes"] == 2 * 8 * 64
    assert 1 <= report["batch"] <= 6


def test_empty_tensors(ckgen):
    report = bench(ckgen, "kernel k[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] + 1 }", "N=0", "-t", "c")
    assert (report["bytes"], report["operations"], report["share"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 1, "needs a value for each size: add N=NUMBER D=NUMBER"),
        ("N=1 D=1 by=2", 1, "has no size 'by' (it has N, D)"),
        ("N=-1 D=1", 1, "size 'N' must be an integer"),
        ("N=1 D=2 -D D=3", 1, "cannot run at N = 1, D = 2"),
        ("N=1 D", 2, "expected NAME=VALUE, not 'D'"),
        ("N=1 D=1 -t c,avx2", 2, "'ckgen bench' takes one target"),
        ("N=1 D=1 -t ref", 2, "only 'ckgen run' and 'ckgen check' take"),
        ("N=1 D=1 --strategy fastest", None, "fastest"),
    ],
)
def test_refusals(ckgen, words, status, message):
    done = ckgen("bench", ckgen.write("bench.ck", SCALE), *words.split(), status=status)
    assert done.returncode
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.parametrize(
    ("body", "least", "most"),
    [
        ("y[n] = x[at[n]] ?? 0", 0, 999),
        ("y[n] = x[4 * at[n] + 1] ?? 0", 0, 249),
        ("y[n] = sum(l < at[n] + 1: x[l] ?? 0)", 999, 999),
        ("let end[n] = at[n]  y[n] = sum(l: l < end[n] ? x[l] : 0)", 999, 999),
        ("y[n] = sum(k < (at[n + 1] ?? 0) - at[n]: x[at[n] + k] ?? 0)", 0, 999),
    ],
)
def test_integers_reach_all_of_the_data(ckgen, body, least, most):
    """The compiler's stand-in makes the kernel print its subscripts."""
    text = f"kernel k[N, L](in at: i32[N], in x: f32[L], out y: f32[N]) {{ {body} }}"
    ckgen.write(
        "print.c",
        """#include <stdint.h>
        #include <stdio.h>
        #include <unistd.h>
        const char ck_1_k_signature[] = "";
        int64_t ck_1_k_dispatch(void **arguments, int64_t *sizes, void *workspace, int64_t bytes, int phase) {
          if (phase < 0) return phase == -2;
          for (int n = 0; n < 1000; n++) fprintf(stderr, "%d ", ((int *)arguments[0])[n]);
          _exit(0);
        }""",
    )
    ckgen.write("cc.sh", 'for word; do case $word in */kernel.c) cp print.c "$word" ;; esac; done; exec cc "$@"')
    said = ckgen("bench", ckgen.write("k.ck", text), "N=1000", "L=1000", "-t", "c", env={"CC": "sh cc.sh"}).stderr
    values = [int(word) for word in said.split()]
    assert least <= min(values) <= least + 9 and most - 9 <= max(values) <= most
    assert "k <" not in body or values == sorted(values)
