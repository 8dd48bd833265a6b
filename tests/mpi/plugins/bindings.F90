! SPDX-License-Identifier: MIT
! The Fortran half of tests/mpi/fortran.c. BINDING is 0 for mpif.h, 1 for mpi and 2 for mpi_f08.
#if BINDING == 2
#define HANDLE(kind) type(kind)
#define NUMBER(handle) handle%MPI_VAL
#else
#define HANDLE(kind) integer
#define NUMBER(handle) handle
#endif

module bindings
  use iso_c_binding
#if BINDING == 1
  use mpi
#elif BINDING == 2
  use mpi_f08
#endif
  implicit none
#if BINDING == 0
  include 'mpif.h'
#endif
  integer(MPI_ADDRESS_KIND), parameter :: bytes = 8

contains

  integer(c_int) function create_window(words) bind(c)
    integer(c_int), target :: words(2)
    HANDLE(MPI_Win) :: win
    integer :: error

    call MPI_Win_create(words, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, error)
    create_window = NUMBER(win)
  end function

  integer(c_int) function allocate_window(base) bind(c)
#if BINDING == 2
    type(c_ptr) :: base
#else
    integer(MPI_ADDRESS_KIND) :: base
#endif
    HANDLE(MPI_Win) :: win
    integer :: error

    call MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, error)
    allocate_window = NUMBER(win)
  end function

  ! The base, the size, the unit, the flavour and the model.
  subroutine get_attributes(handle, values) bind(c)
    integer(c_int), value :: handle
    integer(c_intptr_t) :: values(5)
    HANDLE(MPI_Win) :: win
    integer :: keys(5), error, i
    logical :: found

    NUMBER(win) = handle
    keys = [MPI_WIN_BASE, MPI_WIN_SIZE, MPI_WIN_DISP_UNIT, MPI_WIN_CREATE_FLAVOR, MPI_WIN_MODEL]
    do i = 1, 5
      call MPI_Win_get_attr(win, keys(i), values(i), found, error)
      if (.not. found) values(i) = -1
    end do
  end subroutine

  ! Adds 1 to the target's first word, and returns its second.
  integer(c_int) function add_and_get(handle, target) bind(c)
    integer(c_int), value :: handle, target
    integer(MPI_ADDRESS_KIND), parameter :: first = 0, second = 1
    HANDLE(MPI_Win) :: win
    HANDLE(MPI_Request) :: request
    integer, volatile :: one, old, got
    integer :: error

    NUMBER(win) = handle
    one = 1
    got = -1
    call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win, error)
    call MPI_Fetch_and_op(one, old, MPI_INTEGER, target, first, MPI_SUM, win, error)
    call MPI_Rget(got, 1, MPI_INTEGER, target, second, 1, MPI_INTEGER, win, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    add_and_get = got
    call MPI_Win_unlock(target, win, error)
  end function

  subroutine free_window(handle) bind(c)
    integer(c_int), value :: handle
    HANDLE(MPI_Win) :: win
    integer :: error

    NUMBER(win) = handle
    call MPI_Win_free(win, error)
  end subroutine
end module
