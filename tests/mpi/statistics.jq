# SPDX-License-Identifier: MIT
# Each check reads a job's statistics, slurped, and prints a line for each way in which they fall
# short. An MPI that passes ptrma by still gets right results.

def total(field; link; kind):
	[.[].operations[] | select(.link == link and .kind == kind) | field] | add // 0;

def uses($link; $kind):
	select(total(.count; $link; $kind) == 0) | "no \($kind) went by \($link)";

def moves($link; $kind; $bytes):
	select(total(.bytes; $link; $kind) < $bytes) | "the data of a \($kind) did not go by \($link)";

# An MPI's own bookkeeping is a few words; the programs put and get 160 kB at a time.
def moves_data($link):
	moves($link; "write", "read"; 150000);

def avoids($link):
	select(any(.[].operations[]; .link == $link)) | "operations went by \($link)";

def avoids($link; $kind):
	select(total(.count; $link; $kind) != 0) | "a \($kind) went by \($link)";

def is_sound($ranks):
	((map([.host, .pid]) | unique | length) as $n
	 | select($n < $ranks) | "only \($n) processes wrote statistics"),
	(.[] | select(.errors != 0) | "\(.errors) operations of process \(.pid) failed");

# For a job on one host that was given one link.
def only($link):
	avoids("shm", "tcp" | select(. != $link));

def carries_messages($link):
	moves($link; "tagged_send"; 150000),
	(select(all(.messages.rendezvous == 0)) | "no message went by rendezvous");

def carries_windows($link; $hosts; $program; $flavour; $windows):
	if $windows == "messages" then
		carries_messages($link), avoids($link; "write", "read")
	elif $windows == "mpich" then
		moves_data($link), uses($link; "send", "atomic", "fetch_atomic", "compare_atomic")
	elif $hosts == "twohosts" then
		# In a window across hosts, Open MPI uses the provider for neighbours too.
		moves_data($link), uses($link; "atomic", "fetch_atomic", "compare_atomic")
	elif $flavour == "allocate" then
		# Plain shared memory, as the manual says.
		avoids($link; "write", "read", "atomic", "fetch_atomic", "compare_atomic")
	else
		moves_data($link), uses($link; "fetch_atomic")
	end;

# The checks for tests/mpi/run.
def job($hosts; $program; $flavour; $messages; $windows):
	def carries($link):
		if $messages then uses($link; "tagged_send") else avoids($link; "send", "tagged_send") end,
		if $program == "messages" or $program == "threads" then
			carries_messages($link)
		else
			carries_windows($link; $hosts; $program; $flavour; $windows)
		end;

	is_sound(4),
	if $hosts == "twohosts" then
		("na", "nb") as $host | map(select(.host == $host))
		| carries("shm", "tcp") | "\($host): \(.)"
	else
		carries("shm"), only("shm")
	end;
