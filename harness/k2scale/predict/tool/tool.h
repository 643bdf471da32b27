/* What the parts of the valgrind tool share. exchange.py holds the other side of each layout.

   SPDX-License-Identifier: GPL-2.0-or-later
*/

#include "pub_tool_basics.h"

#include "libvex_guest_amd64.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_options.h"
#include "pub_tool_oset.h"
#include "pub_tool_seqmatch.h"
#include "pub_tool_stacktrace.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"
#include "pub_tool_xarray.h"

/* The core has these, but does not offer them to tools. */
void VG_(discard_translations)(Addr start, ULong length, const HChar *who);
Int VG_(kill)(Int process, Int signal);
SysRes VG_(am_mmap_anon_float_client)(SizeT length, Int protection);

#define REGISTER(name) offsetof(VexGuestAMD64State, guest_##name)
#define ITEM(type, array, index) (*(type *)VG_(indexXA)(array, index))
#define LENGTH(array) (Int)(sizeof(array) / sizeof *(array))

enum { LANES = 8 };
#define SET_UP_KEY (1ULL << 62) /* It turns a key into that of the same point in the set-up. */

typedef enum {
  HELD,     /* written to a register, whose upper bits become 0 */
  STORED,   /* written to memory */
  SIGNED,   /* widened, compared, divided or converted, with its sign */
  UNSIGNED, /* compared, divided or shifted right, without one */
  GUARD,    /* only tested against a limit: it is wide, or the test is for an overflow */
  COUNTED,  /* an argument that card.c reads, and no instruction's value */
} Use;

typedef enum { ALONE, LEFT, RIGHT } Side;

/* One value of one instruction. */
typedef struct Point {
  struct Point *next; /* A VgHashTable's node starts with its link and its key. */
  UWord key;          /* It is the same in every process that loads the file. */
  Long low, high;     /* Signed, so that a -1 hides nothing. */
  Int lane_lows[LANES], lane_highs[LANES];
  Long limit;          /* The constant that it is compared with, or 0. For a count, its rows. */
  struct Point *rival; /* The variable that it is compared with. */
  struct Point *source; /* An earlier one in straight-line code, whose range it shares. */
  Addr address;        /* 0 for a comparison in Python, and for a count */
  const HChar *name;   /* of a count */
  Int bits;
  Use use;
  Bool made;     /* The instruction computes the value, and does not merely pass it on. */
  Bool returned; /* It goes to the register in which a function returns its result. */
  Bool of_set_up; /* It stands for a guard of the set-up, such as one that chooses a type. */
  Bool is_exempt; /* It has 64 bits, and the code shows that it is meant to wrap, or cannot. */
  Bool is_float, described;
} Point;

/* What a rehearsal does to a value within the armed range. */
typedef enum {
  OBSERVE, /* nothing */
  NEGATE,  /* as past the signed bound */
  ZERO,    /* as past the unsigned bound */
  WIDEN,   /* the same, but only its upper bits show it, so that wraps which cancel still cancel */
  TURN,    /* it passes its limit */
  ON_LEAVING, /* nothing until it leaves the traced code, which WIDEN allows too */
  LOCATE,  /* nothing, but the line of Python at which it is largest is logged */
} Effect;

typedef struct Armed {
  struct Armed *next;
  UWord key;
  Long effect, from, to;
  Long beyond; /* what a value that turns becomes; for a wrap, whether it goes on past the range */
  Long of_set_up;
  Point *point;
  struct Armed *model; /* For a wide value behind a turned branch, the one that it stands in for. */
  union { Char i8; Short i16; Int i32[LANES]; Long i64; double f64; } value;
  Long correction; /* to add to the value once it is widened */
  Long largest, line; /* of a located value */
  Bool seen, changed, outgrown;
} Armed;

/* A file has the first role that an option gives it, and else is watched. */
typedef enum { WATCHED, UNUSED, LOADER, SKIPPED, BACKEND, GENERATED /* in no file */ } Role;

/* Why a rehearsal cannot go on without harm. */
typedef enum { OTHER_PROCESS = 1, SOCKET, UNCOPIED_FILE } Obstacle;

/* maxima.c */
UWord mix(UWord a, UWord b);
Role role_at(Addr address);
UWord key_at(Addr address, Int bits, Use use, Side side);
Point *find_point(UWord key);
Point *point_number(Word number);
Bool ends_a_range(Long value);
Long high_of(Point *point);
Long limit_of(Point *point);
Point *point_of(UWord key, Addr address, Int bits, Use use);
void add_field(XArray *text, const HChar *field);
void add_code(XArray *text, Addr address);
void send(XArray *text);
Int open_exchange(Int flags);
void translate_libraries_anew(void);

/* uses.c */
IRSB *watch_uses(IRSB *block);
IRExpr *assign(IRSB *block, IRExpr *value);
IRSB *call_first(IRSB *block, Addr address, const HChar *name, void *function);

/* rehearsal.c */
extern Bool leaving, checking, follows_wide;
Armed *find_armed(UWord key);
void arm_other_point(const Point *point, Bool is_new);
void block_rehearsal(Obstacle obstacle);
void limit_work(ULong blocks_so_far);
void end_if_overdue(ULong blocks_so_far);
void note_line_cell(ThreadId thread, Addr cell);
void arm(Bool for_set_up);
void disarm(void);
void rehearse(Armed *armed, UWord lanes, Addr cell, Addr source);
void blank_freed_block(VexGuestAMD64State *registers);
void leave_library(VexGuestAMD64State *registers);
Long use_wide(Long value, Use use, Addr cell);
void read_as_signed(VexGuestAMD64State *registers);
void read_as_unsigned(VexGuestAMD64State *registers);

/* card.c */
void note_count(const HChar *name, Long value, Long rows, Bool each_call);
IRSB *watch_counts(IRSB *block, Addr address);

/* shadow.c */
void add_layer(const HChar *folder);
void confine(void);
void hide_placeholders(HChar *entries, Long length);

/* python.c */
void note_integer_type(Addr type);
Bool is_digit(Addr address);
void note_constructor(Addr function);
void note_sign_bits(Int bits);
void follow_constructors(void);
IRSB *watch_python(IRSB *block, Addr address);
