/* Reads the counts on which k2's limits on a card depend, as a function of k2 is entered.

   SPDX-License-Identifier: GPL-2.0-or-later

   The CPU enters these functions with the same arguments as a card does. findings/card_limits.py
   knows each count by its name here. A count has a point for each stack, and so one law.
*/

#include "tool.h"

enum { DEEPEST_STACK = 8, MOST_CALLS = 12 };

/* k2's types. An array begins with its length, and a shape is a vector of layers. */
typedef struct { Int length; UWord offset, region[2]; } Array;
typedef struct { const Array *first_layer, *end, *capacity; Array values; } Ragged;

typedef VexGuestAMD64State Registers;
typedef struct { const HChar *name; void (*read)(const Registers *); } Reader;

/* Garbage that a rehearsal made must not end the tool. */
static Bool can_read(const void *address, SizeT bytes) {
  return VG_(am_is_valid_for_client)((Addr)address, bytes, VKI_PROT_READ);
}

static Long length_of(const Array *array) { return can_read(array, sizeof *array) ? array->length : 0; }

/* Python's calls all have one native stack, so with `each_call` their order tells them apart. */
void note_count(const HChar *name, Long value, Long rows, Bool each_call) {
  Addr frames[DEEPEST_STACK];
  Int depth = VG_(get_StackTrace)(VG_(get_running_tid)(), frames, DEEPEST_STACK, NULL, NULL, 0);
  UWord key = 0;
  for (const HChar *letter = name; *letter; letter++) key = mix(key, *letter);
  for (Int i = 0; i < depth && role_at(frames[i]) == WATCHED; i++)
    key = mix(key, key_at(frames[i], 32, COUNTED, ALONE));
  Point *point = point_of(key, 0, 32, COUNTED);
  for (Int call = 1; each_call && call < MOST_CALLS && point->high >= 0; call++)
    point = point_of(mix(key, call), 0, 32, COUNTED);
  if (!point->name) point->name = VG_(strdup)("name", name);
  point->limit = point->high < 0 ? rows : VG_MAX(point->limit, rows);
  point->low = 0, point->high = VG_MAX(point->high, value);
  Armed *armed = find_armed(point->key);
  if (!armed) return;
  armed->point = point, armed->value.i64 = value;
  rehearse(armed, 1, 0, 0);
}

/* A function that returns an object gets the place for it as its first argument. */
static void read_transposition(const Registers *registers) {
  note_count("transposed_columns", (Int)registers->guest_RDX, 0, True);
  note_count("transposed_elements", length_of(&((Ragged *)registers->guest_RSI)->values), 0, False);
}

static void read_row_ids(const Registers *registers) {
  note_count("k2::RowSplitsToRowIds", (Int)registers->guest_RCX, (Int)registers->guest_RSI, False);
}

/* That step's only row ids are those of the arcs that it tries. */
static void read_tried_arcs(const Registers *registers) {
  const HChar *caller;
  if (VG_(get_fnname)(VG_(current_DiEpoch)(), *(Addr *)registers->guest_RSP, &caller) &&
      VG_(strstr)(caller, "::ForwardSortedA()"))
    note_count("tried_arcs", length_of((Array *)registers->guest_RSI), 0, False);
}

/* Cat's one caller on a card, into which a compiler may inline it. It joins a header, two arrays
   of row splits and the arcs, unless the arcs lie behind those three already. */
static void read_serialization(const Registers *registers) {
  const Ragged *fsas = (Ragged *)registers->guest_RSI;
  if (!can_read(fsas, sizeof *fsas)) return;
  Long before_arcs = 2 + 2 * length_of(fsas->first_layer);
  if (fsas->values.offset != before_arcs * sizeof(Int))
    note_count("k2::Cat", before_arcs + 4 * length_of(&fsas->values), 4, False);
}

/* The second of a batch's two layers begins with a row split for each state, and one more. */
static void read_state_batches(const Registers *registers) {
  const Ragged *fsas = (Ragged *)registers->guest_RSI;
  if (!can_read(fsas, sizeof *fsas)) return;
  const Array *row_splits = (Array *)(((Addr)fsas->first_layer + (Addr)fsas->end) / 2);
  note_count("batched_states", length_of(row_splits) - 1, 0, False);
}

static void read_sort(const Registers *registers) {
  note_count("sorted_elements", length_of(&((Ragged *)registers->guest_RDI)->values), 0, False);
}

static const Reader readers[] = {
    {"k2::GetTransposeReordering(*", read_transposition},
    {"k2::RowSplitsToRowIds(std::shared_ptr*", read_row_ids},
    {"k2::RowSplitsToRowIds(k2::Array1*", read_tried_arcs},
    {"k2::FsaVecToTensor(*", read_serialization},
    {"k2::GetStateBatches(*", read_state_batches},
    {"void k2::SortSublists<*", read_sort},
};

IRSB *watch_counts(IRSB *block, Addr address) {
  const HChar *function;
  if (!VG_(get_fnname_if_entry)(VG_(current_DiEpoch)(), address, &function)) return block;
  /* A lambda or a cold part carries the name of its function, and more behind it. */
  if (VG_(strstr)(function, "{lambda") || VG_(strstr)(function, "[clone")) return block;
  for (Int i = 0; i < LENGTH(readers); i++)
    if (VG_(string_match)(readers[i].name, function))
      return call_first(block, address, "count", readers[i].read);
  return block;
}
