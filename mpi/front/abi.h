/* SPDX-License-Identifier: MIT */
/* The process's MPI, without its header: which ABI it has, and the little that the front calls. */
#ifndef PTRMA_MPI_ABI_H
#define PTRMA_MPI_ABI_H

#include "interface.h"

/* A handle that the MPI writes goes into a word that was zero. */
/* clang-format off */
#define ABI_FUNCTIONS(F) \
	F(Allreduce, const void *own, void *all, int count, word type, word op, word comm) \
	F(Bcast, void *data, int count, word type, int root, word comm) \
	F(Comm_create_keyval, void *copy, void *delete, int *key, void *state) \
	F(Comm_free_keyval, int *key) \
	F(Comm_group, word comm, word *group) \
	F(Comm_rank, word comm, int *rank) \
	F(Comm_set_attr, word comm, int key, void *value) \
	F(Comm_size, word comm, int *size) \
	F(Comm_test_inter, word comm, int *inter) \
	F(Finalized, int *finalized) \
	F(Gather, const void *own, int count, word type, void *all, int each, word all_type, int root, \
	  word comm) \
	F(Group_free, word *group) \
	F(Group_from_session_pset, word session, const char *name, word *group) \
	F(Group_intersection, word first, word second, word *both) \
	F(Group_rank, word group, int *rank) \
	F(Group_size, word group, int *size) \
	F(Group_translate_ranks, word from, int count, const int *ranks, word to, int *translated) \
	F(Info_get, word info, const char *key, int room, char *value, int *found) \
	F(Info_get_nkeys, word info, int *count) \
	F(Initialized, int *initialized) \
	F(Type_size_x, word type, int64_t *size)
/* clang-format on */

struct abi {
	/* As in the back end's file name. NULL for an unknown ABI, which has only the functions. */
	const char *name;
	size_t handle_size;
	word comm_world, comm_self, comm_null, info_null, datatype_null, int_type, byte_type,
		min_op;
	int no_memory, unsupported; /* MPI_ERR_NO_MEM, MPI_ERR_UNSUPPORTED_OPERATION */
#define MEMBER(function, ...) int (*function)(__VA_ARGS__);
	ABI_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* NULL while the process has no MPI. */
const struct abi *abi_find(void);

/* NULL unless it has one of a known ABI. */
static inline const struct abi *abi_known(void)
{
	const struct abi *abi = abi_find();

	return abi && abi->name ? abi : NULL;
}

/* A handle that was passed by value, fit for comparing. */
static inline word abi_handle(const struct abi *abi, word argument)
{
	return abi->handle_size == sizeof(uint32_t) ? (uint32_t)argument : argument;
}

/* One of an array of handles. */
word abi_handle_at(const struct abi *abi, const void *array, size_t index);

#endif
