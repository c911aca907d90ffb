# RWKV-7 for training: the recurrence that wkv7.ck explains, and its backward pass, which ckgen derives.
#
# The backward pass needs the state of each of the T tokens. It saves about 2 sqrt(T) of them and computes the others
# again, and never divides by a decay. `ckgen explain` prints its statements.
import "wkv7.ck"

# An imported kernel is not generated again, so this gives the file a forward pass to go with the backward one.
kernel wkv7_forward[B, T, H, S](
  in  r, w, k, v, a, b: f32[B, T, H, S],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  y, state_out = wkv7(r, w, k, v, a, b, state_in)
}

kernel wkv7_backward = grad(wkv7_forward, r, w, k, v, a, b, state_in)
