/* SPDX-License-Identifier: MIT */
#include "element.h"

#include <float.h>
#include <limits.h>
#include <rdma/fi_ext_ptrma.h>
#include <string.h>

#define NO_DATATYPE UINT_MAX

static bool is_among(MPI_Datatype type, const MPI_Datatype *list, size_t count)
{
	while (count && list[count - 1] != type)
		count--;
	return count;
}

/* Logical and character types count as integers, as in the MPIs themselves. */
/* clang-format off */
static bool is_signed(MPI_Datatype type)
{
	const MPI_Datatype types[] = {
		MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT, MPI_SIGNED_CHAR, MPI_WCHAR, MPI_INT8_T,
		MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER,
		MPI_LOGICAL,
#if CHAR_MIN < 0
		MPI_CHAR, MPI_CHARACTER,
#endif
#ifdef MPI_INTEGER8
		MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8,
#endif
#ifdef MPI_INTEGER16
		MPI_INTEGER16,
#endif
#ifdef MPI_LOGICAL8
		MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8,
#endif
#ifdef MPI_LOGICAL16
		MPI_LOGICAL16,
#endif
	};

	return is_among(type, types, COUNT_OF(types));
}

static bool is_unsigned(MPI_Datatype type)
{
	const MPI_Datatype types[] = {
		MPI_BYTE, MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT,
		MPI_UNSIGNED_CHAR, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T, MPI_C_BOOL,
		MPI_CXX_BOOL, MPI_CHAR, MPI_CHARACTER,
	};

	return is_among(type, types, COUNT_OF(types));
}

static bool is_real(MPI_Datatype type)
{
	const MPI_Datatype types[] = {
		MPI_DOUBLE, MPI_FLOAT, MPI_REAL, MPI_DOUBLE_PRECISION,
#if defined(MPICH) && defined(MPIX_C_FLOAT16)
		MPIX_C_FLOAT16, /* which has no name in MPICH 4 */
#endif
#ifdef MPI_REAL2
		MPI_REAL2,
#endif
#ifdef MPI_REAL8
		MPI_REAL4, MPI_REAL8,
#endif
#ifdef MPI_REAL16
		MPI_REAL16,
#endif
	};

	return is_among(type, types, COUNT_OF(types));
}

static bool is_complex(MPI_Datatype type)
{
	const MPI_Datatype types[] = {
		MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX,
		MPI_COMPLEX, MPI_DOUBLE_COMPLEX,
#ifdef MPI_COMPLEX4
		MPI_COMPLEX4,
#endif
#ifdef MPI_COMPLEX16
		MPI_COMPLEX8, MPI_COMPLEX16,
#endif
#ifdef MPI_COMPLEX32
		MPI_COMPLEX32,
#endif
	};

	return is_among(type, types, COUNT_OF(types));
}
/* clang-format on */

/* By size: 1, 2, 4, 8, 16 and 32 bytes. */
static const unsigned int signed_sizes[] = { FI_INT8,  FI_INT16,  FI_INT32,
					     FI_INT64, FI_INT128, NO_DATATYPE };
static const unsigned int unsigned_sizes[] = { FI_UINT8,  FI_UINT16,  FI_UINT32,
					       FI_UINT64, FI_UINT128, NO_DATATYPE };
static const unsigned int real_sizes[] = { NO_DATATYPE, FI_PTRMA_FLOAT16,  FI_FLOAT,
					   FI_DOUBLE,	FI_PTRMA_FLOAT128, NO_DATATYPE };
static const unsigned int complex_sizes[] = {
	NO_DATATYPE,	  NO_DATATYPE,	     FI_PTRMA_FLOAT16_COMPLEX,
	FI_FLOAT_COMPLEX, FI_DOUBLE_COMPLEX, FI_PTRMA_FLOAT128_COMPLEX
};

static struct element by_size(enum family family, const unsigned int *datatypes, size_t size)
{
	for (size_t shift = 0; shift < COUNT_OF(real_sizes); shift++) {
		if (size == (size_t)1 << shift && datatypes[shift] != NO_DATATYPE)
			return (struct element){ family, datatypes[shift], size, size };
	}
	return (struct element){ FAMILY_NONE, NO_DATATYPE, size, size };
}

struct element element_of_bits(size_t size)
{
	return by_size(FAMILY_INTEGER, unsigned_sizes, size);
}

/* Recognizes a datatype by its name, as the mpi.h that the back end was built on may lack it. */
static struct element element_of_extension(MPI_Datatype type, size_t size)
{
	char name[MPI_MAX_OBJECT_NAME] = "";
	int len;

	NEXT(PMPI_Type_get_name)(type, name, &len);
	if (size == 2 && (strstr(name, "BFLOAT16") || strstr(name, "BF16")))
		return (struct element){ FAMILY_REAL, FI_PTRMA_BFLOAT16, size, size };
	/* Not the pairs, such as MPI_2COMPLEX. */
	if (strstr(name, "COMPLEX") && !strstr(name, "MPI_2"))
		return by_size(FAMILY_COMPLEX, complex_sizes, size);
	if (strstr(name, "FLOAT16") || strstr(name, "SHORT_FLOAT") || strstr(name, "MPI_REAL"))
		return by_size(FAMILY_REAL, real_sizes, size);
	if (strstr(name, "MPI_INTEGER") || strstr(name, "MPI_LOGICAL"))
		return by_size(FAMILY_INTEGER, signed_sizes, size);
	return by_size(FAMILY_OPAQUE, unsigned_sizes, size);
}

struct element element_of_named(MPI_Datatype type, size_t size, size_t span)
{
	/*
	 * The datatypes that their size alone does not identify. `size` is that of the provider's
	 * type.
	 */
	const struct {
		MPI_Datatype type;
		enum family family;
		unsigned int datatype;
		size_t size;
	} other_types[] = {
		{ MPI_LONG_DOUBLE, FAMILY_REAL, FI_LONG_DOUBLE, sizeof(long double) },
		{ MPI_C_LONG_DOUBLE_COMPLEX, FAMILY_COMPLEX, FI_LONG_DOUBLE_COMPLEX,
		  2 * sizeof(long double) },
		{ MPI_CXX_LONG_DOUBLE_COMPLEX, FAMILY_COMPLEX, FI_LONG_DOUBLE_COMPLEX,
		  2 * sizeof(long double) },
		{ MPI_SHORT_INT, FAMILY_PAIR, FI_PTRMA_SHORT_INT, sizeof(short) + sizeof(int) },
		{ MPI_2INT, FAMILY_PAIR, FI_PTRMA_INT_INT, 2 * sizeof(int) },
		{ MPI_LONG_INT, FAMILY_PAIR, FI_PTRMA_LONG_INT, sizeof(long) + sizeof(int) },
		{ MPI_FLOAT_INT, FAMILY_PAIR, FI_PTRMA_FLOAT_INT, sizeof(float) + sizeof(int) },
		{ MPI_DOUBLE_INT, FAMILY_PAIR, FI_PTRMA_DOUBLE_INT, sizeof(double) + sizeof(int) },
		{ MPI_LONG_DOUBLE_INT, FAMILY_PAIR, FI_PTRMA_LONG_DOUBLE_INT,
		  sizeof(long double) + sizeof(int) },
		{ MPI_2INTEGER, FAMILY_PAIR, FI_PTRMA_INT_INT, 2 * sizeof(int) },
		{ MPI_2REAL, FAMILY_PAIR, FI_PTRMA_FLOAT_FLOAT, 2 * sizeof(float) },
		{ MPI_2DOUBLE_PRECISION, FAMILY_PAIR, FI_PTRMA_DOUBLE_DOUBLE, 2 * sizeof(double) },
	};

	if (is_real(type))
		return by_size(FAMILY_REAL, real_sizes, size);
	if (is_signed(type))
		return by_size(FAMILY_INTEGER, signed_sizes, size);
	if (is_unsigned(type))
		return element_of_bits(size);
	if (is_complex(type))
		return by_size(FAMILY_COMPLEX, complex_sizes, size);
	for (size_t i = 0; i < COUNT_OF(other_types); i++) {
		if (other_types[i].type == type && other_types[i].size == size)
			return (struct element){ other_types[i].family, other_types[i].datatype,
						 size, span };
	}
	return element_of_extension(type, size);
}

struct element element_of_fortran(int combiner, const MPI_Count *parameters, size_t size)
{
	bool real = combiner == MPI_COMBINER_F90_REAL;

	if (combiner == MPI_COMBINER_F90_INTEGER)
		return by_size(FAMILY_INTEGER, signed_sizes, size);
	/*
	 * Both long double and a 128-bit float have this size. A compiler picks the one with the
	 * least precision that is enough.
	 */
	if (size == (real ? 1 : 2) * sizeof(long double) && parameters[0] <= LDBL_DIG)
		return element_of_named(real ? MPI_LONG_DOUBLE : MPI_C_LONG_DOUBLE_COMPLEX, size,
					size);
	return real ? by_size(FAMILY_REAL, real_sizes, size)
		    : by_size(FAMILY_COMPLEX, complex_sizes, size);
}
