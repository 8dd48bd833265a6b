/* SPDX-License-Identifier: MIT */
#include "mpis.h"

#include "preload.h"
#include "program.h"
#include "trial.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUTPUT_MAX 8192
#define SONAMES 2
#define BACKEND_CURE \
	"configure ptrma --with-mpi=MPICC, which names this MPI's mpicc, and install it again"

static const struct family {
	const char *name, *abi;
	const char *markers[3]; /* in what its launcher's --version prints; the version follows */
	const char *sonames[SONAMES];
} families[] = {
	{ "Open MPI", "openmpi", { "(Open MPI)", "(OpenRTE)" }, { "libmpi.so.40" } },
	{ "Intel MPI", "mpich", { "Intel(R) MPI Library" }, { "libmpi.so.12" } },
	{ "MPICH", "mpich", { "HYDRA" }, { "libmpich.so.12", "libmpi.so.12" } },
};

struct mpi {
	const char *launcher;
	const struct family *family; /* NULL if it is unknown */
	char *prefix;
	char version[64];
};

struct output {
	int status;
	char text[OUTPUT_MAX];
};

/* The doctor's job is two ranks, as whoever runs the doctor, on however many cores there are. */
static void allow_anywhere(void)
{
	unsetenv("FI_PTRMA_STATS");
	setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", false);
	setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", false);
	setenv("OMPI_MCA_rmaps_base_oversubscribe", "1", false);
	setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe", false);
}

static void capture(char *const *command, char **environment, bool preload, struct output *output)
{
	const int file = memfd_create("output", MFD_CLOEXEC);
	pid_t pid;

	*output = (struct output){ .status = -1 };
	fflush(stdout);
	if (!(pid = fork())) {
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		dup2(file, STDOUT_FILENO);
		dup2(file, STDERR_FILENO);
		environ = environment;
		allow_anywhere();
		alarm(2 * TRIAL_SECONDS);
		_exit(!preload || preload_set_up() ? (int)program_exec(*command, command)
						   : OUTCOME_NO_PRELOAD);
	}
	if (pid > 0)
		waitpid(pid, &output->status, 0);
	if (pread(file, output->text, sizeof(output->text) - 1, 0) < 0)
		*output->text = '\0';
	close(file);
}

static void identify(struct mpi *mpi, char **environment)
{
	struct output output;

	capture((char *[]){ (char *)mpi->launcher, "--version", NULL }, environment, false,
		&output);
	for (const struct family *family = families; family < families + COUNT_OF(families);
	     family++) {
		for (const char *const *marker = family->markers; *marker; marker++) {
			const char *at = strstr(output.text, *marker);

			if (!at)
				continue;
			at += strcspn(at, "0123456789");
			snprintf(mpi->version, sizeof(mpi->version), "%s %.*s", family->name,
				 (int)strspn(at, "0123456789."), at);
			mpi->family = family;
			return;
		}
	}
}

/* The libraries in the launcher's own prefix come before those that the loader finds. */
static void run_job(const struct mpi *mpi, char **environment, bool preload, struct output *output)
{
	static const char *const directories[] = { "lib", "lib64", "lib/release", NULL };
	char *command[5 + COUNT_OF(directories) * SONAMES] = { (char *)mpi->launcher, "-n", "2" };
	const size_t first_own = 3;
	size_t count = first_own;

	command[count++] = installed_file("ptrma-trial");
	for (size_t i = 0; i < COUNT_OF(directories); i++) {
		for (size_t j = 0; j < SONAMES && mpi->family->sonames[j]; j++) {
			const char *soname = mpi->family->sonames[j];

			command[count++] = directories[i] ? format_text("%s/%s/%s", mpi->prefix,
									directories[i], soname)
							  : format_text("%s", soname);
		}
	}
	capture(command, environment, preload, output);
	while (count > first_own)
		free(command[--count]);
}

static bool both_say(const struct output *output, const char *verdict)
{
	const char *first = strstr(output->text, verdict);

	return !output->status && first && strstr(first + 1, verdict);
}

/*
 * The line of output that best explains a failure: one of ours, or else the first with text in it.
 * The caller frees it.
 */
static char *cause_line(const struct output *output)
{
	static const char *const markers[] = { "libptrma-mpi: ", "ptrma: ", TRIAL };
	const char *line = output->text + strspn(output->text, "-= \n");
	char *text;

	for (size_t i = COUNT_OF(markers); i--;) {
		if (strstr(output->text, markers[i]))
			line = strstr(output->text, markers[i]) + strlen(markers[i]);
	}
	text = format_text("%.*s", (int)strcspn(line, "\n"), line);
	make_printable(text);
	return text;
}

/* Returns the cure, or NULL if the job works. */
static const char *try_job(const struct mpi *mpi, char **environment, char **cause)
{
	struct output with, without;

	run_job(mpi, environment, true, &with);
	if (both_say(&with, TRIAL_ON_PTRMA))
		return NULL;
	run_job(mpi, environment, false, &without);
	if (!both_say(&without, TRIAL_ON_MPI) && !both_say(&without, TRIAL_ON_PTRMA)) {
		*cause = cause_line(&without);
		return "fix the MPI or its settings: the job fails without ptrma too";
	}
	*cause = cause_line(&with);
	return "see the cause, and FI_LOG_LEVEL=warn; the job runs without ptrma";
}

static bool try_mpi(const struct mpi *mpi, char **environment, json_t *list)
{
	const char *abi = mpi->family ? mpi->family->abi : NULL, *status = "fails", *cure;
	char *name = format_text("backend-%s.so", abi ? abi : ""), *backend = installed_file(name);
	char *launcher = format_text("%s", mpi->launcher), *cause = NULL;
	const bool has_backend = abi && !access(backend, F_OK);

	if (!abi) {
		status = "unknown";
		cause = format_text("its --version is not Open MPI's, MPICH's or Intel MPI's");
		cure = "try a job under ptrma run --report";
	} else if (!has_backend) {
		cause = format_text("it has no back end: there is no %s", name);
		cure = BACKEND_CURE;
	} else if (!(cure = try_job(mpi, environment, &cause))) {
		status = "works";
	}
	make_printable(launcher);
	if (list)
		json_array_append_new(list, json_pack("{ss ss? ss? sb ss ss? ss?}", "launcher",
						      launcher, "mpi", abi ? mpi->version : NULL,
						      "abi", abi, "backend", has_backend, "status",
						      status, "cause", cause, "cure", cure));
	else if (cure)
		printf("%-15s %-6s %s\n    cause: %s\n    cure:  %s\n",
		       abi ? mpi->version : "an MPI", status, launcher, cause, cure);
	else
		printf("%-15s %-6s %s, with two ranks\n", mpi->version, status, launcher);
	free(name);
	free(backend);
	free(launcher);
	free(cause);
	return !abi || !cure;
}

/* False if the set had it. */
static bool add_to_set(json_t *set, const char *key)
{
	return !json_object_get(set, key) && !json_object_set_new_nocheck(set, key, json_true());
}

/* `seen` has the launchers' files, and each MPI by its version and prefix. */
static bool try_launcher(const char *launcher, json_t *seen, char **environment, json_t *list)
{
	struct mpi mpi = { .launcher = launcher };
	char file[PATH_MAX], *key;
	bool works = true;

	if (!realpath(launcher, file) || !add_to_set(seen, file))
		return true;
	mpi.prefix = format_text("%.*s/..", (int)(strrchr(file, '/') - file), file);
	identify(&mpi, environment);
	key = format_text("%s in %s", mpi.version, mpi.prefix);
	if (add_to_set(seen, key))
		works = try_mpi(&mpi, environment, list);
	free(key);
	free(mpi.prefix);
	return works;
}

bool mpis_try(json_t *list, char **environment)
{
	/* Debian has the last two where the first belongs to the other MPI. */
	static const char *const names[] = { "mpirun", "mpiexec", "mpirun.openmpi",
					     "mpirun.mpich" };
	char *path = format_text("%s", getenv("PATH") ?: ""), *rest = path;
	json_t *seen = json_object();
	bool all_work = true;

	for (const char *directory; (directory = strsep(&rest, ":"));) {
		char real[PATH_MAX];

		/*
		 * Resolve links: mpirun takes its prefix from its path, and refuses the "/" that
		 * /bin would give.
		 */
		for (size_t i = 0; i < COUNT_OF(names) && realpath(directory, real); i++) {
			char *launcher = program_find(names[i], real);

			if (launcher)
				all_work &= try_launcher(launcher, seen, environment, list);
			free(launcher);
		}
	}
	if (!list && !json_object_size(seen))
		puts("no MPI is on the path");
	json_decref(seen);
	free(path);
	return all_work;
}
