"""A bad spec gets a position, a message in its own names, the source line and a caret."""

import re

import pytest

HEAD = "kernel f[N, M](in x: f32[N], in other: f32[M], in at: i32[N], out y: f32[N]) {\n"
TAIL = "kernel f(out y: f32) { y = 1 }"
RECORD = "record r { scale: f16, q: u8[4] }\n"
ROWS = "kernel f[A](in x: f32[A, 3], out y: f32[2, 3])"
PAIR = "kernel pair[K](in a, b: f32[K], out c: f32[K]) { c[k] = a[k] + b[k] }\n"

# Bodies for HEAD. The caret belongs under the character after the §.
BAD_BODIES = [
    ("y[i] = x[i] §@ 2", "unexpected character '@'"),
    ("y[i] = x[i] §^ 2", "write a power as pow(x, y)"),
    ("y[i] = §~(x[i] > 0)", "write '!'"),
    ("y = §softmax(x)", "unknown kernel 'softmax'; to use the shipped one, add import \"transformer.ck\""),
    ("y[i] = §uniform(1, 2, i)", 'add import "random.ck"'),
    ("y[i] = sum(j in i - 1..i + 2: x[§j])", "as in x[j] ?? 0"),
    ("y[i] = x[i] §× 2", "unexpected character '×'"),
    ("y[i] = 0 y[i] §-= x[i]", "write += -(...)"),
    ("y[i §in 1..N] = 0", "store to a part"),
    ("y[i] = §x[i] % 1.0", "x - y * floor(x / y)"),
    ("y[i] = §1.5f", "malformed number '1.5f'"),
    ("y[i] = §99999999999999999999", "does not fit 64 bits"),
    ("y[i] = §1e999", "too large for f64"),
    ("y[i] = x[i] + §* 2", "expected an expression, but found '*'"),
    ("y[i] = (x[i] + 1§]", "expected ')', but found ']'"),
    ("y[i] = 0 < i §< 3", "comparisons do not chain"),
    ("y[i] = i & 1 §+ 2", "needs parentheses"),
    ("y[i] = i | 1 §<< 2", "needs parentheses"),
    ("y[i] = (i + 1) §?? 0", "needs a tensor read on its left"),
    ("y[i] = i ? 1 §; ", "expected ':'"),
    ("let §scan = 1", "'scan'"),
    ("numerics §fast", "expected 'strict'"),
    ("y[i] = §othre[0]", "unknown name 'othre'; did you mean 'other'?"),
    ("y[i] = §sigmod(x[i])", "unknown function 'sigmod'; did you mean 'sigmoid'?"),
    ("y[i] = §summ(j: x[j])", "did you mean 'sum'?"),
    ("y[i] = x[i] §x[i]", "expected an operator or the end of the statement"),
    ("y[i] = x[i] // scale §by one", "a comment starts with '#'"),
    ("y[i] = if §x[i] then 1", "condition ? a : b"),
    ("y[i] = x[i] §** 2", "pow(x, y)"),
    ("y[i] = x[i]§[i]", "one pair of brackets"),
    ("y[i] = sum(j §<= i: x[j])", "'j < ... + 1'"),
    ("y[i] = §mean(j: x[j])", "write sum(i: x[i]) / N"),
    ("y[i] = §f64(x[i])", "this kernel works in f32"),
    ("y[i] = i > 0 ? x[§i - 1] : 0", "even in an arm of '?:'"),
    ("require N §= 2", "'=='"),
    ("y[i] = §sum(x[i])", "'sum' needs an index"),
    ("y[i] = §x(i)", "'x' is a tensor, not a function"),
    ("y[i] = §N[i]", "'N' is a size, so it takes no subscripts"),
    ("y[i] = §x[i, i]", "'x'"),
    ("y[i] = §exp(1, 2)", "'exp'"),
    ("y[i] = x[§i / 2]", "'//' is integer division"),
    ("y[i] = §x[i] % 2", "an operand of '%' must be an integer"),
    ("y[i] = §argmax(j, k: x[j] * x[k])", "'argmax' takes one index, not 2"),
    ("y[i] = other[§i]", "index 'i' runs to M in 'other', but to N in 'y'"),
    ("y[i] = sum(§j: j)", "index 'j' has no extent"),
    ("y[i] = sum(§i: x[i])", "index 'i' reuses the name of another index"),
    ("y[i] = sum(§M: x[M])", "index 'M' reuses the name of a size"),
    ("y[i] = x[§i + 1]", "reaches N, but the dimension is N"),
    ("y[i] = i > 0 ? x[§i - 1] : 0", "goes down to -1"),
    ("y[i] = x[§at[i]]", "depends on data; "),
    ("y[i] = §y[i]", "'y' is an 'out' that is not yet full"),
    ("§y[i] += 1", "'y'"),
    ("§y[0] = 1", "the constant 0 cannot cover a dimension of N"),
    ("y[§i < M] = 1", "'y' is assigned in full"),
    ("§x[i] = 1", "'x'"),
    ("let a = 1\nlet §a = 2", "'a' is already defined"),
    ("let a[i < §at[0]] = 1", "may use only sizes"),
    ("require §x[0] > 0", "may use only sizes"),
    ("specialize §x = 4", "only a size can be specialized"),
    ("scan t < N {\n§scan u < N { } }", "scans do not nest"),
    ("scan t < N { carry §s = 0 }", "must be defined before the scan"),
    ("scan t < M { §y[i] = 1 }", "'t' must be one of its subscripts"),
    ("scan t < N { let a = x[t] }\ny[i] = §a", "'a' lasts for one step of its scan"),
    ("scan t < N { let a[t] = x[t]\ny[t] = a[§t - 1] ?? 0 }", "read at 't' only"),
]
BAD_FILES = [
    ("§kernal f(out y: f32) { y = 1 }", "did you mean 'kernel'?"),
    ("kernel f(§inn x: f32) { }", "expected 'in', 'out' or 'inout'"),
    ("kernel f(out y: §f23) { y = 1 }", "unknown type 'f23'"),
    ("kernel f(out §y: f32) { }", "output 'y' is never assigned"),
    ("kernel f(in x, §x: f32, out y: f32) { y = 1 }", "'x' is already defined"),
    ("kernel f(out y: i32) { y = §0.5 }", "must be an integer"),
    ("kernel f(out y: f32[§-1]) { y[i] = 1 }", "is negative"),
    ("kernel f[N](out y: f32[N, N]) { y[i, §i] = 1 }", "distinct bare indices"),
    (f"{TAIL}\nkernel §f(out y: f32) {{ y = 2 }}", "kernel 'f' is defined twice"),
    (f"fn g(x) = §g(x)\n{TAIL}", "'g' calls itself"),
    (f"fn g(x, §x) = x\n{TAIL}", "two arguments called 'x'"),
    (f"fn g(value) = §valeu\n{TAIL}", "did you mean 'value'?"),
    (f"type real = f32\n{TAIL}\nkernel g = f(§rael = f16)", "no type 'rael' to replace; did you mean 'real'?"),
    (f"type real = f32\n{TAIL}\nkernel g = §missing(real = f16)", "unknown kernel 'missing'"),
    (f"{TAIL}\nkernel g = grad(f, §y)", "'f' has no real input 'y'"),
    ("kernel f(out §y: f32[2]) { y[0] = 1 }", "leave some of it out"),
    ("const a = b\nconst b = §a\nkernel f(out y: f32) { y = a }", "'a' is defined by itself through 'b'"),
    (f"const §t: i8[3] = [1, 2]\n{TAIL}", "has 3 elements, but its list has 2"),
    (f"const t: i8[2] = [1, §300]\n{TAIL}", "i8"),
    (f"record r {{ a: f32, §a: u8 }}\n{TAIL}", "'a'"),
    (f"{RECORD}kernel f(in x: r[2], out y: f32) {{ y = x[0].§scal }}", "did you mean 'scale'?"),
    (f"{RECORD}kernel f(in x: r[2], out y: f32) {{ y = §x[0] }}", "field"),
    (f"{RECORD}kernel f(out §y: r[2]) {{ y[i].scale = 1 }}", "'y.q' is never assigned"),
    (f'import §"missing.ck"\n{TAIL}', "missing.ck"),
    (f"{PAIR}kernel f[N](in x: f32[N], out y: f32[N]) {{ y = §pair(x) }}", "takes 2 arguments (a, b), not 1"),
    (f"{PAIR}kernel f[N](in x: f32[N], out y: f32[N]) {{ let a, b = §pair(x, x) }}", "gives 1 result (c), not 2"),
    (f"{PAIR}kernel f[N](in x: f32[N], out y: f32[N]) {{ y = pair(x, x, §Q = 2) }}", "has no size 'Q'"),
    (
        f"{PAIR}kernel f[N, M](in x: f32[N], in z: f32[M], out y: f32[N]) {{ y = pair(x, §z) }}",
        "'z' has the shape [M], but 'b' of 'pair' is [K], which is [N] here",
    ),
    (f"{PAIR}kernel f(in x: f32[2, 3], out y: f32[2, 3]) {{ y[§n] = pair(x[n], x[n]) }}", "'pair' is a kernel"),
    (f"{PAIR}{ROWS} {{ scan t < A {{ y[§t] = pair(x[t], x[t]) }} }}", "'t' runs to A and the dimension is 2"),
    (f"{PAIR}{ROWS} {{ y[§int(exp(3.0))] = pair(x[0], x[0]) }}", "at distinct bare indices or constants"),
    ("kernel f[N](in x: f32[N], out y: f32[N]) { y = §f(x) }", "calls itself"),
    ("kernel f[A, B](out y: f32) { specialize (A, B) = (1, 2), (3§)\n y = 1 }", "a value for 'B'"),
]
CASES = [(f"{HEAD}{body}\n}}\n", message) for body, message in BAD_BODIES] + BAD_FILES


def diagnose(ckgen, text):
    done = ckgen(ckgen.write("bad.ck", text).name, "-o", "out", status=1)
    assert done.stdout == "" and not (ckgen.folder / "out").exists()
    return done.stderr.splitlines()


@pytest.mark.parametrize(("marked", "message"), CASES, ids=[message for _, message in CASES])
def test_position_message_and_caret(ckgen, marked, message):
    before, text = marked.partition("§")[0].split("\n"), marked.replace("§", "")
    line, column = len(before), len(before[-1]) + 1
    first, source, caret, *_ = diagnose(ckgen, text)
    assert first.startswith(f"bad.ck:{line}:{column}: error: ")
    assert message in first
    assert source == text.split("\n")[line - 1]
    assert re.fullmatch(rf" {{{column - 1}}}\^~*", caret)


def test_a_note_points_at_the_other_place(ckgen):
    lines = diagnose(ckgen, f"{HEAD}let a = 1\nlet a = 2\n}}")
    assert lines[3:] == ["bad.ck:2:5: note: it was first defined here", "let a = 1", "    ^"]


def test_a_refused_read_suggests_a_fallback(ckgen):
    assert "??" in diagnose(ckgen, f"{HEAD}y[i] = x[i + 1] }}")[0]


def test_a_distant_name_gets_no_suggestion(ckgen):
    assert "did you mean" not in diagnose(ckgen, f"{HEAD}y[i] = temperature }}")[0]


def test_line_ends_and_a_byte_order_mark_move_nothing(ckgen):
    for text in (f"{HEAD}y[i] = z\n}}\n", "kernel f(out y: f32) { y = z }\n"):
        assert diagnose(ckgen, "\ufeff" + text.replace("\n", "\r\n")) == diagnose(ckgen, text)


def test_the_caret_lines_up_after_tabs(ckgen):
    _, source, caret = diagnose(ckgen, f"{HEAD}\ty[i] =\tz\n}}")
    assert caret.expandtabs().index("^") == source.expandtabs().index("z")


def test_every_truncation_of_a_spec_is_diagnosed(ckgen):
    text = "kernel f[N](in x: f32[N] strided, out y: f32) { carry s = 0x1p0 "
    text += "scan t < N { s = sum(j < t: x[j] ?? s) } y = s }"
    for length in range(1, len(text)):
        assert re.match(r"bad\.ck:1:\d+: error: ", diagnose(ckgen, text[:length])[0]), length
