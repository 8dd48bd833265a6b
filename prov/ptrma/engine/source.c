/* SPDX-License-Identifier: MIT */
#include "engine/source.h"

#include "base/util.h"

#include <stdlib.h>

static bool is_whole(const struct ptrma_id *id, const struct ptrma_name *name)
{
	struct ptrma_id own = ptrma_name_id(name);

	return !memcmp(&own, id, sizeof(own));
}

struct ptrma_source *ptrma_source_get(struct ptrma_sources *sources, const struct ptrma_id *id,
				      const struct ptrma_name *name)
{
	struct ptrma_source *source;

	HASH_FIND(hh, sources->by_id, id, sizeof(*id), source);
	if (source) {
		if (is_whole(id, name))
			source->name = *name;
		source->references++;
		return source;
	}
	source = malloc(sizeof(*source));
	if (!source)
		return NULL;
	*source = (struct ptrma_source){ .id = *id, .name = *name, .references = 1 };
	HASH_ADD(hh, sources->by_id, id, sizeof(source->id), source);
	if (PTRMA_HASH_ADDED(source))
		return source;
	free(source);
	return NULL;
}

PTRMA_OUT_OF_LINE void ptrma_source_put(struct ptrma_sources *sources, struct ptrma_source *source)
{
	if (!source || --source->references)
		return;
	HASH_DELETE(hh, sources->by_id, source);
	free(source);
}

bool ptrma_source_has_name(const struct ptrma_source *source, const struct ptrma_name *name)
{
	return !memcmp(name, &source->name, offsetof(struct ptrma_name, secret)) &&
	       !memcmp(name->addresses, source->name.addresses, sizeof(name->addresses)) &&
	       is_whole(&source->id, name);
}
