// SPDX-License-Identifier: MIT
/* A library with a stand-in for MPI inside, as serial builds of MUMPS and LAMMPS have. */
int MPI_Init(int *argc, char ***argv);
int MPI_Finalize(void);
int solve(void);

static int calls;

int MPI_Init(int *argc, char ***argv)
{
	calls += 1;
	return 0;
}

int MPI_Finalize(void)
{
	calls += 10;
	return 0;
}

int solve(void)
{
	return MPI_Init(0, 0) + MPI_Finalize() ? -1 : calls;
}
