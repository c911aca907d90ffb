# A Llama's arithmetic, but for its weight matrices. T counts tokens, and G cached heads of size D = 2P each serve R
# heads of queries.
import "gates.ck"
import "rmsnorm.ck"
import "transformer.ck"

kernel norm = rmsnorm
kernel gate = swiglu
kernel likeliest = greedy

kernel add[T, W](inout x: f32[T, W], in change: f32[T, W]) {
  x[t, w] = x[t, w] + change[t, w]
}

# The angles of the T positions from `first` on. A model for long contexts slows the turning of its pairs.
kernel angles[T, P](in first: i32, in base, stretch: f32, in slowing: f32[P], out cosine, sine: f32[T, P]) {
  let angle[t < T, p] = (first + t) * (pow(base, -p / P) / (stretch * slowing[p]))
  cosine[t, p] = cos(angle[t, p])
  sine[t, p] = sin(angle[t, p])
}

kernel turn = rope_interleaved

# Stores T tokens where the caches' pointers are.
kernel remember[T, G, D](in k, v: f32[T, G, D], out keys, values: f16[G, T, D] strided) {
  keys[g, t, d] = k[t, g, d]
  values[g, t, d] = v[t, g, d]
}

# The last T of L tokens attend to themselves and to those before them.
kernel attend[T, L, G, R, D](in q: f32[T, G, R, D], in keys, values: f16[G, L, D] strided, out y: f32[T, G, R, D]) {
  require L >= T
  specialize D = 64, 128
  let score[t, g, r, l] = attention_score(q[t, g, r], keys[g, l], D)
  let top[t, g, r] = max(l < L - T + t + 1: score[t, g, r, l])
  let weight[t, g, r, l] = exp(score[t, g, r, l] - top[t, g, r])
  let total[t, g, r] = sum(l < L - T + t + 1: weight[t, g, r, l])
  y[t, g, r, d] = sum(l < L - T + t + 1: weight[t, g, r, l] * values[g, l, d]) / total[t, g, r]
}
