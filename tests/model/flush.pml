/* SPDX-License-Identifier: MIT */
/*
 * Two origins on mapped memory each put a flag, flush, and get the other's flag: at least one of
 * them sees it set. Follows ofi/win_sync.c.
 *
 * A store waits in its CPU's buffer until some later moment. Clearing a hazard slot and unlocking
 * the domain's mutex are only releases, which a later load may pass, so neither has a step here.
 */

bool flag[2];
bool buffered[2];
byte finished, seen;

inline drain(cpu)
{
	flag[cpu] = flag[cpu] || buffered[cpu];
	buffered[cpu] = false
}

active [2] proctype origin()
{
	buffered[_pid] = true;
#ifndef WITHOUT_FENCE_IN_FLUSH
	d_step { drain(_pid) };
#endif
	d_step { seen = seen + flag[1 - _pid]; finished++ };
	assert(finished < 2 || seen)
}

active proctype memory()
{
end:	do
	:: d_step { buffered[0] -> drain(0) }
	:: d_step { buffered[1] -> drain(1) }
	od
}
