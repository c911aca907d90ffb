"""`ckgen check`: it must pass sound code, and catch faulty code that a stand-in for the C compiler swaps in."""

import pytest

TWICE = "type item = f32\nkernel twice[N](in x: item[N], out y: item[N]) { %s y[i] = 2 * x[i] }\n"
SWAPPING_COMPILER = 'for word; do case $word in */kernel.c) cp swapped.c "$word" ;; esac; done; exec cc "$@"'

# Each would overflow, cancel or give only NaN on carelessly chosen inputs.
DELICATE = """
kernel running[T](in x: f32[T], out y: f32[T]) { carry s = 0.0  scan t < T { s = s + x[t]  y[t] = s } }

kernel growth[T, S](in a: f32[T, S, S], in start: f32[S], out end: f32[S]) {
  carry s[i] = start[i]
  scan t < T { s[i] = sum(j: a[t, i, j] * s[j]) + start[i] }
  end[i] = s[i]
}
kernel logarithms[N](in x: f32[N], out result: f32) { result = sum(i: log(x[i])) }
kernel far[N](in x: f32[N], out y: f32[N]) { y[i] = sqrt(x[i] - 10) }
kernel total[N](in x, z: f32[N], out result: f32) { result = sum(i: x[i] * z[i]) }
kernel product[N](in x: f32[N], out result: f32) { result = prod(i: x[i]) }
kernel quantise[N, D](in x: f32[N, D], out q: i8[N, D]) {
  let top[n] = max(d: abs(x[n, d]))
  q[n, d] = int(round(x[n, d] * 127 / top[n]))
}
kernel lookup[N, V](in table: f64[V], in at: i32[N], out y: f64[N]) { y[n] = table[at[n]] ?? 0 }
"""


def check_swapped(ckgen, statement, *options, status, prologue="", c_type="float", first="", spec=TWICE):
    """Checks TWICE with `statement` in place of its generated loop body, and gives what was printed."""
    ckgen.write("twice.ck", spec % prologue)
    ckgen.write("cc.sh", SWAPPING_COMPILER)
    ckgen.write(
        "swapped.c",
        f"""#include <math.h>
        #include <stdint.h>
        #include <stdio.h>
        const char ck_1_twice_signature[] = "";
        int64_t ck_1_twice_dispatch(void **arguments, int64_t *sizes, void *workspace, int64_t bytes, int phase) {{
          if (phase < 0) return phase == -2;
          const {c_type} *x = arguments[0];
          {c_type} *y = arguments[1];
          const int64_t N = sizes[0];
          {first};
          for (int64_t i = 0; i < N; i++) {{ {statement}; }}
          return 0;
        }}""",
    )
    return ckgen("check", "twice.ck", "-t", "c", *options, env={"CC": "sh cc.sh"}, status=status)


def sizes_tried(ckgen, *options, prologue=""):
    logging = 'fprintf(stderr, "%d\\n", (int)N)'
    done = check_swapped(ckgen, "y[i] = 2 * x[i]", *options, status=0, prologue=prologue, first=logging)
    return [int(line) for line in done.stderr.split()]


def test_every_target_is_checked_or_said_to_be_skipped(ckgen):
    ckgen.write("twice.ck", TWICE % "")
    lines = ckgen("check", "twice.ck").stdout.splitlines()
    rows = [line.split() for line in lines if line.startswith("twice")]
    skipped = [line.split()[0] for line in lines if "skipped" in line]
    assert sorted([row[1] for row in rows] + skipped) == ["avx2", "avx512", "c", "cuda", "et", "jit", "metal", "neon"]
    assert {(row[2], *row[4:]) for row in rows} == {("y", "0", "2e-05", "ok")}


@pytest.mark.parametrize("kernel", ["growth", "logarithms", "far", "total", "product", "quantise", "lookup", "running"])
def test_no_false_alarm(ckgen, kernel):
    ckgen.write("delicate.ck", DELICATE)
    assert " ok" in ckgen("check", "delicate.ck", "-k", kernel).stdout


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y[i] = 2.0005f * x[i]", "but the interpreter gives"),
        ("y[i] = N == 17 && i == 16 ? 0 : 2 * x[i]", "with N=17, y[16] is 0, but"),
        ("y[i] = i == 64 ? NAN : 2 * x[i]", "y[64] is nan"),
        ("y[i] = i == 1000 ? INFINITY : 2 * x[i]", "y[1000] is inf"),
        ("y[i] = 2 * fabsf(x[i])", "but the interpreter gives -"),
        ("if (i != 8) y[i] = 2 * x[i]", "y[8] is"),
        (
            "y[i] = 2 * x[i]; if (N == 33) return -5",
            "with N=33, kernel 'twice' returned -5, CK_NO_MEMORY",
        ),
    ],
)
def test_faulty_code_is_caught(ckgen, statement, message):
    done = check_swapped(ckgen, statement, status=1)
    assert "FAILED" in done.stdout
    assert message in done.stdout
    assert done.stderr.startswith("ckgen: error: 1 of 1 comparisons")


def test_only_a_strict_kernel_must_match_in_the_last_bit(ckgen):
    statement = "y[i] = nextafterf(2 * x[i], 9999)"
    assert "ok" in check_swapped(ckgen, statement, status=0).stdout
    assert "exact  FAILED" in check_swapped(ckgen, statement, status=1, prologue="numerics strict").stdout


def test_the_tolerance_follows_the_type(ckgen):
    single = check_swapped(ckgen, "y[i] = 2 * (float)x[i]", "-Ditem=f64", status=1, c_type="double")
    assert "1e-12  FAILED" in single.stdout
    off_by_one = check_swapped(ckgen, "y[i] = 2 * x[i] + (i == 99)", "-Ditem=i64", status=1, c_type="int64_t")
    assert "exact  FAILED" in off_by_one.stdout


def test_the_sizes_are_awkward_distinct_and_repeatable(ckgen):
    sizes = sizes_tried(ckgen, prologue="specialize N = 77, 5000")
    assert {0, 1, 7, 8, 9, 15, 16, 17, 63, 64, 65, 77, 5000} <= set(sizes)
    assert len(set(sizes)) == len(sizes)
    assert sizes_tried(ckgen, prologue="specialize N = 77, 5000") == sizes


@pytest.mark.parametrize(("option", "size"), [("N=1000003", 1000003), ("N=0", 0), ("-DN=40", 40)])
def test_a_given_size_is_kept(ckgen, option, size):
    assert sizes_tried(ckgen, option) == [size]


def test_sizes_are_found_for_a_narrow_require(ckgen):
    sizes = sizes_tried(ckgen, prologue="require N > 0 && N % 768 == 0")
    assert len(sizes) > 1
    assert all(size % 768 == 0 for size in sizes)


@pytest.mark.parametrize(
    ("prologue", "options", "message"),
    [
        ("require N == 123456789", [], "found no small sizes that kernel 'twice' accepts"),
        ("require N % 2 == 0", ["N=3"], "N % 2"),
        ("", ["COUNT=3"], "has a size 'COUNT'"),
        ("", ["N=x"], "size 'N' must be an integer"),
        ("", ["N=3", "-DN=4"], "size 'N' is 4 from -D, but 3"),
    ],
)
def test_sizes_that_cannot_be_used(ckgen, prologue, options, message):
    ckgen.write("twice.ck", TWICE % prologue)
    assert message in ckgen("check", "twice.ck", *options, status=1).stderr


def test_nan_against_nan_is_no_pass(ckgen):
    ckgen.write("never.ck", "kernel never[N](in x: f32[N], out y: f32[N]) { y[i] = sqrt(-1 - abs(x[i])) }")
    assert "every result was NaN" in ckgen("check", "never.ck", "-t", "c", status=1).stdout


def test_an_output_that_is_mostly_excused_is_no_pass(ckgen):
    text = """kernel noise[N, D](in x: f32[N, D], out y: f32[N]) {
      y[n] = sum(d: exp(x[n, d])) - sum(d < D: exp(x[n, D - 1 - d]))
    }"""
    done = ckgen("check", ckgen.write("noise.ck", text), "-t", "c", "N=50", "D=3000", status=1)
    assert "results are ill-conditioned, so too little could be compared" in done.stdout


def test_a_comparison_that_cannot_be_turned_is_named(ckgen):
    text = "kernel k[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] * x[i] < -1 ? 5 : x[i] > 99 ? 2 : 3 }"
    said = ckgen("check", ckgen.write("k.ck", text), "-t", "c").stdout
    assert "1 comparison went only one way, the first being x[i] * x[i] < -1" in said


# Each holds one 1.375, which the compiler's stand-in changes by a thousandth or more.
PLANTED = {
    "tiny_gradient": "y[n, d] = 1.375 * x[n, d] * x[n, d] * 1e-12",
    "under_a_mask": "y[n, d] = d > n ? -1e9 : 1.375 * x[n, d]",
    "nearly_all_masked": "y[n, d] = 1.375 * x[n, d] + (d == n ? 0 : -1e4)",
    "beside_huge_values": "y[n, d] = x[n, d] < -3 ? 1.375 * exp(4 * x[n, d]) : exp(x[n, d])",
    "past_a_threshold": "y[n, d] = x[n, d] > 6.5 ? 1.375 : x[n, d]",
    "far_below": "y[n, d] = x[n, d] < -1e7 ? 1.375 : x[n, d]",
    "near_zero": "y[n, d] = abs(x[n, d]) < 1e-6 ? 1.375 : x[n, d]",
    "at_one_value": "y[n, d] = x[n, d] == 12.5 ? 1.375 : x[n, d]",
    "at_infinity": "y[n, d] = max(j: x[n, j]) == -inf ? 1.375 : x[n, d]",
    "in_a_band": "y[n, d] = x[n, d] > 20 && x[n, d] < 40 ? 1.375 : x[n, d]",
    "behind_a_function": "y[n, d] = softplus(x[n, d]) > 300 ? 1.375 : x[n, d]",
    "behind_a_sum": "y[n, d] = sum(j: x[n, j] * x[n, j]) < 1e-8 && D > 1 ? 1.375 : x[n, d]",
    "in_a_clamp": "y[n, d] = min(x[n, d], 1.375 * 1024)",
    "at_a_marker": "y[n, d] = at[n] == -100 ? 1.375 : x[n, d]",
    "at_a_large_subscript": "y[n, d] = x[n, d] * (at[n] > 1000 && at[n] < D ? 1.375 * (x[n, at[n]] ?? 0) : 1)",
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found(ckgen, name):
    text = (
        f"kernel f[N, D](in x: f32[N, D], in at: i32[N], out y: f32[N, D]) {{ {PLANTED[name]} }} kernel g = grad(f, x)"
    )
    words = ["check", ckgen.write("f.ck", text), "-k", "g" if "gradient" in name else "f", "-t", "c"]
    ckgen(*words)
    edit = "s/1\\.375f/1.377f/g; s/1408\\.0f/1410.0f/g"
    ckgen.write("cc.sh", f"""for word; do case $word in *.c) sed -i '{edit}' "$word" ;; esac; done; exec cc "$@" """)
    assert "but the interpreter gives" in ckgen(*words, env={"CC": "sh cc.sh"}, status=1).stdout


@pytest.mark.parametrize(
    ("body", "statement"),
    [
        ("max(x[i], 0) + log1p(exp(-abs(x[i])))", "log1pf(expf(x[i]))"),
        ("1 / (1 + exp(-x[i]))", "expf(x[i]) / (1 + expf(x[i]))"),
        ("round(16 * x[i])", "roundf(16 * x[i])"),
        ("x[i] > 0.3 ? 1.0 : 0.0", "x[i] >= 0.3f"),
        ("max(j: x[j])", "0; for (int j = 0; j < N; j++) y[i] = N < 9 && !j ? x[0] : fmaxf(y[i], x[j])"),
    ],
)
def test_faults_that_only_odd_inputs_show(ckgen, body, statement):
    check_swapped(ckgen, f"y[i] = {statement}", "N=99", status=1, spec=TWICE.replace("2 * x[i]", body))


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = min(sum(j < at[i]: x[i]), 1e9)",
        "y[i] = sum(j < at[i]: x[j // 1000000] ?? 0)",
        "carry s[i] = x[i]  carry v[i < N] = 0.0  scan t < 4 * N { v[i] = v[i] - sin(s[i])  s[i] = s[i] + v[i] / 2 }"
        "  y[i] = i < 9 ? s[i] : x[i]",
    ],
)
def test_extents_from_data_and_chaos_raise_no_alarm(ckgen, body):
    text = f"kernel k[N](in x: f32[N], in at: i32[N], out y: f32[N]) {{ {body} }}"
    ckgen("check", ckgen.write("k.ck", text), "-t", "jit", "N=300")


def test_gelu_is_held_to_its_own_bound(ckgen):
    ckgen("check", ckgen.write("gelu.ck", "kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = gelu(x[i]) }"), "-t", "c")
