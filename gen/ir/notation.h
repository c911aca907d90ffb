// Prints Tensor IR in the notation of a spec.
#ifndef CKGEN_IR_NOTATION_H
#define CKGEN_IR_NOTATION_H

#include "gen/ir/tensor.h"

// Prints a kernel that no spec spells out, one statement after another.
typedef struct {
  Arena *arena;
  Pool *pool;
  Map names;    // by expression of the sizes
  Strings lets; // that define those
  Map defined;  // the tensors so far
} Notation;

void declare_count(Notation *notation, const Expr *count, const char *name);
const char *scan_text(const Notation *notation, const Scan *scan);
const char *store_symbol(const Stage *stage); // `=`, `+=` and so on
const char *statement_text(Notation *notation, const Stage *stage);
const char *body_text(const Notation *notation, const Kernel *kernel); // from the texts of its stages and scans

// The whole of such a kernel.
const char *kernel_text(const Kernel *kernel);

const char *sizes_text(const Kernel *kernel); // in brackets, if it has any
Strings parameter_texts(const Kernel *kernel);

void print_number(Text *out, Type type, Number number);

// An expression with the guards of its reads, for dumps.
const char *guarded_text(Arena *arena, const Expr *expr);

#endif
