# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2034 # the scripts that read this file use what it sets
# How the tests and the benchmark run Debian's NWChem on tests/mpi/water-dimer.nw.

nwchem=nwchem.openmpi
nwchem_energy=-152.120936664

# nwchem_prepare SOURCE_DIRECTORY: in the current directory. ARMCI keeps its default settings.
nwchem_prepare() {
	cp "$1/tests/mpi/water-dimer.nw" .
	unset "${!ARMCI_@}"
	export NWCHEM_BASIS_LIBRARY=/usr/share/nwchem/libraries/ OMP_NUM_THREADS=1
}

# nwchem_is_right OUTPUT: the energy is within the calculation's own convergence.
nwchem_is_right() {
	awk -v wanted="$nwchem_energy" '/Total SCF energy =/ { right = ($NF - wanted) ^ 2 < 1e-14 }
		END { exit !right }' "$1"
}
