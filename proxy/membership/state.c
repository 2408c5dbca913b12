/* Questions about the state of the pools, and marking one whose state has changed. */
#include "membership/state.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"

#define SHORTEST_REFRESH_MS 10 /* so that thousands of changes at once make few sets */

void membership_mark_dirty(struct membership *membership)
{
    struct memberships *memberships = membership->memberships;

    if (membership->is_marked)
        return;
    if (TAILQ_EMPTY(&memberships->marked) &&
        !clock_arm(memberships->refresh,
                   memberships->refreshed_at + SHORTEST_REFRESH_MS - clock_now()))
        event_active(memberships->refresh, EV_TIMEOUT, 0);
    membership->is_marked = true;
    TAILQ_INSERT_TAIL(&memberships->marked, membership, marked_link);
}

struct member *member_walk_next(struct member_walk *walk)
{
    for (; walk->source < walk->membership->source_count; walk->source++, walk->index = 0) {
        const struct backend_source *source = walk->membership->sources[walk->source];

        if (walk->index < source->member_count)
            return source->members[walk->index++];
    }
    return NULL;
}

const char *membership_why_unready(const struct membership *membership)
{
    if (!membership->is_settled)
        return "the first look-ups and checks are under way";
    for (size_t index = 0; index < membership->source_count; index++)
        if (membership->sources[index]->watch.kind->holds_readiness &&
            !membership->sources[index]->has_answer)
            return "the first list of its endpoints has not arrived";
    return membership->config->required && !membership->has_available
               ? "it is required, and has no usable backend"
               : NULL;
}

size_t memberships_count(const struct memberships *memberships)
{
    return memberships->config ? memberships->config->all_pools.count : 0;
}

struct membership *memberships_at(const struct memberships *memberships, size_t index)
{
    return memberships_find(memberships, memberships->config->all_pools.items[index]->name.text);
}

struct membership *memberships_find(const struct memberships *memberships, const char *name)
{
    return name_map_get(&memberships->by_name, name);
}

void member_note_failure(struct member *member, const char *why)
{
    text_replace(&member->last_failure, why);
    member->failed_at = clock_now();
}

void member_time_state(struct member *member, int64_t now)
{
    const char *state = member_state(member);

    if (!member->timed_state || strcmp(member->timed_state, state) != 0)
        member->state_since = now;
    member->timed_state = state;
}

double member_weight(const struct member *member)
{
    if (member->admin_weight)
        return (double)member->admin_weight;
    return (double)(member->source->config->weight * member->found_weight) /
           (member->found_siblings + 1);
}

bool member_is_eligible(const struct member *member)
{
    return member->health == HEALTH_UP && member->admin_state == ADMIN_ENABLED;
}

const char *member_state(const struct member *member)
{
    static const char *const names[] = {"unchecked", "up", "down"};

    if (member->admin_state == ADMIN_DISABLED ||
        (member->admin_state == ADMIN_DRAINING && member->health != HEALTH_DOWN))
        return member->admin_state == ADMIN_DRAINING ? "draining" : "disabled";
    return member->is_ejected ? "ejected" : names[member->health];
}
