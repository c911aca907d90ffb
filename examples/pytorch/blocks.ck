# Whole layers of two language models, for T tokens, each as one kernel of calls into the shipped specs. The stream has
# H * S channels, which attention and the recurrence take as H heads of size S. blocks.py has the same in PyTorch.
import "attention.ck"
import "gates.ck"
import "rmsnorm.ck"
import "rwkv6.ck"
import "training.ck"
import "transformer.ck"
import "wkv7.ck"

const eps = 1e-5

# Llama's layer, with heads of P pairs. `attend` holds the matrices for queries, keys, values and the result.
kernel transformer_layer[T, H, P, F](
  in  x: f32[T, H * P * 2],
  in  gains: f32[2, H * P * 2],
  in  attend: f32[4, H * P * 2, H * P * 2],
  in  cosine, sine: f32[T, P],
  in  w_gate, w_up: f32[H * P * 2, F],
  in  w_down: f32[F, H * P * 2],
  out y: f32[T, H * P * 2],
) {
  let normed = rmsnorm(x, gains[0], eps)
  let q = matmul(normed, attend[0])
  let k = matmul(normed, attend[1])
  let v = matmul(normed, attend[2])

  let q_pairs[t, h < H, p < P, c < 2] = q[t, (h * P + p) * 2 + c]
  let k_pairs[t, h < H, p < P, c < 2] = k[t, (h * P + p) * 2 + c]
  let q_turned = rope_interleaved(q_pairs, cosine, sine)
  let k_turned = rope_interleaved(k_pairs, cosine, sine)
  let q_heads[h, t, s < P * 2] = q_turned[t, h, s // 2, s % 2]
  let k_heads[h, t, s < P * 2] = k_turned[t, h, s // 2, s % 2]
  let v_heads[h < H, t, s < P * 2] = v[t, h * P * 2 + s]
  let heads = causal_attention(q_heads, k_heads, v_heads)
  let joined[t, c < H * P * 2] = heads[c // (P * 2), t, c % (P * 2)]
  let attended = matmul(joined, attend[3])

  let stream, renormed = add_rmsnorm(attended, x, gains[1], eps)
  let gate = matmul(renormed, w_gate)
  let up = matmul(renormed, w_up)
  let hidden = swiglu(gate, up)
  let down = matmul(hidden, w_down)
  y[t, c] = stream[t, c] + down[t, c]
}

# The steps of RWKV-7 that lie between the shipped kernels. Each `low_rank` goes through R channels.

kernel low_rank[N, C, R](in x: f32[N, C], in down: f32[C, R], in up: f32[R, C], out y: f32[N, C]) {
  let narrow = matmul(x, down)
  y = matmul(narrow, up)
}

kernel squashed_low_rank[N, C, R](in x: f32[N, C], in down: f32[C, R], in up: f32[R, C], out y: f32[N, C]) {
  let narrow = matmul(x, down)
  let squashed[n, r] = tanh(narrow[n, r])
  y = matmul(squashed, up)
}

kernel gate_low_rank[N, C, R](in x: f32[N, C], in down: f32[C, R], in up: f32[R, C], out y: f32[N, C]) {
  let narrow = matmul(x, down)
  let squashed = sigmoid(narrow)
  y = matmul(squashed, up)
}

# What wkv7 takes, by heads. `learned` has the biases of the decay, the rate and the value's blend, and two key scales.
kernel recurrence_inputs[B, T, H, S](
  in  key, value, first_value, decay, rate, blend: f32[B * T, H * S],
  in  learned: f32[5, H * S],
  out w, k, v, a, b: f32[B, T, H, S],
) {
  let rated[n, c] = sigmoid(learned[1, c] + rate[n, c])
  let removed[n, c] = key[n, c] * learned[3, c]
  let scale[n, h < H] = rsqrt(sum(s < S: removed[n, h * S + s] * removed[n, h * S + s]) + 1e-24)
  let kept[n, c] = exp(-exp(-0.5) * sigmoid(learned[0, c] + decay[n, c]))
  let added[n, c] = key[n, c] * (1 + (rated[n, c] - 1) * learned[4, c])
  let blended[n, c] = value[n, c] + (first_value[n, c] - value[n, c]) * sigmoid(learned[2, c] + blend[n, c])
  w[n, t, h, s] = kept[n * T + t, h * S + s]
  k[n, t, h, s] = added[n * T + t, h * S + s]
  v[n, t, h, s] = blended[n * T + t, h * S + s]
  a[n, t, h, s] = -removed[n * T + t, h * S + s] * scale[n * T + t, h]
  b[n, t, h, s] = removed[n * T + t, h * S + s] * scale[n * T + t, h] * rated[n * T + t, h * S + s]
}

# Normalises each head, adds what a token gives itself, and gates. `learned` has the norm's weight and bias, and the
# weight of that bonus.
kernel recurrence_output[B, T, H, S](
  in  heads, r, k, v: f32[B, T, H, S],
  in  gate: f32[B * T, H * S],
  in  learned: f32[3, H, S],
  out y: f32[B * T, H * S],
) {
  let centred[n, t, h, s] = heads[n, t, h, s] - sum(i: heads[n, t, h, i]) / S
  let scale[n, t, h] = rsqrt(sum(s: centred[n, t, h, s] * centred[n, t, h, s]) / S + 64 * eps)
  let bonus[n, t, h] = sum(s: r[n, t, h, s] * k[n, t, h, s] * learned[2, h, s])
  let mixed[n, t, h, s] = centred[n, t, h, s] * scale[n, t, h] * learned[0, h, s] + learned[1, h, s]
                        + bonus[n, t, h] * v[n, t, h, s]
  y[n, c] = mixed[n // T, n % T, c // S, c % S] * gate[n, c]
}

# token_shift on rows of tokens.
kernel shifted[B, T, C](in x: f32[B * T, C], in last: f32[B, C], in mix: f32[C], out y: f32[B * T, C]) {
  let sequences[n < B, t < T, c] = x[n * T + t, c]
  let mixed = token_shift(sequences, last, mix)
  y[n, c] = mixed[n // T, n % T, c]
}

kernel channel_mix[N, C, F](in x, stream: f32[N, C], in up: f32[C, F], in down: f32[F, C], out y: f32[N, C]) {
  let wide = matmul(x, up)
  let hidden[n, f] = relu(wide[n, f]) * relu(wide[n, f])
  let narrow = matmul(hidden, down)
  y[n, c] = stream[n, c] + narrow[n, c]
}

# A block of RWKV-7 for B sequences. `mixes` and `last` are for token_shift, and `project` holds the matrices for
# receptances, keys, values and the result.
kernel rwkv7_block[B, T, H, S, R, F](
  in  x, first_value: f32[B * T, H * S],
  in  last: f32[2, B, H * S],
  in  state_in: f32[B, H, S, S],
  in  gains, biases: f32[2, H * S],
  in  mixes: f32[7, H * S],
  in  project: f32[4, H * S, H * S],
  in  downs: f32[4, H * S, R],
  in  ups: f32[4, R, H * S],
  in  before: f32[5, H * S],
  in  after: f32[3, H, S],
  in  w_up: f32[H * S, F],
  in  w_down: f32[F, H * S],
  out y: f32[B * T, H * S],
  out state_out: f32[B, H, S, S],
) {
  let normed = layernorm(x, gains[0], biases[0], eps)
  let for_r = shifted(normed, last[0], mixes[0])
  let for_w = shifted(normed, last[0], mixes[1])
  let for_k = shifted(normed, last[0], mixes[2])
  let for_v = shifted(normed, last[0], mixes[3])
  let for_a = shifted(normed, last[0], mixes[4])
  let for_g = shifted(normed, last[0], mixes[5])
  let receptance = matmul(for_r, project[0])
  let key = matmul(for_k, project[1])
  let value = matmul(for_v, project[2])
  let decay = squashed_low_rank(for_w, downs[0], ups[0])
  let rate = low_rank(for_a, downs[1], ups[1])
  let blend = low_rank(for_v, downs[2], ups[2])
  let gate = gate_low_rank(for_g, downs[3], ups[3])

  let r[n < B, t < T, h < H, s < S] = receptance[n * T + t, h * S + s]
  let w, k, v, a, b = recurrence_inputs(key, value, first_value, decay, rate, blend, before, B = B, H = H)
  let heads, state = wkv7(r, w, k, v, a, b, state_in)
  state_out[n, h, i, j] = state[n, h, i, j]
  let gated = recurrence_output(heads, r, k, v, gate, after)
  let mixed = matmul(gated, project[3])
  let stream[n, c] = x[n, c] + mixed[n, c]

  let renormed = layernorm(stream, gains[1], biases[1], eps)
  let for_channels = shifted(renormed, last[1], mixes[6])
  y = channel_mix(for_channels, stream, w_up, w_down)
}
