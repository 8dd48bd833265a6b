/* SPDX-License-Identifier: MIT */
/*
 * An origin writes data and then a flag. The owner polls the flag with its own loads, and must then
 * find the data. Follows the callers of ptrma_order_writes() (local/order.h).
 *
 * As on aarch64, a store waits in its CPU's buffer, and those that wait there land in any order.
 */

#define DATA 0
#define FLAG 1

bool memory[2], buffered[2];

inline land(word)
{
	memory[word] = memory[word] || buffered[word];
	buffered[word] = false
}

inline order_writes()
{
	d_step { land(DATA); land(FLAG) }
}

/* core/target.c */
inline serve_request(word)
{
	buffered[word] = true;
#ifndef WITHOUT_FENCE_AFTER_REQUEST
	order_writes()
#endif
}

/* core/pieces.c and core/piggyback.c, where one frame holds several operations. */
inline apply_part(word)
{
	buffered[word] = true;
#ifndef WITHOUT_FENCE_WITHIN_FRAME
	order_writes()
#endif
}

/* local/access.c and ofi/win_light.c. Entering and leaving the handle are not relied on. */
inline access_locally(word)
{
#ifndef WITHOUT_FENCE_BEFORE_LOCAL_WRITE
	order_writes();
#endif
	buffered[word] = true
}

/* Where the paths differ, a ring's release and acquire lie between them. */
active proctype writer()
{
	if
	:: serve_request(DATA); serve_request(FLAG)
	:: apply_part(DATA); apply_part(FLAG)
	:: access_locally(DATA); access_locally(FLAG)
	fi
}

active proctype cpu()
{
end:	do
	:: d_step { buffered[DATA] -> land(DATA) }
	:: d_step { buffered[FLAG] -> land(FLAG) }
	od
}

active proctype owner()
{
	memory[FLAG];
	assert(memory[DATA])
}
