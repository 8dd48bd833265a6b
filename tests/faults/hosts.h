/* SPDX-License-Identifier: MIT */
/* Two hosts, as network namespaces, with a firewall on each. The pair's target is on the second. */
#ifndef TESTS_HOSTS_H
#define TESTS_HOSTS_H

#include "../support/pair.h"
#include "../support/process.h"
#include "../support/sandbox.h"

extern struct pair p;
/* On the origin's host. */
extern struct peer neighbour;

void shell_there(const char *command);
/* The origin is 10.9.0.1 and the target 10.9.0.2. `first` runs on both, before they are joined. */
void build_hosts(enum config_id id, const char *timeout, const char *first);
void close_hosts(void);
/* Where they arrive, so that their sender learns nothing. */
void treat_answers(const char *verdict);
void treat_requests(const char *verdict);
void heal(void);

#endif
