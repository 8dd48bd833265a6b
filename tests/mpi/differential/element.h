/* SPDX-License-Identifier: MIT */
/* The model's predefined datatypes, and its arithmetic on them. */
#ifndef PTRMA_TESTS_DIFFERENTIAL_ELEMENT_H
#define PTRMA_TESTS_DIFFERENTIAL_ELEMENT_H

#include "support.h"

#include <mpi.h>

/*
 * Reals hold whole numbers, so that no order of updates rounds. They stay exact for so many
 * updates, of which only the first few may be products that make them larger.
 */
#define EXACT_UPDATES 100
#define GROWING_UPDATES 2

/* Those before OP_REPLACE commute. */
enum op {
	OP_SUM,
	OP_PROD,
	OP_MIN,
	OP_MAX,
	OP_LAND,
	OP_LOR,
	OP_LXOR,
	OP_BAND,
	OP_BOR,
	OP_BXOR,
	OP_MINLOC,
	OP_MAXLOC,
	OP_REPLACE,
	OP_COMPARE_AND_SWAP,
	OP_NO_OP,
	OP_COUNT
};

/* The standard's groups, which decide the operations. */
enum group {
	C_INTEGER,
	OTHER_INTEGER,
	LOGICAL,
	BYTE,
	REAL,
	COMPLEX,
	PAIR,
	TEXT
};

struct field {
	enum {
		SIGNED,
		UNSIGNED,
		IEEE,
		LONG_DOUBLE
	} format;
	int size, offset;
};

struct element {
	const char *name;
	MPI_Datatype handle;
	enum group group;
	struct field fields[2]; /* the second is empty but for complex numbers and pairs */
	int size, extent, alignment;
	bool exotic; /* the MPIs themselves may get it wrong */
};

void elements_init(void);
void element_mark_exotic(const char *name);
const struct element *element_pick(struct random *random, bool exotic);
bool element_has_op(const struct element *element, enum op op);

/* These touch no padding between or after the fields. */
void element_random(const struct element *element, struct random *random, unsigned char *to);
void element_random_factor(const struct element *element, struct random *random, bool growing,
			   unsigned char *to);
void element_copy(const struct element *element, unsigned char *to, const unsigned char *from);
void element_update(const struct element *element, enum op op, unsigned char *target,
		    const unsigned char *operand, const unsigned char *compare);

/* Clears what arithmetic leaves open: the sign of a zero, and the unused bytes of a long double. */
void element_normalize(const struct element *element, unsigned char *bytes);
uint64_t element_hash(const struct element *element, const unsigned char *bytes, uint64_t salt);

#endif
