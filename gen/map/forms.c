#include "gen/map/forms.h"

#include <math.h>

enum { MOST_SITES_APART = 4 }; // more are rewritten all together or not at all, so that compiling stays linear

static bool has_spent(const Search *search, double part) {
  return !search->keeps_all && (double)*search->effort > part * (double)search->most_effort;
}

static bool is_stored(const Homes *homes, const Stage *stage) {
  const Home *home = map_get(&homes->by_tensor, stage->target);
  return home && (home->kind == HOME_SHARE || home->kind == HOME_WORKSPACE);
}

Form next_form(const Machine *machine, const Rewrite *rewrite, const Kernel *old, const Homes *homes, int *place) {
  for (; *place < (rewrite->sites == AT_THE_KERNEL ? 1 : old->stages.count); ++*place) {
    if (rewrite->sites == AT_STORED_VALUES && homes && !is_stored(homes, old->stages.items[*place])) continue;
    const Form form = rewrite->apply(old, machine, *place);
    if (!form.kernel || (form.needs && is_integer_constant(form.needs, 0))) continue;
    return form;
  }
  return (Form){0};
}

bool has_site(const Machine *machine, const Kernel *kernel, const Homes *homes, Occasion occasion) {
  for (const Rewrite *rewrite = REWRITES; rewrite->name; rewrite++)
    if (rewrite->occasion == occasion && next_form(machine, rewrite, kernel, homes, &(int){0}).kernel) return true;
  return false;
}

static Form rewrite_next(const Search *search, const Rewrite *rewrite, const Outcome *from, const Kernel *old,
                         int *place) {
  return next_form(search->machine, rewrite, old, search->keeps_all ? NULL : from->homes, place);
}

// A form no longer fits the rewrite that made it, so this ends.
Form rewrite_all_sites(const Machine *machine, const Rewrite *rewrite, const Kernel *old, const Homes *homes,
                       int *sites) {
  Form all = {0};
  int place = 0;
  for (Form form; (form = next_form(machine, rewrite, all.kernel ? all.kernel : old, homes, &place)).kernel; ++*sites) {
    all = (Form){form.kernel, both_needs(old->pool, all.needs, form.needs)};
    if (rewrite->sites == AT_THE_KERNEL) break;
  }
  return all;
}

static bool keep_if_better(const Search *search, Outcome *best, const Rewrite *rewrite, Form form) {
  if (search->call && !search->keeps_all && fails_in_call(search->call, form.needs)) return false;
  verify_kernel(form.kernel, true);
  Outcome rival = search->map(search->mapper, form.kernel);
  rival.purpose = rewrite->occasion == FOR_EVERY_CALL ? best->purpose : rewrite->name;
  rival.form.needs = both_needs(form.kernel->pool, best->form.needs, form.needs);
  const bool is_better = rival.cost < (search->keeps_all ? INFINITY : rewrite->worth * best->cost);
  if (is_better) *best = rival;
  return is_better;
}

static void try_rewrite(const Search *search, Outcome *best, const Rewrite *rewrite) {
  int sites = 0;
  const Form all =
      rewrite_all_sites(search->machine, rewrite, best->form.kernel, search->keeps_all ? NULL : best->homes, &sites);
  if (!all.kernel) return;
  if (rewrite->sites == AT_THE_KERNEL) {
    // Rows that have been merged once may be merged again.
    if (keep_if_better(search, best, rewrite, all) && rewrite->occasion == FOR_EVERY_CALL)
      try_rewrite(search, best, rewrite);
    return;
  }
  Outcome each = *best;
  keep_if_better(search, best, rewrite, all);
  if (search->keeps_all || sites == 1 || sites > MOST_SITES_APART || has_spent(search, 0.25)) return;
  int place = 0;
  for (Form form; (form = rewrite_next(search, rewrite, &each, each.form.kernel, &place)).kernel;)
    if (!keep_if_better(search, &each, rewrite, form)) place++;
  if (each.cost < best->cost) *best = each;
}

// Each of the rewrites that want the same sites also gets to go first.
Outcome best_form(const Search *search, Outcome start, Occasion occasion) {
  Outcome best = start, shared = start;
  double least = INFINITY;
  for (const Rewrite *first = REWRITES; first->name; first++) {
    if (first->occasion != occasion || (least < INFINITY && has_spent(search, 1))) continue;
    Outcome own = shared;
    try_rewrite(search, &own, first);
    if (first->sites != AT_CONTESTED_STAGES) best = shared = own;
    if (own.form.kernel == shared.form.kernel) continue;
    for (const Rewrite *rest = first + 1; rest->name; rest++)
      if (rest->occasion == occasion && !has_spent(search, 1)) try_rewrite(search, &own, rest);
    const double cost = search->keeps_all ? 0 : own.cost / first->worth;
    if (cost < least) best = own;
    least = fmin(least, cost);
  }
  return best;
}
