/* SPDX-License-Identifier: MIT */
#include "program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static bool is_executable(const char *path)
{
	struct stat file;

	return !stat(path, &file) && S_ISREG(file.st_mode) && !access(path, X_OK);
}

char *program_find(const char *name, const char *directories)
{
	if (strchr(name, '/'))
		return is_executable(name) ? format_text("%s", name) : NULL;
	while (directories) {
		const int len = (int)strcspn(directories, ":");
		char *path = format_text("%.*s/%s", len ? len : 1, len ? directories : ".", name);

		if (is_executable(path))
			return path;
		free(path);
		directories = directories[len] ? directories + len + 1 : NULL;
	}
	return NULL;
}

static const char *inspect_elf(int fd)
{
	Elf64_Ehdr header;

	if (read(fd, &header, sizeof(header)) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != ELFCLASS64)
		return "is not a 64-bit program";
	for (size_t i = 0; i < header.e_phnum; i++) {
		const off_t at = (off_t)(header.e_phoff + i * sizeof(Elf64_Phdr));
		Elf64_Phdr segment;

		if (pread(fd, &segment, sizeof(segment), at) != sizeof(segment) ||
		    segment.p_type == PT_INTERP)
			return NULL;
	}
	return "is linked statically";
}

const char *program_refuses_preloads(const char *path)
{
	const char *cause;
	struct stat file;
	int fd;

	if (stat(path, &file))
		return NULL;
	if ((file.st_mode & S_ISUID) && file.st_uid != getuid())
		return "is setuid";
	if ((file.st_mode & S_ISGID) && file.st_gid != getgid())
		return "is setgid";
	if (getuid() && getxattr(path, "security.capability", NULL, 0) > 0)
		return "has file capabilities";
	if ((fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
		return NULL;
	cause = inspect_elf(fd);
	close(fd);
	return cause;
}

enum outcome program_exec(const char *name, char *const *arguments)
{
	struct stat file;
	char *path;
	int error;

	execvp(name, arguments);
	error = errno;
	path = program_find(name, getenv("PATH"));
	if (error == ENOENT && path)
		complain("cannot run %s: its interpreter is missing", name);
	else if (error == ENOENT && !strchr(name, '/'))
		complain("%s: command not found", name);
	else if (strchr(name, '/') && !stat(name, &file) && S_ISDIR(file.st_mode))
		complain("cannot run %s: %s", name, strerror(EISDIR));
	else
		complain("cannot run %s: %s", name, strerror(error));
	free(path);
	return error == ENOENT ? OUTCOME_NOT_FOUND : OUTCOME_CANNOT_RUN;
}
