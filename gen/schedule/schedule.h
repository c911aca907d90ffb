// A schedule: trees of loops with stages as their leaves, and a home for each temporary.
//
// profile.c sums up each stage, nest.c says which stages may share a loop, and homes.c where their values then live.
#ifndef CKGEN_SCHEDULE_SCHEDULE_H
#define CKGEN_SCHEDULE_SCHEDULE_H

#include "gen/ir/machine.h"
#include "gen/ir/tensor.h"

enum {
  BATCH = 4,                // copies that go through a routine of the prelude together
  STREAMED_BYTES = 8 << 20, // an output this large would only push other data out of the caches
  LONGEST_RUN = 256,        // terms in an f32 accumulator, before it is added to an f64 total
};

// Bit k stands for a stage's axis k.
typedef uint32_t AxisSet;
enum { SCAN_AXIS = 1 << MAX_AXES };

typedef struct {
  const Tensor *tensor;
  const Expr *const *subscripts;
  bool writes;
  bool aliased;        // it stands for a read of an input that may be this output's buffer
  bool factor;         // it reads another stage's sum, and this stage sums a multiple of that
  int count;           // of those that it stands for, which in a block of words differ only by constants
  const Expr *word;    // the first that is taken from there, if it is not read as an element
  AxisSet axes;        // that the address or the value depends on
  AxisSet outer_axes;  // that the subscripts before the last depend on
  AxisSet contiguous;  // along which the address moves by one element
  AxisSet reversed;    // along which it moves back by one
  AxisSet interleaved; // along which it moves by a few
  AxisSet grouped;     // along which it moves by rows that can be shuffled, if all their elements are accessed
  int stride;          // if not 0, the rows are those of its last subscript, which has this slope along those axes
} Access;

// The operations of a stage that depend on one set of axes.
typedef struct {
  AxisSet axes;
  int slots, integer_slots;      // the second are among the first
  int functions, function_slots; // the prelude's on lanes, and the C library's on scalars
  int divisions;                 // of integers, by what is no power of two
  int library_calls;             // the C library's everywhere
} Work;

// What scheduling needs to know of a stage.
typedef struct {
  const Stage *stage;
  int place; // among the kernel's stages
  VECTOR(Access) accesses;
  VECTOR(Work) work;
  AxisSet ordered;   // its values must be taken in index order: they may store to one element, or are strict terms
  AxisSet pinned;    // it can have only one value at a time, as when an extent depends on it
  AxisSet ragged;    // pinned only by extents, whose loops its copies can share as far as all of those go
  AxisSet serial;    // ordered, but it can share a loop over lanes by taking those in turn
  AxisSet word_rows; // the one axis whose lanes can take words from inputs in chunks, if it reads any
  bool has_shorts;   // it makes an integer from integers that are stored in 16 bits or fewer, or are computed from such
  bool has_words;    // it reads some
  bool long_chain;   // so many of its operations wait for one another that copies should take turns
} Profile;

typedef VECTOR(const Profile *) Profiles;

Profiles profile_stages(Arena *arena, const Kernel *kernel);

// Whether lanes that go down a tensor's rows load all of each, whichever elements they use.
bool is_read_in_rows(const Tensor *tensor);

// Whether a read takes from one register's worth of an input's row, so that a permute can do for a gather.
bool is_table_read(const Tensor *tensor, const Expr *const *subscripts, int lanes);

// The bit for `index`, or 0 if the stage does not hold it.
static inline AxisSet axis_bit(const Stage *stage, const Index *index) {
  const int axis = find_index(stage->axes, index);
  if (axis >= 0) return 1U << axis;
  return stage->scan && (stage->scan->index == index || outermost(stage->scan)->index == index) ? SCAN_AXIS : 0;
}

// Trees ---------------------------------------------------------------------------------------------------------------

typedef enum { NEST_STAGE, NEST_LOOP, NEST_SCAN } NestKind;

typedef struct Nest Nest;
typedef VECTOR(Nest *) Nests;

typedef struct {
  const Nest *leaf;
  const Access *access;
} Use;

typedef VECTOR(Use) Uses;

// What an iteration of a loop fetches for an access.
typedef enum {
  PREFETCH_LATER_STEP, // the lines of a later iteration
  PREFETCH_NEXT_ROWS,  // as many rows as it runs along at once
  PREFETCH_STREAM,     // what follows in an input that is read in order
  PREFETCH_COUNT
} Prefetch;

// The part of a tensor's next item, such as an element of a mesh, that a loop within the current one fetches.
typedef struct {
  Use use;       // its first subscript counts the items
  int64_t first; // in bytes, from the start of the current item
  int lines;     // in each iteration
} Portion;

// The calls that a schedule for blocks of threads should suit.
typedef enum { CALL_LARGE, CALL_SHORT_ROWS, CALL_FEW_ROWS, CALL_SHAPES } CallShape;

typedef enum { BARRIER_NONE, BARRIER_WARP, BARRIER_BLOCK } Barrier;

// A loop around words has so long a body that it gets no second one for what whole steps leave over. Its last step
// backs up to end with the extent, which must be at least a step, and stores only what is new.
typedef enum {
  BACKS_NEVER,
  BACKS_BY_ELEMENTS,
  BACKS_BY_REGISTERS, // and masks its last copy
} Backing;

// One iteration of a loop takes `copies` registers' worth of its index, side by side in each statement of its body.
struct Nest {
  NestKind kind;
  const Profile *profile; // of a stage
  const Index *index;     // of a loop or a scan
  const Scan *scan;
  int lanes, copies;
  bool unrolled;   // one iteration covers its constant extent
  bool sequential; // iterations depend on one another, so they cannot be tasks
  bool pinned;     // it must keep one copy
  bool ragged;     // or else have copies whose inner loops differ in length
  Backing backing;
  const Expr *task_length; // how many iterations must stay in one task; NULL for one
  Uses prefetched[PREFETCH_COUNT];
  Exprs bytes_ahead; // for each stream
  Nests passes;      // of a loop over items: those within it that have portions
  VECTOR(Portion) portions;
  const Expr *fetches_items_if; // on the sizes
  int prefetch_steps;           // how many iterations ahead a later step is
  Nest *parent;
  Nests children;
  int depth;
  int first, last; // the places of its leaves, in the order in which they run

  // For blocks of threads. A thread's place is `number / thread_stride % threads`, and it takes `adjacent` values in a
  // row.
  int threads, thread_stride, adjacent;
  int tile_steps;              // if not 0, its stage reads from tiles that serve so many steps
  int block_threads;           // of a root
  bool cooperates;             // the whole block does its one stage together, in place of these loops
  double lengths[CALL_SHAPES]; // as the cost model guesses them
  Barrier barrier_before, barrier_after_step, barrier_to_store;
};

typedef enum {
  FUSE_NONE,
  FUSE_IN_ORDER, // only so far as each stage keeps the order of its axes
  FUSE_ALL,
  FUSE_FOR_THREADS, // as all, with the loops that must run in order kept inside
  FUSE_ALIKE,       // as all, but within the outermost loop only stages with the same results
  FUSE_ONE_SUM,     // likewise, and only one reduction, which then has all the registers for its tile
  FUSE_ROWS_INSIDE, // as all, with the axes of rows that could be shuffled inside the lanes
} Fusion;

// Whether an access has such a row along the axis.
bool runs_along_short_rows(const Profile *profile, const Index *axis);

// Puts loops around the stages. `lane_axes` has each stage's axis for the lanes, or NULL; it may itself be NULL.
Nests build_nests(Arena *arena, Profiles stages, const Index *const *lane_axes, int lanes, Fusion fusion);

// Sets `first` and `last` throughout, and returns the leaves.
Nests number_leaves(Arena *arena, Nests roots);

// The loop over `index` that holds `nest`, or NULL.
static inline const Nest *enclosing_loop(const Nest *nest, const Index *index) {
  do nest = nest->parent;
  while (nest && nest->index != index);
  return nest;
}

const Nest *root_of(const Nest *nest);
bool takes_lanes_in_turn(const Nest *leaf);
const Nest *lane_loop(const Nest *leaf); // or NULL

static inline bool encloses(const Nest *outer, const Nest *leaf) {
  return outer->first <= leaf->first && leaf->first <= outer->last;
}
static inline int64_t step_of(const Nest *loop) { return (int64_t)loop->lanes * loop->threads * loop->copies; }
bool is_innermost(const Nest *loop);

// Whether a pinned loop may have copies all the same: it is ragged, or each can end before the next begins.
bool allows_copies(const Nest *loop);

bool ends_task_loops(const Machine *machine, const Nest *loop); // if it is one of them
bool holds_rolled_loop(const Nest *loop);
bool holds_words(const Nest *nest);
bool holds_chunks(const Nest *nest);
bool has_functions(const Nest *leaf); // that lanes would take from the prelude

// Whether a loop over lanes masks its last copy in every step. That costs little where inner loops do most of the work.
bool masks_wide_steps(const Machine *machine, const Nest *loop);

// Whether the rows that a tile leaves over go two at a time. Each pass over them reads the other operand again.
bool pairs_rest(const Machine *machine, const Nest *loop);

// The copies at which an innermost loop reads or stores squares of a matrix whose rows are the lanes; or 0.
int transposing_copies(const Machine *machine, const Nest *loop);

// How many accumulators a reducing leaf keeps for each of its results.
int accumulator_count(const Machine *machine, const Nest *leaf);

// Homes ---------------------------------------------------------------------------------------------------------------

enum { FEWEST_SKEWS = 8 }; // a dimension that is shorter than so many gets none

typedef enum { HOME_PARAMETER, HOME_REGISTERS, HOME_STACK, HOME_SHARE, HOME_WORKSPACE, HOME_OUTPUT } HomeKind;

typedef struct {
  const Tensor *tensor;
  Uses uses;
  HomeKind kind;
  const Nest *scope;                 // one iteration of this holds all its uses; NULL if it passes between roots
  const Nest *tiles[CKGEN_MAX_RANK]; // for each dimension, the loop around `scope` that keeps only its current part
  int innermost;                     // the dimension that is adjacent in memory, unless a tile has lanes
  int padding;        // `innermost` is rounded up to this, and written in whole registers; 1 if it is not
  bool has_strips;    // each register's width of `innermost` lies together, with all the other dimensions within it
  int skewed, skew;   // a dimension, and a bit that is set in its length so that rows do not meet in a cache's sets
  int64_t elements;   // or -1 if that depends on the sizes
  const Tensor *host; // the output in which it can wait, or NULL
  bool streams;       // a large one is stored past the caches
} Home;

typedef struct {
  VECTOR(Home *) list;
  Map by_tensor;
} Homes;

// Finds the scope of each tensor that the leaves use. `use_counts`, by tensor, tells which are also used elsewhere.
Homes find_homes(Arena *arena, Nests leaves, const int *use_counts);
int *count_uses(Arena *arena, const Kernel *kernel, Profiles stages);

// The leaf that sums multiples of this leaf's sum, if it can take that as unsummed lanes; or NULL.
const Nest *lane_sum_heir(const Homes *homes, const Nest *leaf);

// Whether this leaf is such an heir.
bool inherits_lane_sum(const Homes *homes, const Nest *leaf);

// Gives each home its kind, which depends on the copies of the loops.
void place_homes(const Machine *machine, const Homes *homes);

// backing.c. The second gives the condition on the sizes that the loops then need, or NULL.
void let_loops_back_up(const Homes *homes, Nests nests);
const Expr *has_whole_steps(Pool *pool, Nests nests);
static inline bool backs_up(const Nest *loop) { return loop->backing && !loop->unrolled && step_of(loop) > 1; }

// The least extent at which such a loop has a step to take.
static inline int64_t least_extent(const Nest *loop) {
  return step_of(loop) - (loop->backing == BACKS_BY_REGISTERS ? loop->lanes - 1 : 0);
}

// Schedules -----------------------------------------------------------------------------------------------------------

typedef struct {
  Nests roots;
  Nests task_loops; // the chain from the only root whose iterations are the tasks; none for a single task
} Phase;

typedef enum { LIMIT_ARITHMETIC, LIMIT_ACCESSES, LIMIT_SCATTERED, LIMIT_TRAFFIC, LIMIT_LATENCY, LIMIT_COUNT } Limit;

typedef struct {
  const char *name;
  double cycles;
  Limit limit; // the greatest
  bool chosen;
} Option;

// The candidates for stages that could share their outermost loop.
typedef struct {
  Profiles stages;
  VECTOR(Option) options;
  bool declined; // the forced strategy was not among them
} Choice;

typedef VECTOR(Choice) Choices;

typedef struct {
  const Kernel *kernel;
  const Machine *machine;
  VECTOR(Phase) phases;
  Nests leaves;
  Homes homes;
  Choices choices;
  const Expr *only_if; // on the sizes; NULL if it serves every call
  const char *purpose; // one word for the calls that it serves; NULL for the general one
} Schedule;

typedef VECTOR(Schedule *) Schedules;

void verify_schedule(Arena *arena, const Schedule *schedule);
void dump_nests(Text *out, Nests roots);
void dump_schedule(Text *out, const Schedule *schedule);

// One line on where the axes went, such as "n: tasks.  d: 16 lanes x 4."
const char *summarise_schedule(Arena *arena, const Schedule *schedule);
void explain_schedule(Text *out, const Schedule *schedule);

#endif
