/*
 * Sorts the members by priority, and selects all that may serve or, with `failover`, one.
 *
 * The order of the last steps keeps a single writer single: backends that leave the set become
 * unusable, then they are cut, and only then do the workers see the new backend set.
 */
#include "membership/selection.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "membership/ejection.h"
#include "membership/member.h"
#include "membership/rebalance.h"

#define RAMP_STEPS 100
/* A weight of 1 in a backend set. Up to eight addresses share it exactly, and the heaviest entry
 * times ten million sessions fits in 63 bits. */
#define WEIGHT_UNIT 8400
#define SHORTEST_RAMP_STEP_MS 20
#define BACKUP_RANK (UINT32_C(1) << 16) /* past any SRV priority */
#define DEPARTED_POLL_MS 1000
#define RETRY_MS 100
#define LOOKUP_WAIT_MS 2000

/* A place in the order of preference. Without a member, it stands for a look-up under way. */
struct candidate {
    struct member *member;
    uint32_t rank;  /* the lowest is preferred; each rank in use becomes a priority level */
    uint32_t order; /* in the config, to break ties */
};

/* The working state of one refresh of one pool. */
struct selection {
    struct membership *membership;
    int64_t now;
    int64_t next; /* when the pool needs its next refresh, or NEVER */
    struct candidate *candidates;
    size_t count;
    bool is_looking_up;
    bool has_writer; /* with `failover`: the active member is up */
};

static int compare_candidates(const void *first_candidate, const void *second_candidate)
{
    const struct candidate *first = first_candidate;
    const struct candidate *second = second_candidate;

    if (first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return first->order < second->order ? -1 : 1;
}

/* A server that is full comes after the others of its priority, unless it is the single writer. */
static void add_candidate(struct selection *selection, const struct backend_source *source,
                          struct member *member)
{
    uint32_t priority =
        (source->config->backup ? BACKUP_RANK : 0) + (member ? member->found_rank : 0);
    bool yields =
        member && member->is_full && !selection->membership->pool->balancer->one_at_a_time;
    uint32_t rank = 2 * priority + yields;

    selection->candidates[selection->count] =
        (struct candidate){member, rank, (uint32_t)selection->count};
    selection->count++;
}

/* A silent DNS server keeps clients from the other backends only briefly, except with `failover`,
 * where the order of the backends must hold. */
static bool awaits_lookup(struct selection *selection, const struct backend_source *source)
{
    int64_t until = selection->membership->pool->balancer->one_at_a_time
                        ? NEVER
                        : source->created_at + LOOKUP_WAIT_MS;

    selection->is_looking_up |= !source->has_concluded;
    if (source->has_concluded || selection->now >= until)
        return false;
    selection->next = MIN(selection->next, until);
    return true;
}

/* Makes the plan hold a backend set and candidates for those sources. False if out of memory. */
static bool make_room(struct membership_plan *plan, struct backend_source *const *sources,
                      size_t count)
{
    size_t room = 1;
    size_t ranks = 2; /* the preferred, and that of backups */

    for (size_t index = 0; index < count; index++) {
        const struct backend_source *source = sources[index];

        room += watch_is_fixed(&source->watch) ? 1 : source->member_count + 1;
        for (size_t member = 0; member < source->member_count; member++)
            ranks += source->members[member]->found_rank > 0 || source->members[member]->is_full;
    }
    if (plan->backend_set && plan->candidates && plan->room >= room)
        return true;
    free(plan->candidates);
    backend_set_destroy(plan->backend_set);
    plan->candidates = reservation_allocate(USE_POOLS, 1, room * sizeof(struct candidate));
    plan->backend_set = backend_set_create(NULL, room, ranks);
    plan->room = room;
    return plan->backend_set && plan->candidates;
}

bool selection_prepare(struct membership *membership)
{
    return make_room(&membership->plan, membership->plan.sources, membership->plan.source_count);
}

void selection_cancel(struct membership *membership)
{
    free(membership->plan.candidates);
    backend_set_destroy(membership->plan.backend_set);
    membership->plan = (struct membership_plan){0};
}

static void list_candidates(struct selection *selection)
{
    const struct membership *membership = selection->membership;

    for (size_t index = 0; index < membership->source_count; index++) {
        const struct backend_source *source = membership->sources[index];

        if (awaits_lookup(selection, source))
            add_candidate(selection, source, NULL);
        for (size_t member = 0; member < source->member_count; member++)
            add_candidate(selection, source, source->members[member]);
    }
    qsort(selection->candidates, selection->count, sizeof(struct candidate), compare_candidates);
}

static bool is_undecided(const struct candidate *candidate)
{
    const struct member *member = candidate->member;

    return !member || (member->health == HEALTH_UNCHECKED && member->admin_state == ADMIN_ENABLED);
}

static bool is_available(const struct member *member)
{
    return member && member_is_eligible(member) && !member->is_ejected;
}

static bool any(const struct selection *selection, bool (*holds)(const struct candidate *candidate))
{
    for (size_t index = 0; index < selection->count; index++)
        if (holds(&selection->candidates[index]))
            return true;
    return false;
}

static bool has_available(const struct candidate *candidate)
{
    return is_available(candidate->member);
}

static bool may_serve(const struct selection *selection, const struct member *member)
{
    return selection->membership->tries_all
               ? member && member->admin_state == ADMIN_ENABLED && member->health == HEALTH_DOWN
               : is_available(member);
}

static int64_t ramped_weight(struct selection *selection, struct member *member)
{
    int64_t span = selection->membership->config->slow_start;
    int64_t whole = MAX(llround(member_weight(member) * WEIGHT_UNIT), 1);

    if (span == NEVER || selection->now >= member->ramp_since + span)
        member->ramp_since = 0;
    if (!member->ramp_since)
        return whole;
    selection->next =
        MIN(selection->next, selection->now + MAX(span / RAMP_STEPS, SHORTEST_RAMP_STEP_MS));
    int64_t steps = MAX(RAMP_STEPS * (selection->now - member->ramp_since) / span, 1);
    return MAX(whole * steps / RAMP_STEPS, 1);
}

/* Later priority levels wait for the first check of an earlier one, unless they are serving
 * already. */
static void select_all(struct selection *selection, struct backend_set *backend_set)
{
    uint32_t undecided_rank = UINT32_MAX;
    uint32_t open_rank = UINT32_MAX;

    for (const struct candidate *next = selection->candidates;
         next < selection->candidates + selection->count; next++) {
        struct member *member = next->member;

        if (is_undecided(next))
            undecided_rank = MIN(undecided_rank, next->rank);
        if (!may_serve(selection, member) ||
            (next->rank > undecided_rank && !member->backend->is_usable))
            continue;
        struct set_entry *entry =
            backend_set_add(backend_set, member->backend, ramped_weight(selection, member),
                            next->rank != open_rank);
        entry->is_ramping = member->ramp_since;
        member->is_selected = true;
        member->is_standby = backend_set->level_count > 1;
        open_rank = next->rank;
    }
}

/* After an edit of how the active member's address is written, makes the member that now has that
 * socket address the active one. Returns true while a look-up may yet bring it. */
static bool find_active_again(const struct selection *selection)
{
    struct membership *membership = selection->membership;

    if (membership->active_address.any.sa_family == AF_UNSPEC)
        return false;
    for (size_t index = 0; !membership->active && index < selection->count; index++) {
        struct member *member = selection->candidates[index].member;

        if (member && address_equal(&member->backend->address, &membership->active_address))
            membership->active = member;
    }
    if (!membership->active && selection->is_looking_up)
        return true;
    membership->active_address = (union address){0};
    return false;
}

/* With failback = "never", no other takes over while the active member is being looked up or awaits
 * its first check: one that is listed earlier may be a stale primary. */
static struct member *choose_active(const struct selection *selection, bool awaits_active)
{
    struct member *active = selection->membership->active;
    bool active_serves = may_serve(selection, active);

    if (selection->membership->config->failback == FAILBACK_NEVER &&
        (awaits_active || (active && is_undecided(&(struct candidate){.member = active}))))
        return NULL;
    if (active_serves && (selection->membership->config->failback == FAILBACK_NEVER ||
                          selection->membership->tries_all))
        return active;
    for (const struct candidate *next = selection->candidates;
         next < selection->candidates + selection->count; next++) {
        if (is_undecided(next) && !active_serves)
            return NULL;
        if (may_serve(selection, next->member))
            return next->member;
    }
    return NULL;
}

static void cut(struct member *member, enum close_reason reason)
{
    member->backend->is_usable = false;
    backend_cut(member->backend, reason);
    member->membership->memberships->needs_sweep = true;
}

static void select_one(struct selection *selection, struct backend_set *backend_set)
{
    struct membership *membership = selection->membership;
    bool awaits_active = find_active_again(selection);
    struct member *before = membership->active;
    struct member *active = choose_active(selection, awaits_active);

    if (!active)
        return; /* `active` stays, so that failback = "never" holds across an outage of all */
    backend_set_add(backend_set, active->backend, 1, true);
    active->is_selected = true;
    active->is_standby = false;
    membership->active = active;
    if (active == before)
        return;
    log_info("pool %s now sends new sessions to backend %s", membership->upstream->name,
             active->backend->name);
    if (membership->tries_all || membership->config->failback != FAILBACK_CUT)
        return;
    for (const struct candidate *later = selection->candidates + selection->count - 1;
         later->member != active; later--)
        if (later->member)
            cut(later->member, CLOSE_FAILBACK);
}

static void cut_if_due(struct selection *selection, struct member *member, int64_t grace,
                       enum close_reason reason)
{
    if (!member->down_since || grace == NEVER)
        return;
    if (selection->now < member->down_since + grace) {
        selection->next = MIN(selection->next, member->down_since + grace);
        return;
    }
    member->down_since = 0;
    cut(member, reason);
}

/* A primary that is down or has left may still take writes from the sessions that it has. So `auto`
 * cuts them whenever another member is the writer. */
static int64_t grace_when_departed(const struct selection *selection)
{
    const struct membership *membership = selection->membership;

    return selection->has_writer && membership->config->on_remove == CONFIG_AUTO
               ? 0
               : membership->on_remove;
}

/* As grace_when_departed(). `auto` also cuts a member that reports another role. */
static int64_t grace_when_down(const struct selection *selection, const struct member *member)
{
    int64_t on_down = member->membership->config->on_down;

    if (on_down != CONFIG_AUTO)
        return on_down;
    return member->has_other_role || selection->has_writer ? 0 : NEVER;
}

/* Makes the selected members usable and the rest not, and carries out `on_down`. While every
 * backend is tried, a grace period does not even begin. */
static void apply_to_members(struct selection *selection, bool suspends_cuts)
{
    struct member_walk walk = {.membership = selection->membership};

    for (struct member *member; (member = member_walk_next(&walk));) {
        member->backend->is_usable = member->is_selected;
        if (!member->is_selected)
            member->is_standby = is_available(member);
        member->is_selected = false;
        member_time_state(member, selection->now);
        if (suspends_cuts && member->health == HEALTH_DOWN)
            member->down_since = selection->now;
        if (!selection->membership->tries_all || member->admin_state == ADMIN_DISABLED)
            cut_if_due(selection, member, grace_when_down(selection, member), CLOSE_BACKEND_DOWN);
    }
}

static void cut_departed(struct selection *selection)
{
    struct member *member;

    TAILQ_FOREACH (member, &selection->membership->departed, link) {
        member->backend->is_usable = false;
        cut_if_due(selection, member, grace_when_departed(selection), CLOSE_BACKEND_REMOVED);
    }
}

static void forget_departed(struct selection *selection)
{
    for (struct member *member = TAILQ_FIRST(&selection->membership->departed), *next; member;
         member = next) {
        next = TAILQ_NEXT(member, link);
        member->may_return &= selection->is_looking_up;
        if (member->may_return)
            continue;
        if (member->backend->references == 1) /* no backend set lists it, and no session holds it */
            member_destroy(member);
        else
            selection->next = MIN(selection->next, selection->now + DEPARTED_POLL_MS);
    }
}

int64_t selection_wind_down(struct membership *membership, int64_t now)
{
    struct selection selection = {.membership = membership, .now = now, .next = NEVER};
    bool is_routed_to = membership->upstream->pools > 0;
    const struct member *last = TAILQ_LAST(&membership->departed, members);

    if (is_routed_to && last && last->down_since && now < last->down_since + membership->on_remove)
        return MIN(now + RETRY_MS, last->down_since + membership->on_remove);
    membership->upstream->is_closed = true;
    cut_departed(&selection);
    upstream_set_backend_set(membership->upstream, NULL);
    forget_departed(&selection);
    return is_routed_to ? MIN(selection.next, now + RETRY_MS) : selection.next;
}

static void note_availability(struct membership *membership, bool has_available, int64_t now)
{
    membership->memberships->has_fallback_changed |=
        membership->config->is_fallback && membership->has_available != has_available;
    membership->has_available = has_available;
    membership->unavailable_since = has_available ? 0 : membership->unavailable_since ?: now;
}

static bool must_try_all(const struct membership *membership, bool is_pending)
{
    if (membership->config->when_all_down != ALL_DOWN_TRY_ALL ||
        (is_pending && !membership->tries_all))
        return false;
    for (const struct pool_config *link = membership->config; link; link = link->fallback_pool)
        if (memberships_at(membership->memberships, link->index)->has_available)
            return false;
    return true;
}

int64_t selection_refresh(struct membership *membership, int64_t now)
{
    struct selection selection = {membership, now, .next = ejection_apply(membership, now)};
    const struct balancer *balancer = membership->pool->balancer;
    bool tried_all = membership->tries_all;

    if (!make_room(&membership->plan, membership->sources, membership->source_count)) {
        selection_cancel(membership);
        return now + RETRY_MS;
    }
    struct backend_set *backend_set = membership->plan.backend_set;
    selection.candidates = membership->plan.candidates;
    membership->plan = (struct membership_plan){0};
    list_candidates(&selection);
    backend_set->balancer = balancer;
    backend_set->opening = membership->pool->opening;
    backend_set->is_pending = any(&selection, is_undecided);
    membership->is_settled |= !backend_set->is_pending && !selection.is_looking_up;
    note_availability(membership, any(&selection, has_available), now);
    membership->is_ready |= !membership_why_unready(membership);
    membership->tries_all = must_try_all(membership, backend_set->is_pending);
    backend_set->is_last_resort = membership->tries_all;
    (balancer->one_at_a_time ? select_one : select_all)(&selection, backend_set);
    selection.has_writer = membership->active && membership->active->health == HEALTH_UP;
    apply_to_members(&selection, tried_all || membership->tries_all);
    cut_departed(&selection);
    upstream_set_backend_set(membership->upstream, backend_set);
    forget_departed(&selection);
    int64_t next_rebalance = rebalance_advance(membership, now);
    free(selection.candidates);
    return MIN(selection.next, next_rebalance);
}
