# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For the tests of the ptrma command, which run in the build directory.

# shellcheck disable=SC2034 # for the tests
ptrma=$PWD/tools/ptrma
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset "${!FI_PTRMA_@}" "${!PTRMA_MPI_@}" PTRMA_MPI FI_PROVIDER FI_PROVIDER_PATH
export FI_PTRMA_IFACE=127.0.0.1

# gives STATUS COMMAND...: leaves what it printed in $work/out and $work/err.
gives() {
	local wanted=$1 status=0

	shift
	echo "+ $*"
	"$@" >"$work/out" 2>"$work/err" || status=$?
	cat "$work/out" "$work/err"
	[ "$status" = "$wanted" ] || { echo "exit status $status, not $wanted" && exit 1; }
}

# holds FILTER: of the last output, as JSON.
holds() {
	# jq 1.6 finds that anything holds of no input.
	[ -s "$work/out" ] || { echo "there is no output" && exit 1; }
	jq -e "$1" "$work/out" >/dev/null || { echo "does not hold: $1" && exit 1; }
}

# says out|err PATTERN
says() {
	grep -qE -- "$2" "$work/$1" || { echo "expected in $1: $2" && exit 1; }
}
