// A CPU kernel's variants. Each is made when a call first needs it: from the cache, or else by an engine.
//
// The sizes alone give the specialization. Which of its variants they take is the mapper's choice, so the cache keeps
// the conditions in an entry of their own, which both engines share.
#include "runtime/runtime.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Variant {
  int specialization, number;
  Blob conditions; // of all the variants of that specialization
  Code code;
  struct Variant *next;
} Variant;

struct Variants {
  const Engine *engine;
  Order order;
  const char *cache;
  Variant *_Atomic made; // only ever added to, and without a lock, so that none is held in the child of a fork
};

Variants *open_variants(const Engine *engine, Order order, const char *cache) {
  Variants *variants = malloc(sizeof *variants);
  if (variants) *variants = (Variants){.engine = engine, .order = order, .cache = cache};
  return variants;
}

static void free_variant(Variant *variant) {
  if (variant->code.close) variant->code.close(variant->code.handle);
  free(variant->conditions.data);
  free(variant);
}

void close_variants(Variants *variants) {
  for (Variant *variant = variants ? variants->made : NULL, *next; variant; variant = next) {
    next = variant->next;
    free_variant(variant);
  }
  free(variants);
}

static bool choose(Blob conditions, const int64_t *sizes, int *number, CkgenError *error) {
  return ckgen_choose_variant((CkgenConditions){conditions.data, conditions.length}, sizes, number, error);
}

// Making --------------------------------------------------------------------------------------------------------------

typedef struct {
  const Variants *variants;
  const int64_t *sizes;
  CkgenVariant *source; // empty until an entry is missed; then it serves both
  Variant *variant;
} Job;

static bool generate(const Job *job, CkgenError *error) {
  const Order order = job->variants->order;
  return job->source->text ||
         ckgen_generate_variant(order.spec, order.kernel, order.target, order.extensions, order.strategy,
                                job->variants->engine->language, job->sizes, job->source, error);
}

static bool build_conditions(const void *context, Blob *built, CkgenError *error) {
  const Job *job = context;
  if (!generate(job, error)) return false;
  *built = (Blob){job->source->conditions.data, job->source->conditions.bytes};
  job->source->conditions.data = NULL;
  return true;
}

static bool build_code(const void *context, Blob *built, CkgenError *error) {
  const Job *job = context;
  return generate(job, error) && job->variants->engine->build(job->variants->order, job->source->text, built, error);
}

static bool load_code(const void *context, Blob built, CkgenError *error) {
  const Job *job = context;
  return job->variants->engine->load(job->variants->order, built, &job->variant->code, error);
}

static bool make_conditions(const Job *job, CkgenError *error) {
  char identity[64];
  snprintf(identity, sizeof identity, "conditions %d", job->variant->specialization);
  Blob *conditions = &job->variant->conditions;
  if (!load_cached(job->variants->order, job->variants->cache, (Maker){identity, build_conditions, NULL, job},
                   conditions, error))
    return false;
  char *trimmed = realloc(conditions->data, conditions->length); // a file is read into far more room than these need
  if (trimmed) conditions->data = trimmed;
  return true;
}

static bool make_code(const Job *job, CkgenError *error) {
  char identity[2 * MAX_PATH_BYTES];
  const int used = snprintf(identity, sizeof identity, "%d %d ", job->variant->specialization, job->variant->number);
  if (!job->variants->engine->identify(identity + used, sizeof identity - (size_t)used, error)) return false;
  Blob built;
  const bool loaded = load_cached(job->variants->order, job->variants->cache,
                                  (Maker){identity, build_code, load_code, job}, &built, error);
  free(built.data);
  return loaded;
}

static Variant *make_variant(const Variants *variants, int specialization, const int64_t *sizes, CkgenError *error) {
  Variant *variant = calloc(1, sizeof *variant);
  if (!variant) {
    set_error(error, "out of memory");
    return NULL;
  }
  variant->specialization = specialization;
  CkgenVariant source = {0};
  const Job job = {variants, sizes, &source, variant};
  const bool made = make_conditions(&job, error) && choose(variant->conditions, sizes, &variant->number, error) &&
                    make_code(&job, error);
  free(source.text);
  free(source.conditions.data);
  if (made) return variant;
  free_variant(variant);
  return NULL;
}

// Finding -------------------------------------------------------------------------------------------------------------

enum { ANY_NUMBER = -1 };

static Variant *find_made(Variant *variant, int specialization, int number) {
  while (variant && (variant->specialization != specialization || (number != ANY_NUMBER && variant->number != number)))
    variant = variant->next;
  return variant;
}

// Threads that need one variant at once may each make it, and the first to finish wins.
static Variant *publish(Variants *variants, Variant *variant) {
  for (variant->next = variants->made;;) {
    Variant *rival = find_made(variant->next, variant->specialization, variant->number);
    if (rival) {
      free_variant(variant);
      return rival;
    }
    if (atomic_compare_exchange_weak(&variants->made, &variant->next, variant)) return variant;
  }
}

bool find_variant(Variants *variants, const int64_t *sizes, const Code **code, CkgenError *error) {
  const int specialization =
      ckgen_find_specialization(ckgen_kernel(variants->order.spec, variants->order.kernel), sizes);
  Variant *sibling = find_made(variants->made, specialization, ANY_NUMBER);
  int number = 0;
  if (sibling && !choose(sibling->conditions, sizes, &number, error)) return false;
  Variant *variant = find_made(sibling, specialization, number);
  if (!variant) {
    variant = make_variant(variants, specialization, sizes, error);
    if (!variant) return false;
    variant = publish(variants, variant);
  }
  *code = &variant->code;
  return true;
}
