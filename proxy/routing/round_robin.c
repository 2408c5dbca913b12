/* Weighted round robin over a precomputed schedule, with one cursor for all workers, so that the
 * shares are exact however sessions spread. */
#include <stdlib.h>

#include "routing/balancer.h"

struct turn {
    float time; /* in [0, 1): each member's turns are evenly spaced, and out of step with others' */
    uint32_t member;
};

struct schedule {
    /* Retries have a cursor of their own. With the same one, a retry would use up the next
     * member's turn, and in a pool of two every session would try the dead one first. */
    _Atomic size_t cursors[2];
    size_t length;
    struct turn turns[];
};

static int compare_turns(const void *first_turn, const void *second_turn)
{
    const struct turn *first = first_turn;
    const struct turn *second = second_turn;

    return (first->time > second->time) - (first->time < second->time);
}

static int64_t common_divisor(const struct pool *pool)
{
    int64_t divisor = pool->members[0].weight;

    for (size_t member = 1; member < pool->member_count; member++) {
        for (int64_t other = pool->members[member].weight; other != 0;) {
            int64_t remainder = divisor % other;

            divisor = other;
            other = remainder;
        }
    }
    return divisor;
}

static void *prepare(const struct pool *pool)
{
    int64_t divisor = pool->member_count > 0 ? common_divisor(pool) : 1;
    size_t length = 0;

    for (size_t member = 0; member < pool->member_count; member++)
        length += (size_t)(pool->members[member].weight / divisor);
    struct schedule *schedule = calloc(1, sizeof(*schedule) + length * sizeof(struct turn));
    if (!schedule)
        return NULL;
    for (uint32_t member = 0; member < pool->member_count; member++) {
        int64_t turns = pool->members[member].weight / divisor;
        double phase = (member + 0.5) / (double)pool->member_count;

        for (int64_t turn = 0; turn < turns; turn++)
            schedule->turns[schedule->length++] =
                (struct turn){(float)(((double)turn + phase) / (double)turns), member};
    }
    qsort(schedule->turns, length, sizeof(struct turn), compare_turns);
    return schedule;
}

static ssize_t find_turn(const struct pool *pool, size_t start, uint64_t avoid)
{
    const struct schedule *schedule = pool->balancer_state;

    for (size_t step = 0; step < schedule->length; step++) {
        size_t turn = (start + step) % schedule->length;

        if (pool_may_use(pool, schedule->turns[turn].member, avoid))
            return (ssize_t)turn;
    }
    return -1;
}

static ssize_t pick(const struct pool *pool, uint64_t avoid)
{
    struct schedule *schedule = pool->balancer_state;
    _Atomic size_t *cursor = &schedule->cursors[avoid != 0];
    size_t start = *cursor;
    ssize_t turn;

    do
        turn = find_turn(pool, start, avoid);
    while (turn >= 0 && !atomic_compare_exchange_weak(cursor, &start, (size_t)turn + 1));
    return turn < 0 ? -1 : (ssize_t)schedule->turns[turn].member;
}

const struct balancer round_robin_balancer = {"round_robin", prepare, pick};
