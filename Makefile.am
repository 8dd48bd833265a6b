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
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md debian docs scripts

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_ptrma.h
dist_man_MANS = \
	man/fi_ptrma.7 \
	man/fi_ptrma_mem_alloc.3 man/fi_ptrma_mem_free.3 man/fi_ptrma_mem_source.3 \
	man/fi_ptrma_progress.3 \
	man/fi_ptrma_lowest_descriptor.3 man/fi_ptrma_setting_error.3 man/fi_ptrma_stats.3 \
	man/fi_ptrma_win_open.3 man/fi_ptrma_win_base.3 man/fi_ptrma_win_map.3 \
	man/fi_ptrma_attach.3 man/fi_ptrma_detach.3 man/fi_ptrma_transfer.3 \
	man/fi_ptrma_win_handle.3 man/fi_ptrma_handle_put.3 man/fi_ptrma_handle_get.3 \
	man/fi_ptrma_handle_transfer.3 man/fi_ptrma_handle_strided.3 man/fi_ptrma_handle_atomic.3 \
	man/fi_ptrma_handle_lock.3 man/fi_ptrma_handle_unlock.3 man/fi_ptrma_handle_flush.3 \
	man/fi_ptrma_lock.3 man/fi_ptrma_unlock.3 \
	man/fi_ptrma_lock_all.3 man/fi_ptrma_unlock_all.3 \
	man/fi_ptrma_lock_query.3 \
	man/fi_ptrma_flush.3 man/fi_ptrma_flush_all.3 \
	man/fi_ptrma_flush_local.3 man/fi_ptrma_flush_local_all.3 man/fi_ptrma_sync.3 \
	man/fi_ptrma_fence.3 \
	man/fi_ptrma_post.3 man/fi_ptrma_start.3 man/fi_ptrma_complete.3 \
	man/fi_ptrma_wait.3 man/fi_ptrma_test.3

include prov/ptrma/Makefile.include
include prov/ptrma/link/psm2/Makefile.include
include prov/ptrma/link/verbs/Makefile.include
include mpi/Makefile.include
include tools/Makefile.include
include share/Makefile.include
include examples/Makefile.include
include tests/Makefile.include
include tests/sync/Makefile.include
include tests/faults/Makefile.include
include tests/fuzz/Makefile.include
include tests/soak/Makefile.include
include tests/psm2/Makefile.include
include tests/verbs/Makefile.include
include tests/unit/Makefile.include
include tests/model/Makefile.include
include tests/mpi/Makefile.include
include tests/mpi/differential/Makefile.include
include bench/Makefile.include
include fabtests/Makefile.include
