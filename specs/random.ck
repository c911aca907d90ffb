# Random numbers from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). It has no state: number i of a stream is a
# function of the seed, the stream and i. So every target and thread count draws the same numbers, and a backward pass
# draws them again instead of storing them. Give each use, such as a layer at a training step, a stream of its own.

fn low_word(x) = x & 0xffffffff
fn high_word(x) = low_word(x >> 32)
fn swapped_words(x) = (x << 32) | high_word(x)

# Philox scrambles four 32-bit words. Here `a` holds words 0 and 1, and `b` words 2 and 3, each with the first on top. A
# function has one result, so `side` says whether to give the new `a` (0) or the new `b` (1). `r` counts rounds from 0.
fn philox_mix(own, other, multiplier, key) = (multiplier * high_word(other)) ^ ((own ^ key) << 32)
fn philox_round(side, a, b, key, r) = side == 0 ? philox_mix(a, b, 0xcd9e8d57, low_word(key) + r * 0x9e3779b9)
                                                : philox_mix(b, a, 0xd2511f53, high_word(key) + r * 0xbb67ae85)

# Two rounds, four and ten. What the two sides share is computed once.
fn philox_2(side, a, b, key, r) =
  philox_round(side, philox_round(0, a, b, key, r), philox_round(1, a, b, key, r), key, r + 1)
fn philox_4(side, a, b, key, r) = philox_2(side, philox_2(0, a, b, key, r), philox_2(1, a, b, key, r), key, r + 2)
fn philox_8(side, a, b, key) = philox_4(side, philox_4(0, a, b, key, 0), philox_4(1, a, b, key, 0), key, 4)
fn philox_10(side, a, b, key) = philox_2(side, philox_8(0, a, b, key), philox_8(1, a, b, key), key, 8)

# Word 0 to 3 of the result for a 64-bit key and a 128-bit counter, whose low half is `counter` and high half `stream`.
fn philox(key, stream, counter, word) =
  low_word(philox_10(word // 2, swapped_words(counter), swapped_words(stream), key) >> (32 - word % 2 * 32))

# 32 random bits.
fn random_bits(seed, stream, i) = philox(seed, stream, i // 4, i % 4)

# A multiple of 2^-24 from 0 to below 1, which f32 holds exactly.
fn uniform(seed, stream, i) = (random_bits(seed, stream, i) >> 8) * 0x1p-24

# Mean 0 and variance 1, by Box and Muller's transform of the uniform numbers 2 i and 2 i + 1.
fn normal(seed, stream, i) =
  sqrt(-2 * log(1 - uniform(seed, stream, 2 * i))) * cos(2 * pi * uniform(seed, stream, 2 * i + 1))

# 0 with probability p, and otherwise x, made larger so that the mean stays x.
fn dropout(x, p, seed, stream, i) = uniform(seed, stream, i) < p ? 0 : x / (1 - p)

# The same for a whole tensor, taken as one flat run. Its backward pass is the same call on the gradient.
kernel dropout[N](in x: f32[N], in p: f32, in seed, stream: i64, out y: f32[N]) {
  y[i] = dropout(x[i], p, seed, stream, i)
}
