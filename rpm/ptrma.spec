# SPDX-License-Identifier: MIT
# rpmbuild -tb ptrma-VERSION.tar.gz
# Back ends are built for the MPIs on the path and in the distribution's directories, or for those
# in --define 'mpi MPICC,MPICC,...'.
Name:           ptrma
Version:        0.1.0
Release:        1%{?dist}
Summary:        Libfabric provider for passive-target one-sided communication
License:        MIT
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc make pkgconfig
BuildRequires:  jansson-devel libfabric-devel >= 1.17 libsodium-devel rdma-core-devel uthash-devel
%if %{undefined mpi}
BuildRequires:  mpich-devel openmpi-devel
%endif

# Its libraries are plug-ins.
%global __provides_exclude_from ^%{_libdir}/(libfabric|ptrma)/

%description
With the ptrma provider for libfabric, puts, gets, atomics and locks finish
while the target process computes, through shared memory, TCP, verbs or PSM2.
"ptrma run" puts an unmodified MPI program's windows on it.

%package devel
Summary:        Locks and epochs for libfabric programs
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires:       libfabric-devel >= 1.17

%description devel
The header and the manual of the ptrma provider's extension.

%prep
%setup -q

%build
export PATH=$PATH:%{_libdir}/openmpi/bin:%{_libdir}/mpich/bin
%configure --with-verbs --with-mpi%{?mpi:=%{mpi}} %{?configure_options}
%make_build

%install
%make_install
# rpm looks for dependencies and debugging information only in executable files.
chmod +x %{buildroot}%{_libdir}/ptrma/*.so

%files
%license LICENSE
%doc CHANGELOG.md CONTRIBUTING.md README.md docs
%{_bindir}/ptrma
%dir %{_libdir}/libfabric
%{_libdir}/libfabric/libptrma-fi.so
%{_libdir}/ptrma
%{_datadir}/ptrma
%{_datadir}/bash-completion/completions/ptrma
%{_datadir}/modulefiles/ptrma
%{_mandir}/man1/ptrma.1*
%{_mandir}/man7/*.7*

%files devel
%{_includedir}/rdma/fi_ext_ptrma.h
%{_libdir}/pkgconfig/ptrma.pc
%{_mandir}/man3/*.3*
