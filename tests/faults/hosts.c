/* SPDX-License-Identifier: MIT */
#include "hosts.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

struct pair p;
struct peer neighbour;

static void do_move_away(struct node *node, void *arg)
{
	assert_int_equal(unshare(CLONE_NEWNET), 0);
}

static void do_shell(struct node *node, void *command)
{
	shell("%s", (const char *)command);
}

void shell_there(const char *command)
{
	char copy[512];

	snprintf(copy, sizeof(copy), "%s", command);
	peer_call(&p.target, do_shell, copy, sizeof(copy));
}

void build_hosts(enum config_id id, const char *timeout, const char *first)
{
	enter_namespaces(CLONE_NEWNET);
	config_use(&configs[id]);
	unsetenv("FI_PTRMA_IFACE");
	setenv("FI_PTRMA_TIMEOUT", timeout, 1);
	peer_fork(&neighbour);
	peer_fork(&p.target);
	peer_call(&p.target, do_move_away, NULL, 0);
	shell("ip link set lo up; %s", first);
	shell_there(first);
	shell("ip link add here type veth peer name there netns %d;"
	      "ip address add 10.9.0.1/24 dev here; ip link set here up;"
	      "nft add table inet faults;"
	      "nft 'add chain inet faults in { type filter hook input priority 0; }'",
	      p.target.pid);
	shell_there("ip link set lo up; ip address add 10.9.0.2/24 dev there; ip link set there up;"
		    "nft add table inet faults;"
		    "nft 'add chain inet faults in { type filter hook input priority 0; }';"
		    "until ip -brief link show there | grep -qw UP; do sleep 0.01; done");
}

void close_hosts(void)
{
	pair_close(&p);
	peer_exit(&neighbour);
}

void treat_answers(const char *verdict)
{
	shell("nft 'add rule inet faults in iif here meta l4proto tcp %s'", verdict);
}

void treat_requests(const char *verdict)
{
	char command[256];

	snprintf(command, sizeof(command),
		 "nft 'add rule inet faults in iif there meta l4proto tcp %s'", verdict);
	shell_there(command);
}

void heal(void)
{
	shell("nft flush chain inet faults in");
	shell_there("nft flush chain inet faults in");
}
