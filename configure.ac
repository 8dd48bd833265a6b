# SPDX-License-Identifier: MIT
AC_PREREQ([2.69])
AC_INIT([ptrma], [0.1.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_ptrma.h])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([config])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_SUBST([VERSION_MAJOR], [m4_bregexp(AC_PACKAGE_VERSION, [^\([0-9]+\)], [\1])])
AC_SUBST([VERSION_MINOR], [m4_bregexp(AC_PACKAGE_VERSION, [\.\([0-9]+\)], [\1])])

AC_PROG_CC
AC_PROG_LN_S
AM_PROG_AR
LT_INIT([disable-static])

AC_CANONICAL_HOST
AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([ptrma needs Linux])])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([SODIUM], [libsodium])
PKG_CHECK_MODULES([JANSSON], [jansson])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing (Debian: uthash-dev)])])

AC_SEARCH_LIBS([dlopen], [dl])

# PTRMA_OPTIONAL_LINK(name, NAME, header, declaration, Debian package)
# The library itself is loaded only when the link is wanted, so only its header is needed.
AC_DEFUN([PTRMA_OPTIONAL_LINK], [
	AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [build the $1 link (default: if $3 is found)])])
	have_$1=no
	AS_IF([test "$with_$1" != no], [AC_CHECK_DECL([$4], [have_$1=yes], [], [#include <$3>])])
	AS_IF([test "$have_$1" = yes], [AC_DEFINE([HAVE_$2], [1], [Build the $1 link])],
	      [test "${with_$1:-no}" != no],
	      [AC_MSG_ERROR([--with-$1 needs a $3 that declares $4 (Debian: $5)])])
	AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])
])


PTRMA_OPTIONAL_LINK([verbs], [VERBS], [infiniband/verbs.h], [_ibv_query_gid_ex], [libibverbs-dev])
PTRMA_OPTIONAL_LINK([psm2], [PSM2], [psm2.h], [psm2_ep_open], [libpsm2-dev])

# Only the tests need cmocka.
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_VAR([MPICC], [MPI C compiler, for the examples and a back end of libptrma-mpi])
AC_CHECK_PROGS([MPICC], [mpicc.openmpi mpicc])

AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=MPICC,...],
	[build back ends of libptrma-mpi for these MPIs (default: for each on the path)])])
AC_ARG_ENABLE([mpi-library],
	[AS_HELP_STRING([--disable-mpi-library], [build no back end, as --without-mpi does])])
AS_IF([test "$enable_mpi_library" = no], [with_mpi=no])
AC_MSG_CHECKING([for MPIs])
AS_CASE([$with_mpi],
	[no], [MPI_BACKENDS=],
	['' | yes], [MPI_BACKENDS=`CC=$CC "$srcdir/mpi/backend/choose" --search $MPICC`],
	[MPI_BACKENDS=`CC=$CC "$srcdir/mpi/backend/choose" "$with_mpi"` ||
		AC_MSG_ERROR([--with-mpi needs a working mpicc for each MPI])])
MPI_BACKENDS=`echo $MPI_BACKENDS`
AC_MSG_RESULT([${MPI_BACKENDS:-none}])
AS_IF([test -z "$MPI_BACKENDS" && test yes = "$enable_mpi_library" -o yes = "$with_mpi"],
	[AC_MSG_ERROR([libptrma-mpi needs a working mpicc; name it in --with-mpi])])
AC_SUBST([MPI_BACKENDS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARN_CFLAGS="-Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes -Wmissing-prototypes"
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [check the provider's assertions])])
AS_IF([test "$enable_debug" != yes], [AC_SUBST([DEBUG_CPPFLAGS], [-DNDEBUG])])

# PTRMA_TRY_CFLAG(variable, flag)
AC_DEFUN([PTRMA_TRY_CFLAG], [
	AC_MSG_CHECKING([whether $CC takes $2])
	saved_CFLAGS=$CFLAGS
	CFLAGS="$CFLAGS -Werror $2"
	AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])],
		       [AC_MSG_RESULT([yes]); $1="$$1 $2"], [AC_MSG_RESULT([no])])
	CFLAGS=$saved_CFLAGS
	AC_SUBST([$1])
])
PTRMA_TRY_CFLAG([SPEED_CFLAGS], [-fno-plt])
# Folding the copies of an inline function would hide them from PTRMA_SPECIALIZED.
PTRMA_TRY_CFLAG([SPEED_CFLAGS], [-fno-ipa-icf])
# gcc clears and copies structures with "rep", which takes longer to start than a put to finish.
inline_strategy=vector_loop:512:noalign,libcall:-1:noalign
PTRMA_TRY_CFLAG([SPEED_CFLAGS], [-mmemset-strategy=$inline_strategy])
PTRMA_TRY_CFLAG([SPEED_CFLAGS], [-mmemcpy-strategy=$inline_strategy])
# gcc halves its guess at each check, and so takes the end of a put for code that is never run.
PTRMA_TRY_CFLAG([SPEED_CFLAGS], [--param=hot-bb-frequency-fraction=100000000])
# Otherwise where functions happen to fall changes a round trip on the ring by a twentieth.
PTRMA_TRY_CFLAG([SPEED_CFLAGS], [-falign-functions=64])
# A vector load of fields that were just stored one by one waits until all stores have drained.
PTRMA_TRY_CFLAG([SCALAR_CFLAGS], [-fno-tree-slp-vectorize])
AC_ARG_ENABLE([lto], [AS_HELP_STRING([--disable-lto], [build faster, for slower small operations])])
# The second flag is gcc's alone: clang's objects need an ar and a linker that may not be there.
AS_IF([test "$enable_lto" != no], [PTRMA_TRY_CFLAG([LTO_CFLAGS], [-flto=auto -flto-partition=balanced])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
