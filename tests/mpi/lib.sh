# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2034 # the scripts that read this file use what it sets
# How the tests start each MPI. They run in the build directory, and $here is this one.

# shellcheck source=scripts/lib/openmpi.sh
. "${here:?}/../../scripts/lib/openmpi.sh"

provider=${PTRMA_MPI_PROVIDER:-ptrma}
# The user's tuning would change which links carry the operations.
unset "${!FI_PTRMA_@}"
export FI_PROVIDER=$provider

die() {
	echo "$*" >&2
	exit 1
}

skip() {
	echo "skipped: $*"
	exit 77
}

lacks() {
	[ "${CI-}" != true ] || die "CI must provide $*"
	skip "needs $*"
}

# Each use_MPI sets mpirun, mpicc, options, and one_host and two_hosts, the options for those.
# It also sets what must reach the provider: messages (true or false), and in windows, the name of
# the MPI's way with them. tests/mpi/statistics.jq knows these.
use_openmpi() {
	[ "$(openmpi_major "$mpirun")" = "$1" ] && command -v "$mpicc" >/dev/null || return
	# Four ranks may have two cores, and Open MPI cannot tell when they are on two hosts.
	one_host=(--bind-to none)
	export OMPI_MCA_mpi_yield_when_idle=1
	[ "$provider" = ptrma ] || export OMPI_MCA_opal_common_ofi_provider_include=$provider
	openmpi_allow_anywhere
	read -ra options < <(openmpi_ofi_options "$1")
	two_hosts=(--bind-to none --host "na:2,nb:2" "${@:2}" "$here/agent")
	messages=false windows=osc/rdma
}

# Sets mpirun and mpicc to the system's Open MPI, and system_major to its version, if there is one.
find_system_openmpi() {
	mpirun=$(openmpi_mpirun) || true
	mpicc=${mpirun%mpirun*}mpicc${mpirun##*mpirun}
	system_major=$(openmpi_major "$mpirun") || true
}

use_ompi4() {
	find_system_openmpi
	use_openmpi 4 --mca plm_rsh_agent ||
		lacks "Open MPI 4 (Debian: openmpi-bin libopenmpi-dev)"
}

use_ompi4pt2pt() {
	use_ompi4
	options=(--mca pml cm --mca mtl ofi --mca osc pt2pt)
	messages=true windows=messages
}

use_ompi4rdma() {
	use_ompi4
	options=(--mca pml cm --mca mtl ofi --mca btl "self,ofi" --mca osc "sm,rdma"
		--mca osc_rdma_btls ofi --mca osc_rdma_priority 90)
	messages=true
}

use_ompi5() {
	if [ -z "${PTRMA_OMPI5_PREFIX-}" ]; then
		find_system_openmpi
		use_openmpi 5 --prtemca plm_ssh_agent ||
			lacks "Open MPI 5, as the system's or named by PTRMA_OMPI5_PREFIX"
		return
	fi
	mpirun=$PTRMA_OMPI5_PREFIX/bin/mpirun
	mpicc=$PTRMA_OMPI5_PREFIX/bin/mpicc
	# conda-forge's wrapper names a compiler that its package does not bring.
	export OMPI_CC=${OMPI_CC:-cc}
	use_openmpi 5 --prtemca plm_ssh_agent ||
		die "PTRMA_OMPI5_PREFIX: $PTRMA_OMPI5_PREFIX holds no Open MPI 5"
}

# With no option, Open MPI 5 puts all of a job on the provider that FI_PROVIDER names.
use_ompi5named() {
	use_ompi5
	# Debian's configuration turns off both components that use libfabric.
	export OMPI_MCA_mtl=ofi OMPI_MCA_btl=^uct,openib
	options=()
	[ "$provider" = ptrma ] || options=(--mca pml cm --mca mtl ofi)
	messages=true
}

use_mpich() {
	[ -n "${PTRMA_MPICH_PREFIX-}" ] || lacks "MPICH, named by PTRMA_MPICH_PREFIX"
	mpirun=$PTRMA_MPICH_PREFIX/bin/mpiexec.hydra
	mpicc=$PTRMA_MPICH_PREFIX/bin/mpicc
	[ -x "$mpirun" ] || die "PTRMA_MPICH_PREFIX: $PTRMA_MPICH_PREFIX holds no MPICH"
	export MPICH_CC=${MPICH_CC:-cc} MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
	# conda-forge's wrapper leaves no library path in the program.
	options=(-genv LD_LIBRARY_PATH "$PTRMA_MPICH_PREFIX/lib")
	one_host=(-launcher fork -hosts 127.0.0.1)
	two_hosts=(-launcher ssh -launcher-exec "$here/agent" -hosts "na:2,nb:2")
	messages=true windows=mpich
}

# With libptrma-mpi. Open MPI is as shipped and keeps off ptrma; MPICH has its messages there too.
use_ompi4lib() {
	use_ompi4
	options=(--mca mtl ^ofi --mca btl "^ofi,openib,uct")
	windows=library
}

use_ompi5lib() {
	use_ompi5
	options=(--mca pml ob1 --mca btl "self,sm,tcp" --mca osc ^ucx)
	windows=library
}

use_mpichlib() {
	use_mpich
	windows=library
}

# The system's Open MPI of either version, for which its mpi4py and NWChem are built.
# use_ompi [WORD]: as ompi4WORD or ompi5WORD.
use_ompi() {
	find_system_openmpi
	[[ $system_major == [45] ]] || lacks "Open MPI (Debian: openmpi-bin libopenmpi-dev)"
	PTRMA_OMPI5_PREFIX='' "use_ompi$system_major${1-}"
}

use_ompilib() {
	use_ompi lib
}

# MPICH through the ABI of MPI 5.
use_mpichabilib() {
	use_mpichlib
	mpicc+=_abi
}

# use MPI[before|after]: the last two start the job with `ptrma run` there. They set no variable of
# libfabric's that would help, and other hosts get no more of the environment than ssh gives them.
use() {
	[[ $1 =~ ^(.*)(before|after)$ ]] || { "use_$1" && return; }
	position=${BASH_REMATCH[2]}
	"use_${BASH_REMATCH[1]}lib"
	two_hosts=("${two_hosts[@]/#"$here/agent"/$here/ssh}")
	unset FI_PROVIDER_PATH
	export FI_PROVIDER=tcp
	messages=false
}

# Each place_HOSTS sets launcher, the command before the job's options. It begins with site, the
# command that leads to the first host.
place_onehost() {
	openmpi_use_loopback
	site=()
	launcher=("$mpirun" "${one_host[@]}")
}

place_twohosts() {
	PATH=$PATH:/usr/sbin:/sbin command -v ip >/dev/null || lacks "ip (Debian: iproute2)"
	site=("$here/two-hosts")
	launcher=("${site[@]}" "$mpirun" "${two_hosts[@]}")
}

# build_program DIRECTORY NAME: of all the C files there. The tests of one MPI share the binary,
# since building it takes as long as most of them.
build_program() {
	local warnings binary

	binary=tests/mpi/jobs/job-$(echo "$mpicc ${WARN_CFLAGS-}" | cat - "$1"/*.[ch] |
		cksum | tr ' ' -)
	if [ ! -x "$binary" ]; then
		read -ra warnings <<<"${WARN_CFLAGS-}"
		mkdir -p "${binary%/*}"
		"$mpicc" -std=c11 -D_GNU_SOURCE -O1 -g -pthread "${warnings[@]}" -o "$binary.$$" \
			"$1"/*.c
		mv "$binary.$$" "$binary"
	fi
	cp "$binary" "$work/$2"
}

build_job() {
	build_program "$here" job
}

# The three plug-ins for the suite "fortran".
build_bindings() {
	local mpifort=${mpicc%mpicc*}mpifort${mpicc##*mpicc} binding

	# Only the compiler that built an MPI's modules, or a near one, can read them.
	local -x OMPI_FC=gfortran PATH=$PATH:${mpifort%/*}
	"$mpifort" --version >/dev/null || lacks "the compiler that $mpifort calls (docs/testing.md)"
	for binding in 0 1 2; do
		"$mpifort" -DBINDING=$binding -shared -fPIC -o "$work/bindings$binding.so" \
			"$here/plugins/bindings.F90"
	done
}

# compile OUTPUT SOURCE [ARGUMENT...]
compile() {
	local warnings

	read -ra warnings <<<"${WARN_CFLAGS-}"
	"$mpicc" -std=c11 -D_GNU_SOURCE "${warnings[@]}" -o "$1" "$here/$2" "${@:3}"
}

# With a back end built on $mpicc. make knows when it is out of date, and its rule is safe beside
# other tests.
build_library() {
	local directory

	directory=tests/mpi/jobs/$(cksum <<<"$mpicc" | tr ' ' -)
	MAKEFLAGS='' make -s "$directory/libptrma-mpi.so" MPICC="$mpicc"
	cp "$directory"/*.so tools/ptrma mpi/ptrma-{agent,doctor,trial} "$work"
}

# Makes $work, with copies of all that ranks need: without capabilities, root cannot read a user's
# tree. Sets preload, the words that go before a rank's command, and ptrma, the command. That is the
# one under PTRMA_TEST_PREFIX, if that is set.
make_work_directory() {
	command -v jq >/dev/null || lacks jq
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	cp "$here"/{powerless,rank-env} "$work"
	export FI_PTRMA_STATS=$work/stats TMPDIR=$work
	ptrma=$work/ptrma preload=()
	if [ -n "${position-}" ] && [ -n "${PTRMA_TEST_PREFIX-}" ]; then
		ptrma=$PTRMA_TEST_PREFIX/bin/ptrma
	elif [ "${windows-}" = library ]; then
		build_library
	elif [ "$provider" = ptrma ]; then
		cp prov/ptrma/.libs/libptrma-fi.so "$work"
	fi
	case ${position-}:${windows-} in
	before:*) launcher=("${site[@]}" "$ptrma" run "${launcher[@]:${#site[@]}}") ;;
	after:*) preload=("$ptrma" run) ;;
	:library) preload=(env LD_PRELOAD="$work/libptrma-mpi.so") ;;&
	*) export FI_PROVIDER_PATH=$work ;;
	esac
}

# watch SECONDS COMMAND...: most faults show as a hang.
watch() {
	echo "${*:2}"
	timeout --foreground --verbose --kill-after=5 "$@" </dev/null
}

# runs COMMAND...: leaves what it printed in the file output.
runs() {
	watch 120 "$@" 2>&1 | tee output
}

# fails COMMAND...: likewise, and sets status.
fails() {
	status=0
	watch 120 "$@" >output 2>&1 || status=$?
	cat output
	((status != 0 && status != 124)) || die "it ended with status $status"
}

# says COUNT PATTERN: of all the library's lines in the file output.
says() {
	[ "$(grep -c '^libptrma-mpi: ' output)" = "$1" ] || die "expected $1 lines of the library's"
	[ "$(grep -c "^libptrma-mpi: $2" output)" = "$1" ] || die "expected: $2"
}

# shows PATTERN: a line of the file output, which begins with the command.
shows() {
	tail -n +2 output | grep -E -- "$1" >/dev/null || die "expected a line with: $1"
}

# check_statistics EXPRESSION: of tests/mpi/statistics.jq's checks, on the file $FI_PTRMA_STATS.
check_statistics() {
	local complaints

	[ "$provider" = ptrma ] || return 0
	[ -s "$FI_PTRMA_STATS" ] || die "the job did not use ptrma: it wrote no statistics"
	cat "$FI_PTRMA_STATS"
	complaints=$(jq -rs -L "$here" "include \"statistics\"; last_lines | $1" "$FI_PTRMA_STATS") ||
		die "the statistics cannot be read"
	[ -z "$complaints" ] || die "$complaints"
}

# each_at_once JOBS FUNCTION NAME...: calls FUNCTION NAME for each name, in an empty directory and
# with a statistics file of its own. Prints the output of those that fail, and fails if any did.
each_at_once() {
	local jobs=$1 function=$2 name running=0 failed=0

	shift 2
	for name; do
		((++running <= jobs)) || wait -n || true
		mkdir "$work/run.$name"
		(
			cd "$work/run.$name" || exit
			FI_PTRMA_STATS=$PWD/stats TMPDIR=$PWD "$function" "$name" >log 2>&1
			touch finished
		) &
	done
	wait
	for name; do
		[ ! -f "$work/run.$name/finished" ] || continue
		echo "FAILED: $name"
		sed 's/^/    /' "$work/run.$name/log"
		failed=$((failed + 1))
	done
	[ "$failed" = 0 ] || die "$failed of $# failed"
}
