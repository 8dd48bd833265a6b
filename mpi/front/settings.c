/* SPDX-License-Identifier: MIT */
#include "settings.h"

#include "common/environment.h"
#include "interface.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static atomic_bool adopted;

static bool mpirun_spans_hosts(void)
{
	const char *all = getenv("OMPI_COMM_WORLD_SIZE"),
		   *local = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");

	return all && local && strcmp(all, local) != 0;
}

bool settings_missed_other_hosts(void)
{
	return getenv(ENV_WANTED) && !getenv(ENV_IN_RANK) && mpirun_spans_hosts();
}

static bool may_lack_some(void)
{
	return getenv(ENV_IN_RANK) && !getenv(ENV_INHERITED);
}

const char *settings_get(const char *name)
{
	const char *value = getenv(name);
	char copy[64];

	if (value || !may_lack_some())
		return value;
	snprintf(copy, sizeof(copy), FORWARDED "%s", name);
	return getenv(copy);
}

static bool is_on(const char *name, bool by_default, atomic_flag *warned)
{
	const char *value = settings_get(name);
	const enum toggle toggle = environment_parse_toggle(value);
	char printable[64];

	if (toggle == TOGGLE_WRONG && !atomic_flag_test_and_set(warned)) {
		snprintf(printable, sizeof(printable), "%s", value);
		make_printable(printable);
		SAY("%s=%s is refused, and %d is used; allowed: " TOGGLE_VALUES, name, printable,
		    by_default);
	}
	return toggle == TOGGLE_ON || (by_default && toggle != TOGGLE_OFF);
}

bool settings_ptrma_is_on(void)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	return is_on(ENV_ON, true, &warned);
}

bool settings_has_lazy_locks(void)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	return is_on(ENV_LAZY_LOCKS, false, &warned);
}

bool settings_are_wanted(void)
{
	return !adopted && may_lack_some();
}

/*
 * Returns the setting in an entry of the environment if other ranks should get it, or else NULL.
 * `copy` selects the forwarded copies instead of the originals. In a job on one host the originals
 * are not shared, as ranks differ there only on purpose.
 */
static const char *setting_in(const char *entry, bool copy)
{
	if (!copy)
		return environment_is_setting(entry) && mpirun_spans_hosts() ? entry : NULL;
	return environment_is_copy(entry) && !getenv(ENV_INHERITED) ? entry + strlen(FORWARDED)
								    : NULL;
}

bool settings_has_any(void)
{
	for (char **entry = environ; entry && *entry; entry++) {
		if (setting_in(*entry, false) || setting_in(*entry, true))
			return true;
	}
	return false;
}

/* The copies come last, as the first entry of a name counts. */
void settings_pack(char packed[SETTINGS_PACKED_MAX])
{
	size_t used = 0;

	for (int copies = false; copies <= true; copies++) {
		for (char **entry = environ; entry && *entry; entry++) {
			const char *setting = setting_in(*entry, copies);
			size_t size = setting ? strlen(setting) + 1 : 0;

			if (setting && used + size < SETTINGS_PACKED_MAX) {
				memcpy(packed + used, setting, size);
				used += size;
			}
		}
	}
}

/* setenv() would free the array that another thread may be reading, so the old one is left. */
static void add_if_unset(const char *setting)
{
	const size_t name_len = strcspn(setting, "=") + 1, size = strlen(setting) + 1;
	size_t count = 0;
	char **grown;

	for (; environ && environ[count]; count++) {
		if (!strncmp(environ[count], setting, name_len))
			return;
	}
	grown = calloc(1, (count + 2) * sizeof(*grown) + size);
	if (!grown)
		return;
	for (size_t i = 0; i < count; i++)
		grown[i] = environ[i];
	grown[count] = memcpy(&grown[count + 2], setting, size);
	/* Release, so that a reader of the new array finds it filled. */
	__atomic_store_n(&environ, grown, __ATOMIC_RELEASE);
}

void settings_adopt(const char *packed)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	for (; settings_are_wanted() && *packed; packed += strlen(packed) + 1)
		add_if_unset(packed);
	adopted = true;
	pthread_mutex_unlock(&lock);
}
