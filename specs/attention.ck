# Attention over a whole prompt of T tokens, with H heads. transformer.ck has the step that decodes one token.

# How well a query matches a key, both of size D.
fn attention_score(query, key, D) = sum(d: query[d] * key[d]) * rsqrt(D)

# Member c, 0 or 1, of a pair that has turned by an angle, given that member and the other.
fn turned(own, other, c, cosine, sine) = own * cosine + (2 * c - 1) * other * sine

# Each token attends to itself and to those before it, so the reductions over j stop at i.
kernel causal_attention[H, T, D](in q, k, v: f32[H, T, D], out y: f32[H, T, D]) {
  let score[h, i, j] = attention_score(q[h, i], k[h, j], D)
  let top[h, i] = max(j < i + 1: score[h, i, j])
  let weight[h, i, j] = exp(score[h, i, j] - top[h, i])
  let total[h, i] = sum(j < i + 1: weight[h, i, j])
  y[h, i, d] = sum(j < i + 1: weight[h, i, j] * v[h, j, d]) / total[h, i]
}

# Rotary position embedding as GPT-J and the first Llama lay it out: the members of each of P pairs are neighbours,
# and c says which one. The angles come from tables, which all layers share.
kernel rope_interleaved[T, H, P](in x: f32[T, H, P, 2], in cosine, sine: f32[T, P], out y: f32[T, H, P, 2]) {
  y[t, h, p, c] = turned(x[t, h, p, c], x[t, h, p, 1 - c], c, cosine[t, p], sine[t, p])
}
