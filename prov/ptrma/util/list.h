/* SPDX-License-Identifier: MIT */
/* Intrusive circular lists. A node that is in no list points at itself. */
#ifndef PTRMA_UTIL_LIST_H
#define PTRMA_UTIL_LIST_H

#include "util/util.h"

#include <stdbool.h>
#include <stddef.h>

struct ptrma_list {
	struct ptrma_list *next, *prev;
};

static inline void ptrma_list_init(struct ptrma_list *node)
{
	node->next = node->prev = node;
}

static inline bool ptrma_list_empty(const struct ptrma_list *list)
{
	return list->next == list;
}

static inline bool ptrma_list_linked(const struct ptrma_list *node)
{
	return node->next != node;
}

/* Puts `node` before `next`; before the head is the end of the list. */
static inline void ptrma_list_append(struct ptrma_list *next, struct ptrma_list *node)
{
	node->next = next;
	node->prev = next->prev;
	next->prev->next = node;
	next->prev = node;
}

/* Harmless on a node that is in no list. */
static inline void ptrma_list_remove(struct ptrma_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	ptrma_list_init(node);
}

static inline void ptrma_list_move(struct ptrma_list *list, struct ptrma_list *node)
{
	ptrma_list_remove(node);
	ptrma_list_append(list, node);
}

/* Unlinks and returns the first node of a list that is not empty. */
static inline struct ptrma_list *ptrma_list_shift(struct ptrma_list *list)
{
	struct ptrma_list *node = list->next;

	list->next = node->next;
	node->next->prev = list;
	ptrma_list_init(node);
	return node;
}

#define ptrma_list_first(list, type, member) container_of((list)->next, type, member)
#define ptrma_list_pop(list, type, member) container_of(ptrma_list_shift(list), type, member)

/* The body may remove `item`, and no other node. */
#define ptrma_list_for_each(list, item, member)                                               \
	for (struct ptrma_list *item##_at = (list)->next, *item##_next;                       \
	     item##_next = item##_at->next,                                                   \
			       item##_at != (list) &&                                         \
				       ((item) = container_of(item##_at, __typeof__(*(item)), \
							      member),                        \
				       true);                                                 \
	     item##_at = item##_next)

#endif
