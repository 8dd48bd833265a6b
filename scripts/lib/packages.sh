# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# The packages that the scripts need, and need_packages, which sees that they are there.

# Group, Debian's package, how to recognise it on another system, and what to call it there.
package_table() {
	cat <<-'END'
		build  gcc             command:cc            a C compiler
		build  libc6-dev       header:stdio.h        the C library's headers
		build  make            command:make          GNU make
		build  autoconf        command:autoreconf    autoconf
		build  automake        command:automake      automake
		build  libtool         command:libtoolize    libtool
		build  pkgconf         command:pkg-config    pkg-config
		build  libfabric-dev   module:libfabric      libfabric 1.17 or later, with headers
		build  libsodium-dev   module:libsodium      libsodium, with headers
		build  uthash-dev      header:uthash.h       uthash
		build  libjansson-dev  module:jansson        jansson, with headers
		mpi    openmpi-bin     command:ompi_info     Open MPI 4.1 or later, built with libfabric
		mpi    libopenmpi-dev  command:mpicc         Open MPI's mpicc and headers
		mpi    jq              command:jq            jq
		python python3-mpi4py  python:mpi4py         mpi4py, for /usr/bin/python3
		debug  gdb             command:gdb           gdb
		debug  valgrind        command:valgrind      valgrind
		test   libcmocka-dev   module:cmocka         cmocka, with headers
		test   libfabric-bin   command:fi_info       libfabric's fi_info and fi_pingpong
		test   iproute2        command:ip            iproute2
		test   jq              command:jq            jq
		test   nftables        command:nft           nftables
		test   util-linux      command:setpriv       util-linux (unshare, nsenter, setpriv)
		test   mount           command:mount         mount
		test   gfortran        command:gfortran      gfortran
		test   g++             command:c++           a C++ compiler
		test   spin            command:spin          the Spin model checker
		suites libcoarrays-openmpi-dev  command:cafrun  OpenCoarrays for Open MPI, with its tests
		verbs  libibverbs-dev     header:infiniband/verbs.h  libibverbs, with headers
		verbs  ibverbs-providers  module:libibverbs          the adapter's driver for libibverbs
		psm2   libpsm2-dev        header:psm2.h              libpsm2, with headers
		guest  qemu-system-x86    command:qemu-system-x86_64 QEMU for x86-64
		guest  kmod               command:modprobe           kmod
		suites nwchem-openmpi  command:nwchem.openmpi  NWChem for Open MPI, with its basis sets
		suites slurmd          command:slurmd        Slurm's slurmd
		suites slurmctld       command:slurmctld     Slurm's slurmctld
		suites slurm-client    command:srun          Slurm's commands
		suites munge           command:munged        MUNGE
		suites environment-modules command:modulecmd Environment Modules
		suites bash-completion module:bash-completion bash-completion
		fuzz   clang           command:clang         clang
		fuzz   libclang-rt-dev command:clang         clang's runtimes, with libFuzzer
		cover  gcovr           command:gcovr         gcovr
		debian debhelper       command:dh            debhelper
		debian build-essential command:dpkg-buildpackage dpkg-dev and a compiler
		debian lintian         command:lintian       lintian
		debian libmpich-dev    command:mpicc.mpich   MPICH, with headers
		rpm    rpm             command:rpmbuild      rpm
		ports  clang           command:clang         clang
		ports  gcc-aarch64-linux-gnu command:aarch64-linux-gnu-gcc gcc for aarch64
		ports  libc6-dev-arm64-cross command:aarch64-linux-gnu-gcc the C library for aarch64
		ports  qemu-user       command:qemu-aarch64  QEMU's user mode
		lint   git             command:git           git
		lint   clang-format    command:clang-format  clang-format
		lint   clang-tidy      command:clang-tidy    clang-tidy
		lint   shellcheck      command:shellcheck    ShellCheck
		lint   mypy            command:mypy          mypy
		lint   mandoc          command:mandoc        mandoc
	END
}

# An ordinary user's PATH may lack ip.
PATH=$PATH:/usr/sbin:/sbin

is_debian() {
	command -v dpkg-query >/dev/null && command -v apt-get >/dev/null
}

# is_installed PACKAGE PROBE
is_installed() {
	local name=${2#*:}

	if is_debian; then
		dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
		return
	fi
	case $2 in
	command:*) command -v "$name" ;;
	module:*) pkg-config --exists "$name" ;;
	python:*) /usr/bin/python3 -c "import $name" ;;
	header:*) cc -E -include "$name" -xc /dev/null ;;
	esac >/dev/null 2>&1
}

apt_install() {
	local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)

	if [ "$(id -u)" != 0 ]; then
		command -v sudo >/dev/null || return
		apt=(sudo "${apt[@]}")
	fi
	# One unreachable source fails the update, though the others may have all that we need.
	"${apt[@]}" update || true
	"${apt[@]}" install -y --no-install-recommends "$@"
}

# need_packages GROUP...: install what is missing on Debian; name it and exit elsewhere.
need_packages() {
	local group package probe what missing=() described=()

	while read -r group package probe what; do
		if [[ " $* " == *" $group "* ]] && ! is_installed "$package" "$probe"; then
			missing+=("$package")
			described+=("$what (Debian: $package)")
		fi
	done < <(package_table)
	[ ${#missing[@]} != 0 ] || return 0

	if ! is_debian; then
		echo "Install these, then run $0 again:" >&2
		printf '  %s\n' "${described[@]}" >&2
		exit 1
	fi
	echo "Installing missing packages: ${missing[*]}"
	if ! apt_install "${missing[@]}"; then
		echo "Could not install them. As root, run: apt-get install ${missing[*]}" >&2
		exit 1
	fi
}

# conda_install PREFIX ARGUMENT...
conda_install() {
	local prefix=$1 stamp=$1/.complete

	shift
	if [ -f "$stamp" ] && [ "$(<"$stamp")" = "$*" ]; then
		return
	fi
	if ! command -v micromamba >/dev/null; then
		echo "$0 needs micromamba, to install $* from conda-forge" >&2
		exit 1
	fi
	rm -rf "$prefix"
	micromamba create --yes --quiet --root-prefix "$(dirname "$prefix")/micromamba" \
		--prefix "$prefix" --override-channels -c conda-forge "$@"
	echo "$*" >"$stamp"
}
