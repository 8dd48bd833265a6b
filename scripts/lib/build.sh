# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# An out-of-tree build of the sources in $top, in $build: PTRMA_BUILD_DIR, by default build/.

build=$(realpath -m "${PTRMA_BUILD_DIR:-${top:?}/build}")

# shellcheck disable=SC2034 # for the callers of chosen
only=${PTRMA_TESTS:-%} omit=${PTRMA_TESTS_OMIT-}

# quietly LOG COMMAND...: show the output only if the command fails, and then exit.
quietly() {
	local log=$build/$1

	shift
	"$@" >"$log" 2>&1 && return
	tail -n 40 "$log" >&2
	echo "Failed: $* (all output is in $log)" >&2
	exit 1
}

# configure_build [ARGUMENT...]: always runs configure, since packages may have arrived.
configure_build() {
	local stamp=$build/configure.arguments

	echo "Building in $build"
	mkdir -p "$build"
	# Once configure exists, make keeps it up to date.
	[ -x "$top/configure" ] || quietly autoreconf.log autoreconf -i "$top"
	# make does not notice that the compiler's flags have changed.
	if [ -f "$build/Makefile" ] && [ -f "$stamp" ] && [ "$(<"$stamp")" != "$*" ]; then
		quietly make.log make -C "$build" clean
	fi
	echo "$*" >"$stamp"
	quietly configure.out env -C "$build" "$top/configure" "$@"
	# Now, so that what this prints is not taken for an answer of chosen.
	quietly make.log make -C "$build" Makefile
}

# make_build [TARGET...]
make_build() {
	quietly make.log make -C "$build" -j"$(nproc)" "$@"
}

# chosen PATTERNS VARIABLE...: the words of make's variables that match and are not to be omitted.
chosen() {
	local words="\$(foreach name,${*:2},\$(\$(name)))"

	make -s -C "$build" --eval "chosen: ; @echo \$(filter-out $omit,\$(filter $1,$words))" chosen
}

# insist_on_tests VARIABLE...: each word of PTRMA_TESTS must match one of make's variables, or a
# test that has been renamed would drop out of a run unnoticed.
insist_on_tests() {
	local pattern

	for pattern in $only; do
		[ -z "$(omit='' chosen "$pattern" "$@")" ] || continue
		echo "PTRMA_TESTS: no test matches $pattern" >&2
		exit 2
	done
}
