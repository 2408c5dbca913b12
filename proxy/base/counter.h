#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* A count that one thread writes and any thread reads, so adding needs no locked instruction. */
struct counter {
    _Atomic int64_t value;
};

static inline int64_t counter_get(const struct counter *counter)
{
    return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_add(struct counter *counter, int64_t amount)
{
    atomic_store_explicit(&counter->value, counter_get(counter) + amount, memory_order_relaxed);
}
