# SPDX-License-Identifier: MIT
# Reads a job's statistics, slurped, and prints a line for each way in which they are not what
# $hosts, $program and $flavour call for. An MPI that passes ptrma by still gets right results.

def total(field; link; kind):
	[.[].operations[] | select(.link == link and .kind == kind) | field] | add // 0;

def uses($link; $kind):
	select(total(.count; $link; $kind) == 0) | "no \($kind) went by \($link)";

# Open MPI's own bookkeeping is a few words; both programs put and get 160 kB at a time.
def moves_data($link):
	("write", "read") as $kind
	| select(total(.bytes; $link; $kind) < 150000) | "the data of a \($kind) did not go by \($link)";

def avoids($link):
	select(any(.[].operations[]; .link == $link)) | "operations went by \($link)";

def on_each_host(checks):
	("na", "nb") as $host | map(select(.host == $host)) | checks | "\($host): \(.)";

(select(length < 4) | "only \(length) endpoints wrote statistics"),
(.[] | select(.errors != 0) | "\(.errors) operations of process \(.pid) failed"),

if $hosts == "twohosts" then
	on_each_host(
		moves_data("tcp"), uses("tcp"; "atomic", "fetch_atomic", "compare_atomic"),
		# In a window across hosts, Open MPI uses the provider for neighbours too.
		moves_data("shm"), uses("shm"; "atomic", "fetch_atomic", "compare_atomic"))
elif $flavour == "allocate" then
	# Plain shared memory, as the manual says.
	avoids("shm", "tcp")
else
	moves_data("shm"), uses("shm"; "fetch_atomic"), avoids("tcp")
end
