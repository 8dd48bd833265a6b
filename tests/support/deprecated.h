/* SPDX-License-Identifier: MIT */
/* The provider still serves what libfabric 2.x deprecates, so the tests use it without warnings. */
#ifndef TESTS_DEPRECATED_H
#define TESTS_DEPRECATED_H

#include "../../prov/ptrma/ofi/deprecated.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#endif
