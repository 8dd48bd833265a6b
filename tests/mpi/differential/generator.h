/* SPDX-License-Identifier: MIT */
/* Makes programs that are right by MPI's rules, and whose outcome the model can check. */
#ifndef PTRMA_TESTS_DIFFERENTIAL_GENERATOR_H
#define PTRMA_TESTS_DIFFERENTIAL_GENERATOR_H

#include "program.h"

struct program generate_program(unsigned long seed, const struct options *options);
/* The next one. The caller frees its pool. */
void generate_round(struct program *program, int number, struct round *round);

/* The rest is between the generator's files. */

struct generator {
	const struct program *program;
	struct round *round;
	struct random *random;
	struct pool *pool;
	struct area *contended; /* if not NULL, most operations go there */
	int settled;		/* the steps before this one have finished everywhere */
};

/* A thread of a rank, in an access epoch. The sets have a bit for each rank. */
struct origin {
	int rank, thread;
	bool passive;
	bool only_writes; /* so that it need not wait for the target */
	unsigned int targets, exclusive;
};

/* The predefined types that a datatype repeats, in order. */
struct signature {
	const struct element *elements[3];
	int count;
};

struct shape_wish {
	struct signature signature;
	long repeats;  /* of the signature */
	bool or_fewer; /* will do */
	long room;     /* in bytes */
	bool predefined, may_overlap;
};

static inline bool may_use(const struct generator *generator, enum feature feature)
{
	return !(generator->program->avoided & feature);
}

const struct element *generate_element(struct generator *generator);
enum op generate_op(struct generator *generator, const struct element *element, enum op limit);
/* NULL if it found none that fits. */
struct shape *generate_shape(struct generator *generator, const struct shape_wish *wish);
/* Returns the set of ranks that they write to. */
unsigned int generate_operations(struct generator *generator, const struct origin *origin);
/* Also notes which operations are complete after it. */
struct step *add_step(struct generator *generator, struct step step);
void add_request_completion(struct generator *generator, const struct origin *origin);

#endif
