! SPDX-License-Identifier: MIT
! MPICH's Fortran bindings with libptrma-mpi: each rank gets a word from the other, in two windows.
program bindings
  implicit none
  include 'mpif.h'
  interface
    ! mpi_f08's MPI_Win_create, whose module only the compiler that built it can read.
    subroutine mpi_win_create_f08ts(base, bytes, unit, info, comm, win, error)
      import
      type(*), dimension(..) :: base
      integer(kind=MPI_ADDRESS_KIND) :: bytes
      integer :: unit, info, comm, win, error
    end subroutine
  end interface
  integer(kind=MPI_ADDRESS_KIND) :: bytes = 8, place = 1, told
  integer, volatile :: words(2), got
  integer :: rank, wins(2), request, error, i
  logical :: found

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  words = [0, 10 + rank]
  call MPI_Win_create(words, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, wins(1), error)
  call mpi_win_create_f08ts(words, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, wins(2), error)
  do i = 1, 2
    got = 0
    call MPI_Win_get_attr(wins(i), MPI_WIN_SIZE, told, found, error)
    call MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, wins(i), error)
    call MPI_Rget(got, 1, MPI_INTEGER, 1 - rank, place, 1, MPI_INTEGER, wins(i), request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    if (got /= 11 - rank .or. told /= bytes) error stop 'a wrong word or size'
    call MPI_Win_unlock(1 - rank, wins(i), error)
    call MPI_Win_free(wins(i), error)
  end do
  call MPI_Finalize(error)
end program
