/* SPDX-License-Identifier: MIT */
/*
 * For models of memory ordering. A process takes its steps in any order that the code's fences,
 * releases and acquires allow, and each is seen by all at once, as on aarch64. Dependencies order
 * nothing, as in C. A step is a bit of the process's variable `done`.
 */

/* Begins a d_step, which can run once, and only after those steps. */
#define STEP(step, after) !(done & (step)) && (done & (after)) == (after) -> done = done | (step)

/* Those steps, or none if the macro is defined as 1. */
#define UNLESS(macro, steps) UNLESS_EXPANDED(macro, steps)
#define UNLESS_EXPANDED(macro, steps) SECOND_OF(DEFINED_AS_##macro, (steps))
#define DEFINED_AS_1 ~, 0
#define SECOND_OF(...) SECOND(__VA_ARGS__, ~)
#define SECOND(first, second, ...) second
