"""Draws layers in many wordings: attention, all-pairs sums, convolutions, lookups and recurrences.

Each drawer gives the text of a kernel `f` after its name, and two sets of sizes: one for finite differences, and one
that is large enough for the forms that such a layer gets.
"""

MASKS = [
    None,
    "j <= i",
    "j < i + 1 + M - N",
    "j <= i && j > i - 70",
    "!(j > i || j + 3 * 97 < i)",
    "j >= min(first[i] * 40, i) && j <= i",
    "(i + j) % 3 != 1",
]


def attention(random):
    heads = random.choice(["", "h, ", "h, ", "b, h, "])
    rows, sizes = f"{heads}i", heads.upper()
    keys = heads.replace("h", "h // 2") if random.random() < 0.3 else heads
    is_turned = heads and random.random() < 0.3

    def vector(name, lead, place):
        return f"{name}[{place}, {lead}d]" if is_turned else f"{name}[{lead}{place}, d]"

    score = f"sum(d: {vector('q', heads, 'i')} * {vector('k', keys, 'j')})"
    score += random.choice([" * rsqrt(D)", " / sqrt(D)", " * 0.25", " * 0.25 + 0.01 * (j - i)"])
    mask, along = random.choice(MASKS), "j"
    if random.random() < 0.3:
        along = "j < min(i + 1, M)"
    elif mask:
        score = f"j == 0 || {mask} ? {score} : -inf" if random.random() < 0.3 else f"{mask} ? {score} : -inf"
    at, row = f"[{rows}, j]", f"[{rows}]"
    shift = random.choice(["top", "top", "bounded"])
    total = f"let total{row} = sum({along}: exp(s{at} - {shift}{row}))"
    y, v = vector("y", heads, "i"), vector("v", keys, "j")
    rest = random.choice(
        [
            f"{total}  {y} = sum({along}: exp(s{at} - {shift}{row}) * {v}) / total{row}",
            f"{total}  let p{at} = exp(s{at} - {shift}{row}) / total{row}  {y} = sum({along}: p{at} * {v})",
            f"{total}  let lse{row} = {shift}{row} + log(total{row})  {y} = sum({along}: exp(s{at} - lse{row}) * {v})",
            f"{y} = sum({along}: exp(s{at} - {shift}{row}) * {v})",
            f"{y} = sum({along}: sigmoid(s{at}) * {v})",
        ]
    )

    def shape(length):
        return f"{length}, {sizes}D" if is_turned else f"{sizes}{length}, D"

    text = f"""[{sizes}N, M, D](in q: f32[{shape("N")}], in k, v: f32[{shape("M")}], in first: i32[N],
        out y: f32[{shape("N")}]) {{
      require M >= N
      let s{at} = {score}
      let top{row} = max({along}: s{at})
      let bounded{row} = max(top{row}, -50)
      {rest}
    }}"""
    length = random.randint(257, 330)
    large = {"B": 2, "H": random.choice([1, 2]) if "b" in heads else random.choice([1, 3]), "N": length}
    large |= {"M": length + random.choice([0, 0, 41]), "D": random.choice([1, 3, 4])}
    return text, {"B": 2, "H": 3, "N": 4, "M": 5, "D": 3}, large


def all_pairs(random):
    text = random.choice(
        [
            """(in x: f32[N, 3], in q: f32[N], in w: f32[M, D], out e: f32) {
              let r[i, j] = sum(c: (x[i, c] - x[j, c]) * (x[i, c] - x[j, c])) + 1
              e = sum(i, j: i != j ? q[i] * q[j] * rsqrt(r[i, j]) : 0)
            }""",
            """(in x: f32[N, D], in w: f32[M, D], in b: f32[M], in at: i32[N], out loss: f32[N]) {
              let logit[n, v] = sum(d: x[n, d] * w[v, d]) + b[v]
              let top[n] = max(v: logit[n, v])
              loss[n] = top[n] + log(sum(v: exp(logit[n, v] - top[n]))) - (logit[n, at[n]] ?? 0)
            }""",
            """(in x: f32[N, D], in u, w: f32[M, D], out y: f32[N, D]) {
              let h[n, f] = tanh(sum(d: x[n, d] * u[f, d]))
              y[n, d] = sum(f: h[n, f] * w[f, d])
            }""",
            """(in x: f32[N, D], in w: f32[M, D], out nearest: f32[N]) {
              let far[i, j] = sum(d: (x[i, d] - w[j, d]) * (x[i, d] - w[j, d]))
              nearest[i] = min(j: far[i, j])
            }""",
        ]
    )
    large = {"N": random.randint(257, 330), "M": random.randint(257, 600), "D": random.choice([2, 5])}
    return "[N, M, D]" + text, {"N": 4, "M": 5, "D": 3}, large


def convolution(random):
    stride, spread, side = random.choice([1, 1, 2, 3]), random.choice([1, 1, 2]), random.choice(["3", "2", "K"])
    pad = random.choice([0, 1, 2])
    window = ", ".join(f"{stride} * {at} + {spread} * {tap} - {pad}" for at, tap in ("ra", "cb"))
    image = f"{stride} * H, {stride} * W"
    if random.random() < 0.5:
        shapes, reads = (f"N, C, {image}", f"O, C, {side}, {side}", "N, O, H, W"), (f"n, i, {window}", "o, i, a, b")
    else:
        shapes, reads = (f"N, {image}, C", f"{side}, {side}, C, O", "N, H, W, O"), (f"n, {window}, i", "a, b, i, o")
    total = f"sum(i, a, b: (x[{reads[0]}] ?? 0) * w[{reads[1]}])"
    text = f"""[N, C, O, H, W{", K" * (side == "K")}](in x: f32[{shapes[0]}], in w: f32[{shapes[1]}], in bias: f32[O],
        out y: f32[{shapes[2]}]) {{
      y[{shapes[2].lower().replace("h, w", "r, c")}] = {random.choice(["{}", "tanh(0.1 * {} + bias[o])"]).format(total)}
    }}"""
    large = {"N": 2, "C": random.randint(12, 19), "O": random.randint(12, 19), "H": 3, "W": random.randint(4, 7)}
    return text, {"N": 1, "C": 2, "O": 2, "H": 2, "W": 3, "K": 2}, large | {"K": random.choice([2, 3])}


def lookup(random):
    text = random.choice(
        [
            "(in w: f32[V, D], in at: i32[N, U], out y: f32[N, U, D]) { y[n, u, d] = w[at[n, u], d] ?? 0 }",
            "(in w: f32[V, D], in at: i32[N, U], out y: f32[N, D]) { y[n, d] = sum(u: sin(w[at[n, u], d] ?? 0)) }",
            """(in w: f32[N, V, D], in at: i32[N, U], out y: f32[N, U, D]) {
              y[n, u, d] = (w[n, at[n, u], d] ?? 0) * (w[n, at[n, u] + 1, d] ?? 1)
            }""",
            """(in x: f32[N, D], in w: f32[V, D, D], in gate: f32[N, U], in at: i32[N, U], out y: f32[N, D]) {
              y[n, o < D] = sum(u: gate[n, u] * sum(d: x[n, d] * (w[at[n, u], o, d] ?? 0)))
            }""",
        ]
    )
    large = {"N": random.choice([0, 33, 150]), "U": 2, "V": random.choice([1, 5, 40]), "D": random.choice([1, 21])}
    return "[N, U, V, D]" + text, {"N": 3, "U": 2, "V": 3, "D": 3}, large


def recurrence(random):
    way = random.choice(["", " reverse"])
    text, large = random.choice(
        [
            (
                f"""(in x: f32[B, T, 2, C], in w: f32[2, C, C], in s: f32[C, S], out y: f32[B, T, C]) {{
                  carry h[n < B, j < C] = s[j, 0] ?? 0
                  scan t < T{way} {{
                    let z[n, g, j] = x[n, t, g, j] + sum(k: w[g, j, k] * h[n, k]) / C
                    h[n, j] = sigmoid(z[n, 0, j]) * h[n, j] + tanh(z[n, 1, j])
                    y[n, t, j] = h[n, j]
                  }}
                }}""",
                {"B": 13, "T": 3, "C": 37, "S": 1},
            ),
            (
                f"""(in x: f32[B, T, C], in a: f32[C, S], in b, c: f32[B, T, S], out y: f32[B, T, C]) {{
                  carry h[n < B, i < C, s < S] = 0
                  scan t < T{way} {{
                    h[n, i, s] = h[n, i, s] * sigmoid(a[i, s] * x[n, t, i]) + x[n, t, i] * b[n, t, s]
                    y[n, t, i] = sum(s: h[n, i, s] * c[n, t, s])
                  }}
                }}""",
                {"B": 2, "T": 7, "C": 139, "S": 3},
            ),
            (
                f"""(in x: f32[B, T, C, 3], in b, c: f32[B, T, C, S], in rate: f32[B, T], out y: f32[B, T, C, 3]) {{
                  carry h[n < B, i < C, p < 3, s < S] = 0
                  scan t < T{way} {{
                    h[n, i, p, s] = h[n, i, p, s] * sigmoid(rate[n, t]) + x[n, t, i, p] * b[n, t, i // 2, s]
                    y[n, t, i, p] = sum(s: h[n, i, p, s] * (c[n, t, 0, s] ?? 0))
                  }}
                }}""",
                {"B": 2, "T": 19, "C": 5, "S": 17},
            ),
        ]
    )
    return "[B, T, C, S]" + text, {"B": 2, "T": 5, "C": 3, "S": 2}, large


DRAWERS = [attention, convolution, attention, all_pairs, lookup, recurrence]
