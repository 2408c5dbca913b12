/* Departed members are in their pool's list, and in hash tables by address and by origin. */
#include "membership/member.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "base/text.h"
#include "membership/hangup_probe.h"
#include "membership/health.h"

#define BACKEND_NAMES_SIZE 256 /* for an empty name, and the first real one */

void member_set_admin_state(struct member *member, enum admin_state state)
{
    enum admin_state before = member->admin_state;

    if (state == before)
        return;
    member->admin_state = state;
    member->ramp_since = clock_now();
    if (state == ADMIN_DISABLED || before == ADMIN_DISABLED) {
        member->down_since = state == ADMIN_DISABLED ? clock_now() : 0;
        health_reset(member);
        health_start_check(member);
    }
    membership_mark_dirty(member->membership);
}

void member_free_texts(struct member *member)
{
    free(member->found_host);
    free(member->inherited_from);
    free(member->last_failure);
}

static size_t bucket_of(const struct membership *membership, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), (uintptr_t)membership) % DEPARTURE_BUCKETS;
}

static struct bucket *address_bucket(const struct membership *membership,
                                     const union address *address)
{
    char text[ADDRESS_TEXT_SIZE];

    return &membership->memberships->departures
                ->by_address[bucket_of(membership, address_format(address, text))];
}

static struct bucket *origin_bucket(const struct membership *membership, const char *origin)
{
    return &membership->memberships->departures->by_origin[bucket_of(membership, origin)];
}

void member_allow_reuse(struct member *member)
{
    struct bucket *bucket = address_bucket(member->membership, &member->backend->address);

    member_forbid_reuse(member);
    LIST_INSERT_HEAD(bucket, member, address_link);
}

void member_forbid_reuse(struct member *member)
{
    if (member->address_link.le_prev)
        LIST_REMOVE(member, address_link);
    member->address_link.le_prev = NULL;
}

static void list_as_departed(struct member *member)
{
    TAILQ_INSERT_TAIL(&member->membership->departed, member, link);
    member_allow_reuse(member);
    if (!member->inherited_from)
        return;
    struct bucket *bucket = origin_bucket(member->membership, member->inherited_from);
    LIST_INSERT_HEAD(bucket, member, origin_link);
}

void member_forget_origin(struct member *member)
{
    if (member->inherited_from)
        LIST_REMOVE(member, origin_link);
    text_replace(&member->inherited_from, NULL);
}

static void unlist(struct member *member)
{
    TAILQ_REMOVE(&member->membership->departed, member, link);
    member_forbid_reuse(member);
    member_forget_origin(member);
}

struct member *member_create(struct membership *membership, const char *name,
                             const union address *address, const struct member *model)
{
    struct member *member = reservation_allocate(USE_POOLS, 1, sizeof(*member));
    struct backend *backend =
        member && reservation_add(USE_POOLS, sizeof(*backend) + BACKEND_NAMES_SIZE)
            ? backend_create(membership->upstream, name, address)
            : NULL;

    if (!backend) {
        free(member);
        return NULL;
    }
    *member = *model;
    member->backend = backend;
    member->membership = membership;
    member->timed_state = member_state(member);
    member->state_since = model->state_since ?: clock_now();
    backend->member = member;
    list_as_departed(member);
    return member;
}

void member_destroy(struct member *member)
{
    unlist(member);
    member->backend->member = NULL;
    backend_release(member->backend);
    member_free_texts(member);
    free(member);
}

void member_depart(struct member *member)
{
    struct membership *membership = member->membership;

    health_stop_check(member);
    hangup_probe_stop(member);
    member->eject_reason = NULL;
    member->source = NULL;
    member->down_since = clock_now();
    if (membership->active == member)
        membership->active = NULL;
    list_as_departed(member);
    membership_mark_dirty(membership);
}

void member_join(struct member *member, struct backend_source *source)
{
    unlist(member);
    member->source = source;
    member->may_return = false;
    member->due_in = 0;
}

bool member_comes_from(const struct member *member, const struct membership *membership,
                       const char *origin)
{
    return member->membership == membership &&
           (!origin || (member->inherited_from && strcmp(member->inherited_from, origin) == 0));
}

struct member *member_find_departed(const struct membership *membership,
                                    const union address *address, const char *origin)
{
    struct member *found = NULL;
    struct member *member;

    LIST_FOREACH (member, address_bucket(membership, address), address_link)
        if (member_comes_from(member, membership, origin) &&
            address_equal(&member->backend->address, address))
            found = member;
    return found;
}

struct member *member_next_inherited(const struct membership *membership, const char *origin,
                                     struct member *member)
{
    member =
        member ? LIST_NEXT(member, origin_link) : LIST_FIRST(origin_bucket(membership, origin));
    while (member && !member_comes_from(member, membership, origin))
        member = LIST_NEXT(member, origin_link);
    return member;
}
