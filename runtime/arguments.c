// Tests a call's pointers and strides by the rules of the generated entries, which are in gen/write_c/support.inc, and
// names what is wrong.
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

int count_strides(const CkgenKernel *kernel) {
  int count = 0;
  for (int at = 0; at < kernel->parameter_count; at++)
    if (kernel->parameters[at].strided) count += kernel->parameters[at].rank - 1;
  return count;
}

// Layouts -------------------------------------------------------------------------------------------------------------

// Whether some stride is shorter than the reach of the dimensions with lesser ones.
static bool overlaps_itself(const View *view) {
  for (int at = 0; at < view->rank; at++) {
    int64_t reach = view->row_bytes;
    for (int other = 0; other < view->rank; other++)
      if (other != at && view->pitches[other] <= view->pitches[at])
        reach += (view->counts[other] - 1) * view->pitches[other];
    if (view->counts[at] > 1 && view->pitches[at] < reach) return true;
  }
  return false;
}

static bool describe_view(const CkgenKernel *kernel, const CkgenParameter *parameter, const CkgenShape *shape,
                          const int64_t *strides, View *view, CkgenError *error) {
  const int bytes = ckgen_dtype(parameter->dtype)->bytes, rank = parameter->strided ? parameter->rank - 1 : 0;
  *view = (View){.rank = shape->elements ? rank : 0};
  view->reach = view->row_bytes = bytes * (view->rank ? shape->dimensions[rank] : shape->elements);
  if (parameter->packed) view->reach = view->row_bytes = ckgen_packed_bytes(parameter, shape);
  for (int at = 0; at < rank; at++) {
    int64_t more = 0;
    view->counts[at] = shape->dimensions[at];
    const bool moves = view->rank && view->counts[at] > 1;
    if (strides[at] < 0 || (moves && (__builtin_mul_overflow(strides[at], bytes, &view->pitches[at]) ||
                                      __builtin_mul_overflow(view->pitches[at], view->counts[at] - 1, &more) ||
                                      __builtin_add_overflow(view->reach, more, &view->reach))))
      return refuse(error, "kernel '%s': the stride %" PRId64 " of '%s' is %s", kernel->name, strides[at],
                    parameter->name, strides[at] < 0 ? "negative" : "too large");
  }
  if (parameter->direction != CKGEN_IN && overlaps_itself(view))
    return refuse(error, "kernel '%s': the strides of the output '%s' make it overlap itself", kernel->name,
                  parameter->name);
  return true;
}

static bool have_same_pitches(const View *a, const View *b) {
  return !memcmp(a->pitches, b->pitches, sizeof a->pitches);
}

// The pairs are in order, so each that the signature lists is found by bisection.
static int compare_pairs(const void *a, const void *b) {
  const Pair *first = a, *second = b;
  return first->output != second->output ? first->output - second->output : first->other - second->other;
}

void mark_in_place(const char *signature, const Layout *layout) {
  const char *list = strstr(signature, CKGEN_IN_PLACE_MARK);
  for (char *end = list ? (char *)list + strlen(CKGEN_IN_PLACE_MARK) : NULL; end && *end == ' ';) {
    Pair wanted = {.output = (int)strtol(end, &end, 10)};
    wanted.other = (int)strtol(end, &end, 10);
    Pair *pair = bsearch(&wanted, layout->pairs, layout->pair_count, sizeof wanted, compare_pairs);
    if (pair) pair->may_be_one = have_same_pitches(&layout->views[pair->output], &layout->views[pair->other]);
    if (!wanted.output && !wanted.other) return;
  }
}

bool lay_out(const CkgenKernel *kernel, const CkgenShape *shapes, const int64_t *strides, Layout *layout,
             CkgenError *error) {
  const CkgenParameter *parameters = kernel->parameters;
  const int count = kernel->parameter_count;
  size_t outputs = 0;
  for (int at = 0; at < count; at++) outputs += parameters[at].direction != CKGEN_IN;
  *layout = (Layout){calloc((size_t)count + 1, sizeof(View)), calloc(outputs * (size_t)count + 1, sizeof(Pair)), 0};
  if (!layout->views || !layout->pairs) return refuse(error, "out of memory");
  for (int at = 0; at < count; at++) {
    if (!describe_view(kernel, &parameters[at], &shapes[at], strides, &layout->views[at], error)) return false;
    if (parameters[at].strided) strides += parameters[at].rank - 1;
  }
  for (int output = 0; output < count; output++)
    for (int other = 0; other < count && parameters[output].direction != CKGEN_IN && layout->views[output].reach;
         other++)
      if ((other > output || parameters[other].direction == CKGEN_IN) && !is_passed_by_value(&parameters[other]) &&
          layout->views[other].reach)
        layout->pairs[layout->pair_count++] = (Pair){output, other, false};
  return true;
}

void free_layout(Layout *layout) {
  free(layout->views);
  free(layout->pairs);
}

// Pointers ------------------------------------------------------------------------------------------------------------

// The bytes of a view within one row of a matrix with that pitch.
static int64_t reach_in_row(const View *view, int64_t pitch) {
  int64_t reach = view->row_bytes;
  for (int at = 0; at < view->rank; at++)
    if (view->pitches[at] % pitch) reach += (view->counts[at] - 1) * view->pitches[at];
  return reach;
}

// Whether two views keep to different columns of a matrix whose pitch is one of the first's.
static bool in_other_columns(const View *a, const View *b, int64_t distance) {
  for (int at = 0; at < a->rank; at++) {
    const int64_t pitch = a->pitches[at];
    if (!pitch) continue;
    const int64_t column = distance % pitch + (distance % pitch < 0 ? pitch : 0);
    if (reach_in_row(a, pitch) <= column && reach_in_row(b, pitch) <= pitch - column) return true;
  }
  return false;
}

bool check_packing(const CkgenKernel *kernel, const CkgenShape *shapes, void *const *arguments, CkgenError *error) {
  for (int at = 0; at < kernel->parameter_count; at++) {
    const CkgenParameter *parameter = &kernel->parameters[at];
    CkgenShape own;
    if (!parameter->packed) continue;
    if (!ckgen_packed_shape(parameter, arguments[at], &own))
      return refuse(error, "kernel '%s': '%s' must first be packed, by this version of ckgen", kernel->name,
                    parameter->name);
    for (int dimension = 0; dimension < parameter->rank; dimension++)
      if (own.dimensions[dimension] != shapes[at].dimensions[dimension])
        return refuse(error, "kernel '%s': '%s' was packed with %s = %" PRId64 ", but that is %" PRId64 " in this call",
                      kernel->name, parameter->name, parameter->dimensions[dimension], own.dimensions[dimension],
                      shapes[at].dimensions[dimension]);
  }
  return true;
}

bool check_pointers(const CkgenKernel *kernel, const Layout *layout, void *const *arguments, CkgenError *error) {
  for (int at = 0; at < kernel->parameter_count; at++)
    if (!arguments[at] && layout->views[at].reach)
      return refuse(error, "kernel '%s': '%s' is a null pointer", kernel->name, kernel->parameters[at].name);
  for (const Pair *pair = layout->pairs; pair < layout->pairs + layout->pair_count; pair++) {
    const View *output = &layout->views[pair->output], *other = &layout->views[pair->other];
    const uintptr_t distance = (uintptr_t)arguments[pair->other] - (uintptr_t)arguments[pair->output];
    if ((distance >= (uint64_t)output->reach && 0 - distance >= (uint64_t)other->reach) ||
        (!distance && pair->may_be_one) || in_other_columns(output, other, (int64_t)distance) ||
        in_other_columns(other, output, (int64_t)(0 - distance)))
      continue;
    return refuse(error, "kernel '%s': the output '%s' overlaps '%s'%s", kernel->name,
                  kernel->parameters[pair->output].name, kernel->parameters[pair->other].name,
                  pair->may_be_one ? ", which it may do only from the same address" : "");
  }
  return true;
}
