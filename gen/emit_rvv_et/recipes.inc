// How each operation is done on lanes. A recipe's name is that of an operation of Loop IR, and then, if it matters, the
// type of its operand and that of its result. Its operands are a, b and c, and its result is what its last line writes.
// A line is an instruction or another recipe; a word after # is copied, and any other is a value or a constant.

zero = 0
unit = 1
sign = 0x80000000
magnitude = 0x7fffffff
exponent = 0x7f800000
fraction = 0x007fffff
one = 0x3f800000
half = 0x3f000000
minus_half = 0xbf000000
ln2 = 0x3f317218
log2e = 0x3fb8aa3b
log2e_low = 0x32a57060

// ---- Truths and integers

select: fcmov.ps r a b c
and: fand.pi r a b
or: for.pi r a b
not: fnot.pi r a
bit_and: fand.pi r a b
bit_or: for.pi r a b
bit_xor: fxor.pi r a b
add_i32: fadd.pi r a b
subtract_i32: fsub.pi r a b
multiply_i32: fmul.pi r a b
negate_i32: fsub.pi r zero a
abs_i32: fsub.pi n zero a; fmax.pi r a n
min_i32: fmin.pi r a b
max_i32: fmax.pi r a b
shift_left: fsll.pi r a b
shift_right: fsra.pi r a b
shift_right_unsigned: fsrl.pi r a b
less_i32: flt.pi r a b
less_equal_i32: fle.pi r a b
greater_i32: flt.pi r b a
greater_equal_i32: fle.pi r b a
equal_i32: feq.pi r a b
not_equal_i32: feq.pi e a b; fnot.pi r e

// ---- Reals

add_f32: fadd.ps r a b
subtract_f32: fsub.ps r a b
multiply_f32: fmul.ps r a b
fma: fmadd.ps r a b c
fma_subtract: fmsub.ps r a b c
fma_negated: fnmsub.ps r a b c
negate_f32: fsgnjn.ps r a a
abs_f32: fsgnjx.ps r a a
floor: fround.ps r a #rdn
round: fround.ps r a #rne
less_f32: flt.ps r a b
less_equal_f32: fle.ps r a b
greater_f32: flt.ps r b a
greater_equal_f32: fle.ps r b a
equal_f32: feq.ps r a b
not_equal_f32: feq.ps e a b; fnot.pi r e

// The chip's own minimum and maximum drop a NaN.
lesser: flt.ps t a b; fcmov.ps r t a b
larger: flt.ps t b a; fcmov.ps r t a b
min_f32: lesser m a b; feq.ps t a a; fcmov.ps r t m a
max_f32: larger m a b; feq.ps t a a; fcmov.ps r t m a

// ---- Conversions. Those of f16 would flush its subnormal numbers, which are common among weights.

convert_bool: fand.pi r a unit
convert_bool_f32: fand.pi r a one
convert_i32_f32: fcvt.ps.pw r a
convert_f32_i32: fcvt.pw.ps n a #rtz; feq.ps t a a; fand.pi r n t
byte = 0xff
from_u8: fand.pi r a byte
two_bytes = 0xffff
from_u16: fand.pi r a two_bytes

f16_fraction = 0x03ff
f16_unit = 0x33800000
f16_units = 0x4b800000
f16_least = 0x38800000
f16_from_bits: fcvt.ps.f16 x a; fand.pi n a f16_fraction; fcvt.ps.pw n n; fmul.ps s n f16_unit;
  fsgnj.ps s s x; fmaxu.pi r s x
f16_bits: fcvt.f16.ps h a; fsgnjx.ps x a a; flt.ps t x f16_least; fmul.ps x x f16_units; fcvt.pw.ps n x #rne;
  fand.pi n n t; for.pi r h n
round_f16: f16_bits h a; f16_from_bits r h

sixteen = 16
bf16_half = 0x7fff
quiet = 0x00400000
bf16_from_bits: fsll.pi r a sixteen
bf16_bits: fsrl.pi n a sixteen; fand.pi n n unit; fadd.pi n n bf16_half; fadd.pi n n a; for.pi q a quiet; feq.ps t a a;
  fcmov.ps n t n q; fsrl.pi r n sixteen
round_bf16: bf16_bits h a; bf16_from_bits r h

// ---- Powers of two. Two or three factors keep each one normal.

bias = 127
fraction_bits = 23
power: fadd.pi n a bias; fsll.pi r n fraction_bits
scale_by: fsra.pi h b unit; fsub.pi n b h; power p h; fmul.ps x a p; power p n; fmul.ps r x p
scale: fcvt.pw.ps n b; scale_by r a n
steepest = 126
lowest = 0xffffff82
bounded: fmin.pi n a steepest; fmax.pi r n lowest
ldexp_part: bounded n b; power p n; fmul.ps r a p
ldexp: bounded n b; fsub.pi m b n; bounded k m; fsub.pi l m k; ldexp_part x a l; ldexp_part x x k; ldexp_part r x n
ldexp_real: convert_f32_i32 n b; ldexp r a n

// ---- Quotients and roots, whose instructions trap

// Within 1 ULP, or 2 if the dividend is below 2^-100. A huge divisor is scaled, as its reciprocal would be flushed.
huge = 0x7e000000
shrunk = 0x3d800000
divide: fsgnjx.ps x b b; flt.ps t huge x; fcmov.ps s t shrunk one; fmul.ps b b s; fmul.ps a a s; frcp.ps i b;
  fmul.ps q a i; fnmsub.ps e q b a; fmadd.ps x e i q; feq.ps t x x; fcmov.ps x t x q; fsgnj.ps r x q

// Correctly rounded. It divides the fractions, and keeps only the kind of any operand that is 0, infinite or NaN.
ordinary = 0x42
fraction_of: fand.pi m a fraction; for.pi r m one
is_ordinary: fclass.ps k a; fand.pi r k ordinary
kind_of: is_ordinary t a; fsgnj.ps u one a; fcmov.ps r t u a
field_of: fand.pi e a exponent; fsrl.pi r e fraction_bits
divide_exactly: fraction_of x a; fraction_of y b; frcp.ps i y; fmul.ps q x i; fnmsub.ps e q y x; fmadd.ps q e i q;
  nearest_quotient q x y q; field_of m a; field_of n b; fsub.pi n m n; ldexp q q n;
  kind_of u a; kind_of v b; frcp.ps v v; fmul.ps k u v; is_ordinary t k; fsgnj.ps q q k; fcmov.ps r t q k

// Of c and its neighbour on the side of the remainder, whichever leaves less. Both remainders are exact.
word_sign = 31
toward: fsra.pi s b word_sign; for.pi s s unit; fadd.pi r a s
nearest_quotient: fnmsub.ps e c b a; toward n c e; fnmsub.ps f n b a; fsgnjx.ps e e e; fsgnjx.ps f f f; flt.ps t f e;
  fcmov.ps r t n c

// About 1 / sqrt(a), to 2^-16, and then after a Newton step.
rough_root: flog.ps l a; fmul.ps l l minus_half; fexp.ps r l
rsqrt_step: fmul.ps s a b; fnmsub.ps e s b one; fmul.ps h b half; fmadd.ps r h e b
rsqrt: rough_root y a; rsqrt_step x a y; feq.ps t x x; fcmov.ps x t x y; fsgnj.ps r x a

// Correctly rounded. With a = x 4^n and x in [1, 4), the root s moves to its neighbour if x lies past their product.
even_power = 0xff000000
sqrt: fsub.pi p a one; fand.pi p p even_power; fsub.pi x a p; rough_root y x; rsqrt_step y x y; fmul.ps s x y;
  fnmsub.ps e s s x; fmul.ps h y half; fmadd.ps s e h s; fadd.pi u s unit; fsub.pi d s unit; fnmsub.ps e s u x;
  fnmsub.ps f s d x; flt.ps t zero e; fcmov.ps s t u s; fle.ps t f zero; fcmov.ps s t d s; fsra.pi p p unit;
  fadd.pi s s p; fmul.ps k a one; flt.ps t a zero; for.pi k k t; is_ordinary t k; fcmov.ps r t s k
rsqrt_exactly: sqrt s a; divide_exactly r one s

// ---- Built-ins that the chip's 2^x and log2(x) serve. The prelude has the others.

// The product's rounding error is put back, as 2^(t + e) = 2^t (1 + e ln 2). It is NaN only where 2^t is exact.
exp: fmul.ps t a log2e; fmsub.ps e a log2e t; fmadd.ps e a log2e_low e; fmul.ps e e ln2; fexp.ps p t; fmadd.ps x p e p;
  feq.ps k x x; fcmov.ps r k x p
exp2: fexp.ps r a
log2: flog.ps r a

// With d = exp(-|x|), these are 1 / (1 + d) or d / (1 + d), and x times that.
decay: for.pi n a sign; exp r n
share: fadd.ps s b one; frcp.ps i s; flt.ps t a zero; fcmov.ps n t b one; fmul.ps q n i; fnmsub.ps e q s n;
  fmadd.ps r e i q
sigmoid: decay d a; share r a d
least = 0xc3000000
silu: sigmoid s a; fmax.ps x a least; fmul.ps r x s

// ---- Across the lanes, each of which gets the result. A swizzle cannot cross the two halves.

sum_in_halves: fswizz.ps t a #0xb1; fadd.ps s a t; fswizz.ps t s #0x4e; fadd.ps r s t
lane_sum_f32: sum_in_halves s a; lane l s #0; lane h s #4; fadd.ps r l h
lane_sum_f32_first: sum_in_halves s a; lane h s #4; fadd.ps r s h
lane_product_f32: fswizz.ps t a #0xb1; fmul.ps s a t; fswizz.ps t s #0x4e; fmul.ps s s t;
  lane l s #0; lane h s #4; fmul.ps r l h
lane_min_f32: fswizz.ps t a #0xb1; min_f32 s a t; fswizz.ps t s #0x4e; min_f32 s s t;
  lane l s #0; lane h s #4; min_f32 r l h
lane_max_f32: fswizz.ps t a #0xb1; max_f32 s a t; fswizz.ps t s #0x4e; max_f32 s s t;
  lane l s #0; lane h s #4; max_f32 r l h

// ---- Long sums, as the nearest f32 and what that leaves over. Here c is a + b, and an error that is NaN counts as 0.

sum_error: fsub.ps v c a; fsub.ps u c v; fsub.ps u a u; fsub.ps v b v; fadd.ps r u v
finite: fsub.ps z a a; feq.ps t z z; fand.pi r a t
add_unless_zero: feq.ps t b zero; fadd.ps s a b; fcmov.ps r t a s
