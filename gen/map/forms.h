// The search among a kernel's forms, for every kind of machine. A mapper only builds, tunes and costs one form.
#ifndef CKGEN_MAP_FORMS_H
#define CKGEN_MAP_FORMS_H

#include "gen/map/cost.h"
#include "gen/rewrite/rewrite.h"
#include "gen/schedule/schedule.h"

// A form that has been mapped.
typedef struct {
  Form form;
  const char *purpose; // the last rewrite that it has and other calls lack; or NULL
  double cost;
  const Homes *homes;  // NULL if they are not known yet
  const void *mapping; // the mapper's own
} Outcome;

typedef struct {
  const Machine *machine;
  Outcome (*map)(const void *mapper, const Kernel *form);
  const void *mapper;
  bool keeps_all;          // whatever they cost
  const int64_t *effort;   // as in Assumptions
  int64_t most_effort;     // past which only the likeliest forms are tried
  const Assumptions *call; // that a form should serve; or NULL
} Search;

// Tries each rewrite for the occasion at every site, and keeps those that are cheaper by their margins.
Outcome best_form(const Search *search, Outcome start, Occasion occasion);

// The first form from `*place` on, which is left at its site. `homes` may be NULL.
Form next_form(const Machine *machine, const Rewrite *rewrite, const Kernel *old, const Homes *homes, int *place);

// The same at every site, which it counts.
Form rewrite_all_sites(const Machine *machine, const Rewrite *rewrite, const Kernel *old, const Homes *homes,
                       int *sites);

bool has_site(const Machine *machine, const Kernel *kernel, const Homes *homes, Occasion occasion);

#endif
