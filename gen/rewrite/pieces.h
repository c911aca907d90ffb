// A kernel of many large products is mapped in pieces, as if each were called alone. A search among the forms of the
// whole would take too long, and would give every product the same loops.
#ifndef CKGEN_REWRITE_PIECES_H
#define CKGEN_REWRITE_PIECES_H

#include "gen/rewrite/rewrite.h"

typedef struct {
  const Kernel *kernel; // in which no two pieces share an index, and the tensors that they share are plain
  Integers ends;        // of the pieces, among its stages
} Pieces;

// The stages that would each begin a piece.
Stages list_products(const Kernel *kernel);

Pieces cut_into_pieces(const Kernel *old);

// Joins the forms that `rewrite` gives for the pieces. It sees each as a kernel whose parameters are the plain tensors.
Form rewrite_pieces(Pieces pieces, Form (*rewrite)(const void *data, const Kernel *piece), const void *data);

#endif
