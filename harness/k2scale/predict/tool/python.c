/* Where CPython's own integers matter: in a guard, as a value is read, and as digits.

   SPDX-License-Identifier: GPL-2.0-or-later

   The interpreter is not traced, so the program names the functions to follow.
*/

#include "tool.h"

enum { DIGIT_BITS = 30, MOST_CONSTRUCTORS = 8, RICHCOMPARE_SLOT = 25 };

typedef struct { UWord references, type; Long length; UInt digits[]; } Integer;

static Addr integer_type, comparison, constructors[MOST_CONSTRUCTORS];
static Int constructor_count;
static Bool constructors_followed;
static Int sign_bits; /* From Python 3.12 on, the lowest bits of the length hold the sign. */

void note_sign_bits(Int bits) { sign_bits = bits; }

void note_integer_type(Addr type) {
  integer_type = type;
  comparison = ((Addr *)type)[RICHCOMPARE_SLOT];
  VG_(discard_translations)(comparison, 1, "comparison");
}

/* Extensions read digits directly. A digit never wraps, as a larger integer takes another. */
Bool is_digit(Addr address) {
  const Integer *integer = (Integer *)(address - offsetof(Integer, digits));
  return address && VG_(am_is_valid_for_client)((Addr)integer, sizeof *integer, VKI_PROT_READ) &&
         integer->type == integer_type;
}

/* Those with a sign and those without take turns. */
void note_constructor(Addr function) {
  if (constructor_count < MOST_CONSTRUCTORS) constructors[constructor_count++] = function;
}

/* Only a rehearsal pays for these. */
void follow_constructors(void) {
  constructors_followed = True;
  for (Int i = 0; i < constructor_count; i++)
    VG_(discard_translations)(constructors[i], 1, "constructor");
}

/* 0 unless it is positive, with one digit or two. */
static Long value_of(const Integer *integer) {
  Long length = sign_bits && integer->length & 3 ? 0 : integer->length >> sign_bits;
  if (length != 1 && length != 2) return 0;
  return integer->digits[0] + (length == 2 ? (Long)integer->digits[1] << DIGIT_BITS : 0);
}

/* The line of Python is not known, so all comparisons with one limit are one point. */
static void compare(VexGuestAMD64State *registers) {
  const Integer *left = (Integer *)registers->guest_RDI, *right = (Integer *)registers->guest_RSI;
  if (left->type != right->type) return;
  Long a = value_of(left), b = value_of(right), value = VG_MIN(a, b), limit = VG_MAX(a, b);
  if (!ends_a_range(limit) || ends_a_range(value)) return;
  Point *point = point_of(limit, 0, 64, GUARD);
  point->limit = limit;
  point->high = VG_MAX(point->high, value);
  Armed *armed = find_armed(limit);
  if (!armed) return;
  armed->point = point;
  armed->value.i64 = value;
  rehearse(armed, 1, 0, 0);
  /* With its operands swapped, the comparison gives what it will once the value is the larger. */
  if (armed->value.i64 != value)
    registers->guest_RDI = (Addr)right, registers->guest_RSI = (Addr)left;
}

IRSB *watch_python(IRSB *block, Addr address) {
  for (Int i = 0; constructors_followed && i < constructor_count; i++)
    if (address == constructors[i])
      return call_first(block, address, "read", i % 2 ? read_as_unsigned : read_as_signed);
  return address == comparison ? call_first(block, address, "compare", compare) : block;
}
