# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2034 # the scripts that read this file use what it sets
# How the tests and the benchmark run Debian's NWChem on a water dimer.

nwchem=nwchem.openmpi

# nwchem_prepare SOURCE_DIRECTORY scf|ccsd: in the current directory. Sets nwchem_input and
# nwchem_energy. ARMCI keeps its default settings.
nwchem_prepare() {
	case $2 in
	scf)
		nwchem_input=water-dimer.nw nwchem_energy=-152.120936664
		nwchem_line='Total SCF energy ='
		;;
	ccsd)
		nwchem_input=water-dimer-ccsd.nw nwchem_energy=-152.41953285925
		nwchem_line='CCSD total energy / hartree'
		;;
	*) return 1 ;;
	esac
	cp "$1/tests/mpi/$nwchem_input" .
	unset "${!ARMCI_@}"
	export NWCHEM_BASIS_LIBRARY=/usr/share/nwchem/libraries/ OMP_NUM_THREADS=1
}

# nwchem_is_right OUTPUT: the energy is within 1e-7, to which both calculations converge.
nwchem_is_right() {
	awk -v line="$nwchem_line" -v wanted="$nwchem_energy" \
		'index($0, line) { right = ($NF - wanted) ^ 2 < 1e-14 } END { exit !right }' "$1"
}
