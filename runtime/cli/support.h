// What every part of the command line uses: ending with a message, and memory that lasts as long as the command.
#ifndef CLI_SUPPORT_H
#define CLI_SUPPORT_H

#include "gen/ckgen.h"

#ifdef __GNUC__
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
#else
#define PRINTF_LIKE
#endif

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum { STATUS_DONE, STATUS_FAULT, STATUS_USAGE } Status;

// Each prints its message and exits: `cli_fail` with STATUS_FAULT, `cli_fail_usage` with STATUS_USAGE, and
// `cli_fail_with` with whichever suits the error.
PRINTF_LIKE _Noreturn void cli_fail(const char *pattern, ...);
PRINTF_LIKE _Noreturn void cli_fail_usage(const char *pattern, ...);
_Noreturn void cli_fail_with(const CkgenError *error);

// One line on a terminal, which replaces the last. Clear it before printing anything else; the failures above do.
PRINTF_LIKE void cli_show_progress(const char *pattern, ...);
void cli_clear_progress(void);

// Zeroed memory, and formatted text, that are never freed. Bulk data uses malloc instead, and is kept in structures
// from here, so that it is still reachable, and no leak, when a failure ends the command.
void *cli_allocate(size_t count, size_t size);
PRINTF_LIKE char *cli_format(const char *pattern, ...);

// "; did you mean 'NEAREST'?", or "" if no candidate is near.
const char *cli_suggestion(const char *name, const char *const *candidates, int count);

// "a, b, c"
const char *cli_join(const char *const *words, int count);

// "[2, 3]"
const char *cli_format_list(const int64_t *values, int count);

// Between these two, Ctrl-C and its like wait, so that temporary files can be removed first.
void cli_hold_interrupts(void);
void cli_release_interrupts(void);

#endif
