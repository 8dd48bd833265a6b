# SPDX-License-Identifier: MIT
# Each check reads a job's statistics, slurped, and prints a line for each way in which they fall
# short. An MPI that passes ptrma by still gets right results.

def last_lines:
	map(select(has("mpi") | not)) | group_by(.endpoint) | map(last);

def total(field; link; kind):
	[.[].operations[] | select(.link == link and .kind == kind) | field] | add // 0;

def uses($link; $kind):
	select(total(.count; $link; $kind) == 0) | "no \($kind) went by \($link)";

def counts($link; $kind; $count):
	total(.count; $link; $kind) | select(. != $count) | "\(.) of \($kind) went by \($link), not \($count)";

def moves($link; $kind; $bytes):
	select(total(.bytes; $link; $kind) < $bytes) | "the data of a \($kind) did not go by \($link)";

# An MPI's own bookkeeping is a few words; the programs put and get 160 kB at a time.
def moves_data($link):
	moves($link; "write", "read"; 150000);

def avoids($link):
	select(any(.[].operations[]; .link == $link)) | "operations went by \($link)";

def avoids($link; $kind):
	select(total(.count; $link; $kind) != 0) | "a \($kind) went by \($link)";

# Each process may have had so many operations fail on purpose.
def is_sound($ranks; $errors):
	((map([.host, .pid]) | unique | length) as $n
	 | select($n < $ranks) | "only \($n) processes wrote statistics"),
	(.[] | select(.errors > $errors) | "\(.errors) operations of process \(.pid) failed");

def is_sound($ranks):
	is_sound($ranks; 0);

# For a job on one host that was given one link.
def only($link):
	avoids("shm", "tcp" | select(. != $link));

def carries_messages($link):
	moves($link; "tagged_send"; 150000),
	(select(all(.messages.rendezvous == 0)) | "no message went by rendezvous");

def sends_frames:
	select(any(.frames_sent == 0)) | "a process sent no frame";

# The library's endpoints, where the MPI has its own on ptrma too.
def without_messages:
	map(select(all(.operations[]; .kind != "tagged_send" and .kind != "send")));

# Only the extension takes locks, and no MPI calls that by itself.
def takes_locks:
	select(all(.locks.direct + .locks.queued == 0)) | "no lock went through libptrma-mpi";

def bundles:
	select(all(.locks.bundled_operations == 0)) | "no operation shared a lock's frame";

def library_carries($link; $program):
	takes_locks, moves($link; "read", "atomic"; 150000), uses($link; "fetch_atomic"),
	(select($program == "library")
	 | moves_data($link), uses($link; "compare_atomic"),
	   (select($link == "shm")
	    | (select(all(.[].operations[]; .path != "mapped")) | "no window was mapped"),
	      (select(all(.locks.direct == 0)) | "no lock was taken directly")));

# Each process made so many gets of this size, served as many, and sent little else.
def shares_frames($count; $bytes):
	.[] | (select([.] | total(.bytes; "tcp"; "read") != $count * $bytes) | "\(.pid) read too little"),
	(select(.frames_sent > 2.5 * $count) | "\(.pid) sent \(.frames_sent) frames");

def carries_windows($link; $hosts; $program; $flavour; $windows):
	if $windows == "messages" then
		carries_messages($link), avoids($link; "write", "read")
	elif $windows == "library" then
		without_messages | library_carries($link; $program)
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

	is_sound(4; if $program == "library" then 14 else 0 end),
	(select(any(.final | not)) | "an endpoint was not closed"),
	if $hosts == "twohosts" then
		("na", "nb") as $host | map(select(.host == $host))
		| carries("shm", "tcp") | "\($host): \(.)"
	else
		carries("shm"), only("shm")
	end;
