// SPDX-License-Identifier: MIT
#include "element.h"

#include <float.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a field is the start of a number");

typedef __int128 number;
typedef unsigned __int128 bits;

/* What EXACT_UPDATES and GROWING_UPDATES can add to a number's length. */
#define SPARE_BITS 9
#define LONG_DOUBLE_BYTES (LDBL_MANT_DIG == 64 ? 10 : sizeof(long double))

static struct element elements[96];
static int element_count;
/* The usual counters, and the only type with a gap inside, get more than their share. */
static const struct element *favourites[3];

static void add(const char *name, MPI_Datatype handle, enum group group, struct field first,
		struct field second, bool exotic)
{
	int alignment = MAX(first.size, second.size), size;

	if (handle == MPI_DATATYPE_NULL)
		return;
	/* An MPI may name an optional type that its Fortran compiler lacked. */
	MPI_Type_size(handle, &size);
	if (exotic && !size)
		return;
	if (size != first.size + second.size)
		fail("%s has %d bytes, unlike the model's", name, size);
	second.offset = second.size ? roundup(first.size, second.size) : first.size;
	elements[element_count++] = (struct element){
		.name = name,
		.handle = handle,
		.group = group,
		.fields = { first, second },
		.size = size,
		.extent = roundup(second.offset + second.size, alignment),
		.alignment = alignment,
		.exotic = exotic,
	};
}

#define FIELD(format, size) ((struct field){ format, size, 0 })
#define NONE FIELD(SIGNED, 0)
#define ONE(handle, group, format, size) \
	add(#handle, handle, group, FIELD(format, size), NONE, false)
#define TWO(handle, group, format, size) \
	add(#handle, handle, group, FIELD(format, size), FIELD(format, size), false)
#define WITH_INT(handle, format, size) \
	add(#handle, handle, PAIR, FIELD(format, size), FIELD(SIGNED, sizeof(int)), false)
#define EXOTIC(handle, group, format, size)              \
	add(#handle, handle, group, FIELD(format, size), \
	    FIELD(format, (group) == COMPLEX ? (size) : 0), true)

static void add_c_types(void)
{
	ONE(MPI_SIGNED_CHAR, C_INTEGER, SIGNED, 1);
	ONE(MPI_SHORT, C_INTEGER, SIGNED, sizeof(short));
	ONE(MPI_INT, C_INTEGER, SIGNED, sizeof(int));
	ONE(MPI_LONG, C_INTEGER, SIGNED, sizeof(long));
	ONE(MPI_LONG_LONG, C_INTEGER, SIGNED, sizeof(long long));
	ONE(MPI_UNSIGNED_CHAR, C_INTEGER, UNSIGNED, 1);
	ONE(MPI_UNSIGNED_SHORT, C_INTEGER, UNSIGNED, sizeof(short));
	ONE(MPI_UNSIGNED, C_INTEGER, UNSIGNED, sizeof(int));
	ONE(MPI_UNSIGNED_LONG, C_INTEGER, UNSIGNED, sizeof(long));
	ONE(MPI_UNSIGNED_LONG_LONG, C_INTEGER, UNSIGNED, sizeof(long long));
	ONE(MPI_INT8_T, C_INTEGER, SIGNED, 1);
	ONE(MPI_INT16_T, C_INTEGER, SIGNED, 2);
	ONE(MPI_INT32_T, C_INTEGER, SIGNED, 4);
	ONE(MPI_INT64_T, C_INTEGER, SIGNED, 8);
	ONE(MPI_UINT8_T, C_INTEGER, UNSIGNED, 1);
	ONE(MPI_UINT16_T, C_INTEGER, UNSIGNED, 2);
	ONE(MPI_UINT32_T, C_INTEGER, UNSIGNED, 4);
	ONE(MPI_UINT64_T, C_INTEGER, UNSIGNED, 8);
	ONE(MPI_AINT, OTHER_INTEGER, SIGNED, sizeof(MPI_Aint));
	ONE(MPI_OFFSET, OTHER_INTEGER, SIGNED, sizeof(MPI_Offset));
	ONE(MPI_COUNT, OTHER_INTEGER, SIGNED, sizeof(MPI_Count));
	ONE(MPI_C_BOOL, LOGICAL, UNSIGNED, sizeof(bool));
	ONE(MPI_CXX_BOOL, LOGICAL, UNSIGNED, sizeof(bool));
	ONE(MPI_BYTE, BYTE, UNSIGNED, 1);
	ONE(MPI_CHAR, TEXT, UNSIGNED, 1);
	ONE(MPI_WCHAR, TEXT, UNSIGNED, sizeof(wchar_t));
	ONE(MPI_FLOAT, REAL, IEEE, 4);
	ONE(MPI_DOUBLE, REAL, IEEE, 8);
	ONE(MPI_LONG_DOUBLE, REAL, LONG_DOUBLE, sizeof(long double));
	TWO(MPI_C_FLOAT_COMPLEX, COMPLEX, IEEE, 4);
	TWO(MPI_C_DOUBLE_COMPLEX, COMPLEX, IEEE, 8);
	TWO(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE, sizeof(long double));
	TWO(MPI_CXX_FLOAT_COMPLEX, COMPLEX, IEEE, 4);
	TWO(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, IEEE, 8);
	TWO(MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE, sizeof(long double));
	WITH_INT(MPI_SHORT_INT, SIGNED, sizeof(short));
	WITH_INT(MPI_2INT, SIGNED, sizeof(int));
	WITH_INT(MPI_LONG_INT, SIGNED, sizeof(long));
	WITH_INT(MPI_FLOAT_INT, IEEE, 4);
	WITH_INT(MPI_DOUBLE_INT, IEEE, 8);
	WITH_INT(MPI_LONG_DOUBLE_INT, LONG_DOUBLE, sizeof(long double));
#ifdef MPIX_C_FLOAT16
	EXOTIC(MPIX_C_FLOAT16, REAL, IEEE, 2);
#endif
}

static void add_fortran_types(void)
{
	MPI_Datatype f90_integer, f90_real, f90_complex;

	ONE(MPI_INTEGER, OTHER_INTEGER, SIGNED, 4);
	ONE(MPI_INTEGER1, OTHER_INTEGER, SIGNED, 1);
	ONE(MPI_INTEGER2, OTHER_INTEGER, SIGNED, 2);
	ONE(MPI_INTEGER4, OTHER_INTEGER, SIGNED, 4);
	ONE(MPI_INTEGER8, OTHER_INTEGER, SIGNED, 8);
	ONE(MPI_LOGICAL, LOGICAL, SIGNED, 4);
	ONE(MPI_CHARACTER, TEXT, UNSIGNED, 1);
	ONE(MPI_REAL, REAL, IEEE, 4);
	ONE(MPI_REAL4, REAL, IEEE, 4);
	ONE(MPI_REAL8, REAL, IEEE, 8);
	ONE(MPI_DOUBLE_PRECISION, REAL, IEEE, 8);
	TWO(MPI_COMPLEX, COMPLEX, IEEE, 4);
	TWO(MPI_COMPLEX8, COMPLEX, IEEE, 4);
	TWO(MPI_COMPLEX16, COMPLEX, IEEE, 8);
	TWO(MPI_DOUBLE_COMPLEX, COMPLEX, IEEE, 8);
	TWO(MPI_2INTEGER, PAIR, SIGNED, 4);
	TWO(MPI_2REAL, PAIR, IEEE, 4);
	TWO(MPI_2DOUBLE_PRECISION, PAIR, IEEE, 8);
#ifdef MPI_INTEGER16
	EXOTIC(MPI_INTEGER16, OTHER_INTEGER, SIGNED, 16);
#endif
#ifdef MPI_LOGICAL8
	EXOTIC(MPI_LOGICAL1, LOGICAL, SIGNED, 1);
	EXOTIC(MPI_LOGICAL2, LOGICAL, SIGNED, 2);
	EXOTIC(MPI_LOGICAL4, LOGICAL, SIGNED, 4);
	EXOTIC(MPI_LOGICAL8, LOGICAL, SIGNED, 8);
#endif
#ifdef MPI_LOGICAL16
	EXOTIC(MPI_LOGICAL16, LOGICAL, SIGNED, 16);
#endif
#ifdef MPI_REAL2
	EXOTIC(MPI_REAL2, REAL, IEEE, 2);
#endif
#ifdef MPI_COMPLEX4
	EXOTIC(MPI_COMPLEX4, COMPLEX, IEEE, 2);
#endif
#ifdef MPI_REAL16
	EXOTIC(MPI_REAL16, REAL, IEEE, 16);
#endif
#ifdef MPI_COMPLEX32
	EXOTIC(MPI_COMPLEX32, COMPLEX, IEEE, 16);
#endif
	MPI_Type_create_f90_integer(9, &f90_integer);
	MPI_Type_create_f90_real(15, MPI_UNDEFINED, &f90_real);
	MPI_Type_create_f90_complex(6, MPI_UNDEFINED, &f90_complex);
	EXOTIC(f90_integer, OTHER_INTEGER, SIGNED, 4);
	EXOTIC(f90_real, REAL, IEEE, 8);
	EXOTIC(f90_complex, COMPLEX, IEEE, 4);
}

static struct element *element_named(const char *name)
{
	for (int i = 0; i < element_count; i++)
		if (!strcmp(name, elements[i].name))
			return &elements[i];
	fail("no datatype is called %s", name);
}

void elements_init(void)
{
	add_c_types();
	add_fortran_types();
	favourites[0] = element_named("MPI_INT");
	favourites[1] = element_named("MPI_LONG");
	favourites[2] = element_named("MPI_SHORT_INT");
}

void element_mark_exotic(const char *name)
{
	element_named(name)->exotic = true;
}

const struct element *element_pick(struct random *random, bool exotic)
{
	const struct element *element;

	do
		element = one_in(random, 4) ? ONE_OF(random, favourites)
					    : &elements[below(random, element_count)];
	while (element->exotic && !exotic);
	return element;
}

bool element_has_op(const struct element *element, enum op op)
{
	enum group group = element->group;
	bool integer = group == C_INTEGER || group == OTHER_INTEGER;

	switch (op) {
	case OP_SUM:
	case OP_PROD:
		return integer || group == REAL || group == COMPLEX;
	case OP_MIN:
	case OP_MAX:
		return integer || group == REAL;
	case OP_LAND:
	case OP_LOR:
	case OP_LXOR:
		return group == C_INTEGER || group == LOGICAL;
	case OP_BAND:
	case OP_BOR:
	case OP_BXOR:
		return integer || group == BYTE;
	case OP_MINLOC:
	case OP_MAXLOC:
		return group == PAIR;
	case OP_COMPARE_AND_SWAP:
		return integer || group == LOGICAL || group == BYTE;
	default:
		return true;
	}
}

/* Of IEEE 754's binary format with so many bytes. */
static int fraction_bits(int size)
{
	return size == 2 ? 10 : size == 4 ? 23 : size == 8 ? 52 : 112;
}

static int exponent_bias(int size)
{
	return (1 << (8 * size - fraction_bits(size) - 2)) - 1;
}

static bits to_ieee(number value, int size)
{
	uint64_t magnitude = value < 0 ? -value : value;
	int fraction = fraction_bits(size), exponent;

	if (!magnitude)
		return 0;
	exponent = 63 - __builtin_clzll(magnitude);
	return (bits)(value < 0) << (8 * size - 1) |
	       (bits)(exponent + exponent_bias(size)) << fraction |
	       ((bits)magnitude << (fraction - exponent) ^ (bits)1 << fraction);
}

static number from_ieee(bits raw, int size)
{
	int fraction = fraction_bits(size), bias = exponent_bias(size);
	int exponent = (int)(raw >> fraction & (2 * bias + 1)) - bias;
	bits one = (bits)1 << fraction;
	number magnitude;

	if (exponent < 0 || exponent > fraction)
		return 0;
	magnitude = (number)((one | (raw & (one - 1))) >> (fraction - exponent));
	return raw >> (8 * size - 1) ? -magnitude : magnitude;
}

static number load(const struct field *field, const unsigned char *bytes)
{
	int unused = 128 - 8 * field->size;
	long double real;
	bits raw = 0;

	if (!field->size)
		return 0;
	memcpy(&raw, bytes + field->offset, field->size);
	switch (field->format) {
	case SIGNED:
		return (number)(raw << unused) >> unused;
	case IEEE:
		return from_ieee(raw, field->size);
	case LONG_DOUBLE:
		memcpy(&real, &raw, sizeof(real));
		return (int64_t)real;
	default:
		return (number)raw;
	}
}

static void store(const struct field *field, unsigned char *bytes, bits value)
{
	if (!field->size)
		return;
	if (field->format == IEEE) {
		value = to_ieee((number)value, field->size);
	} else if (field->format == LONG_DOUBLE) {
		long double real = (int64_t)value;

		value = 0;
		memcpy(&value, &real, LONG_DOUBLE_BYTES);
	}
	memcpy(bytes + field->offset, &value, field->size);
}

static bool is_real(const struct field *field)
{
	return field->format == IEEE || field->format == LONG_DOUBLE;
}

static bits random_value(const struct field *field, struct random *random)
{
	uint64_t choice = random_bits(random), value = scramble(choice);
	int digits = field->format == IEEE ? MIN(fraction_bits(field->size) + 1, 63) : 63;

	/* Zeros are for the logical operations, and ties for MPI_MINLOC and MPI_MAXLOC. */
	if (choice % 4 == 0)
		return (number)(value % 3) - 1;
	if (is_real(field))
		return (int64_t)value >> (63 - digits + SPARE_BITS);
	/* True, though not in its first byte. */
	if (choice % 16 == 1)
		return (bits)1 << (8 * field->size - 1);
	return (bits)choice << 64 | value;
}

void element_random(const struct element *element, struct random *random, unsigned char *to)
{
	for (const struct field *field = element->fields; field < element->fields + 2; field++)
		if (field->size)
			store(field, to,
			      element->group == LOGICAL ? (bits)below(random, 2)
							: random_value(field, random));
}

void element_random_factor(const struct element *element, struct random *random, bool growing,
			   unsigned char *to)
{
	number sign = one_in(random, 2) ? 1 : -1, real = growing ? 2 * sign : sign, imaginary = 0;

	if (!is_real(element->fields)) {
		/* Odd, or a few products would leave only zeros. */
		store(element->fields, to, random_value(element->fields, random) | 1);
		return;
	}
	if (element->group == COMPLEX && one_in(random, 2)) {
		real = growing;
		imaginary = sign;
	}
	store(&element->fields[0], to, real);
	store(&element->fields[1], to, imaginary);
}

void element_copy(const struct element *element, unsigned char *to, const unsigned char *from)
{
	const struct field *second = &element->fields[1];

	memcpy(to, from, element->fields[0].size);
	if (second->size)
		memcpy(to + second->offset, from + second->offset, second->size);
}

static bits combine(enum op op, number a, number b)
{
	switch (op) {
	case OP_SUM:
		return (bits)a + (bits)b;
	case OP_PROD:
		return (bits)a * (bits)b;
	case OP_MIN:
		return MIN(a, b);
	case OP_MAX:
		return MAX(a, b);
	case OP_LAND:
		return a && b;
	case OP_LOR:
		return a || b;
	case OP_LXOR:
		return !a != !b;
	case OP_BAND:
		return a & b;
	case OP_BOR:
		return a | b;
	case OP_BXOR:
		return a ^ b;
	case OP_NO_OP:
		return a;
	default:
		return b;
	}
}

void element_update(const struct element *element, enum op op, unsigned char *target,
		    const unsigned char *operand, const unsigned char *compare)
{
	const struct field *first = &element->fields[0], *second = &element->fields[1];
	number a = load(first, target), a2 = load(second, target);
	number b = load(first, operand), b2 = load(second, operand);

	if (op == OP_MINLOC || op == OP_MAXLOC) {
		if (a == b ? b2 < a2 : (b < a) == (op == OP_MINLOC))
			element_copy(element, target, operand);
	} else if (op == OP_PROD && element->group == COMPLEX) {
		store(first, target, a * b - a2 * b2);
		store(second, target, a * b2 + a2 * b);
	} else if (op != OP_COMPARE_AND_SWAP || a == load(first, compare)) {
		store(first, target, combine(op, a, b));
		store(second, target, combine(op, a2, b2));
	}
}

void element_normalize(const struct element *element, unsigned char *bytes)
{
	for (const struct field *field = element->fields; field < element->fields + 2; field++) {
		int used = field->format == LONG_DOUBLE ? (int)LONG_DOUBLE_BYTES : field->size;
		bits raw = 0;

		if (!field->size || !is_real(field))
			continue;
		memcpy(&raw, bytes + field->offset, used);
		if (raw == (bits)1 << (8 * used - 1))
			raw = 0;
		memcpy(bytes + field->offset, &raw, field->size);
	}
}

uint64_t element_hash(const struct element *element, const unsigned char *bytes, uint64_t salt)
{
	uint64_t words[4] = { 0 };

	element_copy(element, (unsigned char *)words, bytes);
	element_normalize(element, (unsigned char *)words);
	for (int i = 0; i < ARRAY_SIZE(words); i++)
		salt = scramble(salt + 1) ^ words[i];
	return scramble(salt);
}
