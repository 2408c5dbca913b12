#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A timer is embedded in its owner, so setting one never allocates and never fails. */
struct timer {
    void (*expire)(struct timer *timer);
    int64_t deadline;
    struct timer *child;
    struct timer *sibling;
    struct timer **link; /* what points to this timer; NULL while it is not set */
};

/* One thread's timers. All zeroes is an empty set; it must not move while a timer is set. */
struct timers {
    struct timer *root;
};

static inline bool timer_is_set(const struct timer *timer)
{
    return timer->link;
}

void timers_set(struct timers *timers, struct timer *timer, int64_t deadline);
/* Sets the timer unless it is already due by then. */
void timers_hasten(struct timers *timers, struct timer *timer, int64_t deadline);
void timers_cancel(struct timers *timers, struct timer *timer);

/* The earliest deadline, or NEVER. */
int64_t timers_next(const struct timers *timers);
/* Expires the timers that are due, earliest first. A callback may set and cancel any timer. */
void timers_run(struct timers *timers, int64_t now);
