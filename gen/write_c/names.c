// Keeps the spec's names in generated code, and changes one only where the language or a header has taken it.
#include "gen/write_c/write_c.h"

#include <string.h>

struct Claim {
  const char *name, *stem;
  void *earlier_number;
};

bool is_listed(const char *list, const char *name) {
  const size_t length = strlen(name);
  for (const char *at = list; *at; at += strcspn(at, " ") + 1)
    if (at[0] == name[0] && !strncmp(at, name, length) && at[length] == ' ') return true;
  return false;
}

bool is_reserved_name(const char *name) {
  static const char words[] =
      // C and C++
      "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield "
      "compl concept const const_cast consteval constexpr constinit continue decltype default delete do double "
      "dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace "
      "new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
      "restrict return short signed sizeof static static_assert static_cast struct switch template this thread_local "
      "throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while "
      "xor "
      "xor_eq "
      // What generated code calls
      "acos acosf asin asinf atan atan2 atan2f atanf cbrt cbrtf cos cosf cosh coshf erf erfc erfcf erff exp exp2 exp2f "
      "expf expm1 expm1f fabs fabsf floor floorf fma fmaf free hypot hypotf ldexp ldexpf log log10 log10f log1p log1pf "
      "log2 log2f logf malloc pow powf rint rintf sin sinf sinh sinhf sqrt sqrtf tan tanf tanh tanhf "
      "blockDim blockIdx gridDim threadIdx dim3 ck_et_loader "
      // Macros of the compiler, of the headers that the output includes, and of those that its callers often do
      "linux unix i386 errno stdin stdout stderr complex imaginary noreturn math_errhandling I EOF EDOM ERANGE BUFSIZ "
      "NULL NAN INFINITY MAXFLOAT HUGE NFDBITS SNAN SNANF SNANL WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED "
      "CHAR_BIT LONG_BIT WORD_BIT L_ctermid L_cuserid L_tmpnam P_tmpdir MAX_CANON MAX_INPUT NZERO PIPE_BUF TIME_UTC "
      "TIMER_ABSTIME ";
  static const char *const prefixes[] = {"_",          "ckg_",       "CKG_", "CK_",      "CKGEN_",  "Sleef_", "bit_",
                                         "signature_", "M_",         "FP_",  "HUGE_",    "FD_",     "EXIT_",  "MATH_",
                                         "SNANF",      "BYTE_ORDER", "cuda", "CUDA",     "CU_",     "ADJ_",   "CLOCK_",
                                         "CLOCKS_",    "MOD_",       "NL_",  "PTHREAD_", "RENAME_", "SEEK_",  "STA_"};
  static const char *const suffixes[] = {"_MAX", "_MIN", "_WIDTH", "_ENDIAN"};
  for (int at = 0; at < COUNT_OF(prefixes); at++)
    if (starts_with(name, prefixes[at])) return true;
  for (int at = 0; at < COUNT_OF(suffixes); at++)
    if (ends_with(name, suffixes[at])) return true;
  // Of the names that end in `_t`, only the types that C++ or the output uses: `x_t` is common in recurrences.
  if (ends_with(name, "_t"))
    return starts_with(name, "int") || starts_with(name, "uint") || starts_with(name, "char") ||
           starts_with(name, "float") || is_listed("size_t wchar_t ", name);
  // Arm's intrinsics on whole registers, such as vaddq_f32.
  if (*name == 'v' && strstr(name, "q_") && (ends_with(name, "16") || ends_with(name, "32") || ends_with(name, "64")))
    return true;
  return is_listed(words, name);
}

static const char *escape(const Scope *scope, const char *name) {
  Arena *arena = scope->arena;
  if (*name == '_') return format(arena, "v%s", name);
  return is_reserved_name(name) || (scope->reserves && scope->reserves(name)) ? format(arena, "%s_", name) : name;
}

const char *claim_name(Scope *scope, const char *wanted, bool numbered) {
  Arena *arena = scope->arena;
  struct Claim claim = {
      .name = escape(scope, wanted), .stem = wanted, .earlier_number = map_get_name(&scope->next_numbers, wanted)};
  if (numbered || map_get_name(&scope->taken, claim.name)) {
    int *number = NEW(arena, int);
    *number = claim.earlier_number ? *(int *)claim.earlier_number : 0;
    do claim.name = escape(scope, format(arena, "%s_%d", wanted, (*number)++));
    while (map_get_name(&scope->taken, claim.name));
    map_put_name(arena, &scope->next_numbers, wanted, number);
  }
  map_put_name(arena, &scope->taken, claim.name, claim.name);
  PUSH(arena, scope->claims, claim);
  return claim.name;
}

void release_names(Scope *scope, int mark) {
  while (scope->claims.count > mark) {
    const struct Claim claim = POP(scope->claims);
    map_put_name(scope->arena, &scope->taken, claim.name, NULL);
    map_put_name(scope->arena, &scope->next_numbers, claim.stem, claim.earlier_number);
  }
}
