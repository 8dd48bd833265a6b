# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# How the demo and the MPI tests start Open MPI.

# Prints the system's mpirun. On Debian the plain name may belong to MPICH.
openmpi_mpirun() {
	local path

	path=$(command -v mpirun.openmpi || command -v mpirun) || return
	# mpirun takes its prefix from its path, and refuses the "/" that /bin would give.
	echo "$(realpath "${path%/*}")/${path##*/}"
}

# openmpi_major MPIRUN: prints the major version; nothing for another MPI.
openmpi_major() {
	"$1" --version 2>/dev/null | sed -nE 's/.*\((Open MPI|OpenRTE)\) ([0-9]+)\..*/\2/p'
}

# openmpi_ofi_options MAJOR: prints the options that send one-sided operations through btl/ofi. They
# exercise the provider, and are not for users: docs/mpi-components.md lists that component's faults.
openmpi_ofi_options() {
	if [ "$1" = 4 ]; then
		# 4.1 would choose another transport for windows, and rank osc/rdma above osc/sm.
		echo --mca pml ob1 --mca btl self,vader,tcp,ofi --mca osc sm,rdma \
			--mca osc_rdma_btls ofi --mca osc_rdma_priority 90
	else
		echo --mca pml ob1 --mca btl self,sm,tcp,ofi --mca osc sm,rdma
	fi
}

# Lets root start jobs, and more ranks than there are cores.
openmpi_allow_anywhere() {
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_rmaps_base_oversubscribe=1
	export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}

# Keeps the traffic of a one-host job on the loopback interface.
openmpi_use_loopback() {
	export OMPI_MCA_oob_tcp_if_include=lo
	export OMPI_MCA_btl_tcp_if_include=lo FI_PTRMA_IFACE=lo FI_SOCKETS_IFACE=lo FI_TCP_IFACE=lo
}
