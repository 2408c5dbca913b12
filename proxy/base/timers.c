/* A pairing heap: setting is O(1), and so is cancelling a timer that was set a moment ago. */
#include "base/timers.h"

#include <stddef.h>

#include "base/clock.h"

static void attach(struct timer **link, struct timer *timer)
{
    *link = timer;
    if (timer)
        timer->link = link;
}

/* Joins two heaps. The `sibling` and `link` of the result are the caller's to set. */
static struct timer *meld(struct timer *first, struct timer *second)
{
    if (!first || !second)
        return first ? first : second;
    struct timer *parent = second->deadline < first->deadline ? second : first;
    struct timer *child = parent == first ? second : first;

    attach(&child->sibling, parent->child);
    attach(&parent->child, child);
    return parent;
}

static struct timer *meld_siblings(struct timer *next)
{
    struct timer *pairs = NULL;
    struct timer *heap = NULL;

    while (next) {
        struct timer *first = next;
        struct timer *second = first->sibling;

        next = second ? second->sibling : NULL;
        first = meld(first, second);
        first->sibling = pairs;
        pairs = first;
    }
    while (pairs) {
        struct timer *pair = pairs;

        pairs = pair->sibling;
        heap = meld(heap, pair);
    }
    return heap;
}

static void insert(struct timers *timers, struct timer *heap)
{
    attach(&timers->root, meld(timers->root, heap));
    if (timers->root)
        timers->root->sibling = NULL;
}

void timers_cancel(struct timers *timers, struct timer *timer)
{
    if (!timer_is_set(timer))
        return;
    attach(timer->link, timer->sibling);
    insert(timers, meld_siblings(timer->child));
    timer->child = NULL;
    timer->sibling = NULL;
    timer->link = NULL;
}

void timers_set(struct timers *timers, struct timer *timer, int64_t deadline)
{
    timers_cancel(timers, timer);
    timer->deadline = deadline;
    insert(timers, timer);
}

void timers_hasten(struct timers *timers, struct timer *timer, int64_t deadline)
{
    if (!timer_is_set(timer) || deadline < timer->deadline)
        timers_set(timers, timer, deadline);
}

int64_t timers_next(const struct timers *timers)
{
    return timers->root ? timers->root->deadline : NEVER;
}

void timers_run(struct timers *timers, int64_t now)
{
    while (timers->root && timers->root->deadline <= now) {
        struct timer *timer = timers->root;

        timers_cancel(timers, timer);
        timer->expire(timer);
    }
}
