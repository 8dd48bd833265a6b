# SPDX-License-Identifier: MIT
ACLOCAL_AMFLAGS = -I config
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS)
AM_CFLAGS = -std=c11 -pthread $(WARN_CFLAGS)

# The fragments below append to these.
noinst_LTLIBRARIES =
check_LTLIBRARIES =
check_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
CLEANFILES =
EXTRA_DIST = LICENSE README.md docs scripts

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_ptrma.h
dist_man_MANS = man/fi_ptrma.7 man/fi_ptrma_mem_alloc.3 man/fi_ptrma_mem_free.3 man/fi_ptrma_stats.3

include prov/ptrma/Makefile.include
include examples/Makefile.include
include tests/Makefile.include
include tests/unit/Makefile.include
include tests/model/Makefile.include
include tests/mpi/Makefile.include
include bench/Makefile.include
