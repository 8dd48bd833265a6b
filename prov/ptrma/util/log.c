/* SPDX-License-Identifier: MIT */
#include "util/log.h"

/* Here because every layer logs through it; fi_prov_ini() fills in the rest. */
struct fi_provider ptrma_provider = { .name = "ptrma" };
