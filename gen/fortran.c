// Fortran 2003 ignores case, starts a name with a letter, and limits names and lines, so each name is made to fit.
#include "gen/fortran.h"

#include "gen/lower/lower.h"
#include "gen/symbols.h"
#include "gen/write_c/entries.h"

#include <string.h>

enum { LONGEST_NAME = 63, LONGEST_LINE = 120 };

// An entry's own names would hide these.
static const char *const KINDS[] = {"c_int",   "c_int8_t", "c_int16_t", "c_int32_t", "c_int64_t",
                                    "c_float", "c_double", "c_ptr",     "c_bool"};

static const char *const TYPES[] = {
    [CKGEN_F16] = "integer(c_int16_t)", [CKGEN_BF16] = "integer(c_int16_t)", [CKGEN_F32] = "real(c_float)",
    [CKGEN_F64] = "real(c_double)",     [CKGEN_I8] = "integer(c_int8_t)",    [CKGEN_U8] = "integer(c_int8_t)",
    [CKGEN_I32] = "integer(c_int32_t)", [CKGEN_I64] = "integer(c_int64_t)",  [CKGEN_I16] = "integer(c_int16_t)",
    [CKGEN_U16] = "integer(c_int16_t)", [CKGEN_U32] = "integer(c_int32_t)",  [CKGEN_BOOL] = "logical(c_bool)",
};

static const char *const ERRORS[] = {"CK_BAD_SIZE", "CK_BAD_STRIDE", "CK_REQUIRE",   "CK_NULL",       "CK_NO_MEMORY",
                                     "CK_OVERLAP",  "CK_DEVICE",     "CK_BAD_FLAGS", "CK_BAD_PACKING"};

static const char COUNT[] = "integer(c_int), value", LENGTH[] = "integer(c_int64_t), value",
                  BYTES[] = "integer(c_int8_t), intent(inout)";

typedef struct {
  const char *name, *type;
  const char *shape; // of a tensor: its dimensions in Fortran's order; otherwise NULL
  bool is_array;
} Argument;

typedef VECTOR(Argument) Arguments;

typedef struct {
  Arena *arena;
  Text text;
  Map names; // the module's, in lower case
} Module;

static const char *claim(Arena *arena, Map *taken, const char *wish) {
  const bool starts_well = (*wish | 0x20) >= 'a' && (*wish | 0x20) <= 'z';
  for (int tries = 0;; tries++) {
    const char *suffix = !tries ? "" : tries == 1 ? "_" : format(arena, "_%d", tries);
    const char *name = format(arena, "%s%.*s%s", starts_well ? "" : "v",
                              LONGEST_NAME - !starts_well - (int)strlen(suffix), wish, suffix);
    char key[LONGEST_NAME + 1] = {0};
    for (int at = 0; name[at]; at++) key[at] = (char)(name[at] >= 'A' && name[at] <= 'Z' ? name[at] | 0x20 : name[at]);
    if (map_get_name(taken, key)) continue;
    map_put_name(arena, taken, key, name);
    return name;
  }
}

// A line goes on after a space if it can. With `&` on both sides it may go on anywhere, even within a string.
static void add_line(Module *module, int depth, const char *line) {
  const char *lead = "";
  for (int indent = 2 * depth;; indent = 2 * depth + 4) {
    const int room = LONGEST_LINE - indent - 2;
    if ((int)strnlen(line, (size_t)room + 1) <= room) {
      text_print(&module->text, "%*s%s%s\n", indent, "", lead, line);
      return;
    }
    int length = room;
    while (length && line[length - 1] != ' ') length--;
    text_print(&module->text, "%*s%s%.*s&\n", indent, "", lead, length ? length : room, line);
    lead = length ? "" : "&";
    line += length ? length : room;
  }
}

static void add_function(Module *module, const char *symbol, const char *result, Arguments arguments) {
  Arena *arena = module->arena;
  Map taken = {0};
  Strings names = {0};
  const char *name = claim(arena, &taken, claim(arena, &module->names, symbol));
  for (int at = 0; at < COUNT_OF(KINDS); at++) claim(arena, &taken, KINDS[at]);
  FOR_EACH (Argument, argument, arguments) PUSH(arena, names, claim(arena, &taken, argument.name));
  text_add(&module->text, "\n");
  add_line(module, 2, format(arena, "function %s(%s) bind(c, name='%s')", name, join(arena, names, ", "), symbol));
  add_line(module, 3, "import");
  add_line(module, 3, format(arena, "integer(%s) :: %s", result, name));
  FOR_EACH (Argument, argument, arguments)
    text_print(&module->text, "      %s :: %s%s%s%s\n", argument.type, names.items[argument_at],
               argument.is_array ? "(*)" : "", argument.shape ? " ! " : "", argument.shape ? argument.shape : "");
  add_line(module, 2, "end function");
}

// An output is `inout`, since a refused call leaves it as it was.
static Argument argument_for(Arena *arena, CkgenParameter parameter, bool on_device) {
  Strings dimensions = {0};
  for (int at = parameter.rank - 1; at >= 0; at--) PUSH(arena, dimensions, parameter.dimensions[at]);
  const char *lead = parameter.packed ? "packed from " : "";
  const char *shape = parameter.rank ? format(arena, "%s(%s)", lead, join(arena, dimensions, ", ")) : NULL;
  const bool is_input = parameter.direction == CKGEN_IN, by_value = is_input && !parameter.rank;
  if (on_device && !by_value) return (Argument){parameter.name, "type(c_ptr), value", shape, false};
  const char *manner = by_value ? "value" : is_input ? "intent(in)" : "intent(inout)";
  return (Argument){parameter.name,
                    format(arena, "%s, %s", TYPES[parameter.packed ? CKGEN_U8 : parameter.dtype], manner), shape,
                    parameter.rank > 0};
}

static void add_sizes(Arena *arena, const Kernel *kernel, Arguments *arguments) {
  FOR_EACH (CkgenSize, size, kernel->sizes) PUSH(arena, *arguments, (Argument){.name = size.name, .type = LENGTH});
}

static Arguments list_arguments(Arena *arena, const Kernel *kernel, bool on_device) {
  Arguments arguments = {0};
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    PUSH(arena, arguments, argument_for(arena, parameter, on_device));
  add_sizes(arena, kernel, &arguments);
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    for (int at = 0; parameter.strided && at < parameter.rank - 1; at++)
      PUSH(arena, arguments,
           (Argument){.name = stride_name(arena, kernel->tensors.items[parameter_at], at), .type = LENGTH});
  return arguments;
}

static void add_cpu_entries(Module *module, const Kernel *kernel, const char *symbol) {
  Arena *arena = module->arena;
  Arguments all = list_arguments(arena, kernel, false), sizes = {0};
  add_function(module, symbol, "c_int", all);
  add_sizes(arena, kernel, &sizes);
  add_function(module, format(arena, "%s_phases", symbol), "c_int", sizes);
  PUSH(arena, sizes, (Argument){.name = "shares", .type = COUNT});
  add_function(module, format(arena, "%s_workspace", symbol), "c_int64_t", sizes);
  const Argument rest[] = {{.name = "workspace", .type = BYTES, .is_array = true},
                           {.name = "bytes", .type = LENGTH},
                           {.name = "phase", .type = COUNT},
                           {.name = "share", .type = COUNT},
                           {.name = "shares", .type = COUNT}};
  for (int at = 0; at < COUNT_OF(rest); at++) PUSH(arena, all, rest[at]);
  add_function(module, format(arena, "%s_share", symbol), "c_int", all);
}

static void add_packers(Module *module, const Kernel *kernel, const char *symbol) {
  Arena *arena = module->arena;
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) {
    if (!parameter.packed) continue;
    const Integers places = sizes_of_tensor(arena, kernel, kernel->tensors.items[parameter_at]);
    Arguments all = {0};
    parameter.packed = false;
    PUSH(arena, all, argument_for(arena, parameter, false));
    FOR_EACH (int, place, places) PUSH(arena, all, (Argument){.name = kernel->sizes.items[place].name, .type = LENGTH});
    add_function(module, format(arena, "%s%s", symbol, packer_suffix(arena, parameter.name, PACKER_BYTES)), "c_int64_t",
                 (Arguments){all.items + 1, places.count, 0});
    PUSH(arena, all, (Argument){.name = "packed", .type = BYTES, .is_array = true});
    PUSH(arena, all, (Argument){.name = "bytes", .type = LENGTH});
    add_function(module, format(arena, "%s%s", symbol, packer_suffix(arena, parameter.name, PACKER_PACK)), "c_int",
                 all);
  }
}

const char *fortran_module(Arena *arena, const CkgenSpec *spec, const CkgenOptions *options) {
  const Integers kernels = chosen_kernels(arena, spec, options);
  const char *prefix = prefix_of(arena, options), *stem = stem_of(arena, spec);
  const uint32_t targets = options->targets;
  Module module = {arena, {.arena = arena}, {0}};
  const Strings kinds = {(const char **)KINDS, COUNT_OF(KINDS), 0};
  FOR_EACH (const char *, kind, kinds) claim(arena, &module.names, kind);
  for (int at = 0; at < COUNT_OF(ERRORS); at++) claim(arena, &module.names, ERRORS[at]);
  // A module's name is global, as a binding label is.
  Map labels = {0};
  FOR_EACH (int, number, kernels)
    claim(arena, &labels, format(arena, "%s%s", prefix, spec->kernels.items[number]->name));
  const char *wish = format(arena, "%s%s_kernels", prefix, escape_bytes(arena, stem, "_", "_x"));
  const char *name = claim(arena, &module.names, claim(arena, &labels, wish));
  text_print(&module.text, "!%s", start_file(arena, file_name(spec)).bytes + strlen("//"));
  text_print(
      &module.text,
      "! The header of the same name describes each entry. Fortran lists a tensor's dimensions in the other order,\n"
      "! as the comments here do. Subscripts in a tensor, phases and shares count from 0.\n"
      "module %s\n",
      name);
  add_line(&module, 1, format(arena, "use, intrinsic :: iso_c_binding, only: %s", join(arena, kinds, ", ")));
  text_print(&module.text, "  implicit none\n  private :: %s\n\n", join(arena, kinds, ", "));
  for (int at = 0; at < COUNT_OF(ERRORS); at++)
    text_print(&module.text, "  integer(c_int), parameter :: %s = %d\n", ERRORS[at], -1 - at);
  text_add(&module.text, "\n  interface");
  FOR_EACH (int, number, kernels) {
    const Kernel *kernel = spec->kernels.items[number];
    const char *symbol = format(arena, "%s%s", prefix, kernel->name);
    if (targets & CKGEN_CPU_TARGETS) add_cpu_entries(&module, kernel, symbol);
    if (targets & CKGEN_CPU_TARGETS) add_packers(&module, kernel, symbol);
    if (!(targets >> CKGEN_TARGET_CUDA & 1) || ckgen_kernel(spec, number)->obstacles[CKGEN_TARGET_CUDA]) continue;
    Arguments arguments = list_arguments(arena, kernel, true);
    PUSH(arena, arguments, (Argument){.name = "stream", .type = "type(c_ptr), value"});
    add_function(&module, format(arena, "%s_cuda", symbol), "c_int", arguments);
  }
  text_add(&module.text, "\n  end interface\nend module\n");
  return module.text.bytes;
}
