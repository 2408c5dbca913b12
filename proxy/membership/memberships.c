/* The refresh, which batches the changes of all pools, and the steps of a reload for all pools. */
#include "membership/memberships.h"

#include <stdlib.h>

#include "base/clock.h"
#include "membership/backend_source.h"
#include "membership/selection.h"
#include "upstream/queue.h"

static void refresh_first(struct memberships *memberships, int64_t now)
{
    struct membership *membership = TAILQ_FIRST(&memberships->marked);

    TAILQ_REMOVE(&memberships->marked, membership, marked_link);
    membership->is_marked = false;
    int64_t next = membership->config ? selection_refresh(membership, now)
                                      : selection_wind_down(membership, now);
    if (next < NEVER)
        clock_arm(membership->timer, next - now);
    else if (!membership->config)
        membership_destroy(membership);
    else
        event_del(membership->timer);
}

/* Whether a pool tries all its backends depends on whether its fallbacks have any available. */
static void mark_dependants(struct memberships *memberships)
{
    struct membership *membership;

    memberships->has_fallback_changed = false;
    TAILQ_FOREACH (membership, &memberships->all, link)
        if (membership->config && membership->config->fallback_pool &&
            membership->config->when_all_down == ALL_DOWN_TRY_ALL)
            membership_mark_dirty(membership);
}

void memberships_refresh(struct memberships *memberships)
{
    int64_t now = clock_now();

    if (TAILQ_EMPTY(&memberships->marked))
        return;
    while (!TAILQ_EMPTY(&memberships->marked)) {
        refresh_first(memberships, now);
        if (TAILQ_EMPTY(&memberships->marked) && memberships->has_fallback_changed)
            mark_dependants(memberships);
    }
    if (memberships->needs_sweep)
        memberships->sweep(memberships);
    memberships->needs_sweep = false;
    for (const struct membership *membership = TAILQ_FIRST(&memberships->all); membership;
         membership = TAILQ_NEXT(membership, link))
        queue_review(membership->upstream);
    memberships->refreshed_at = clock_now();
}

const struct membership *memberships_find_unready(struct memberships *memberships)
{
    for (size_t index = 0; !memberships->are_ready && index < memberships_count(memberships);
         index++)
        if (!memberships_at(memberships, index)->is_ready &&
            membership_why_unready(memberships_at(memberships, index)))
            return memberships_at(memberships, index);
    memberships->are_ready = true;
    return NULL;
}

static void on_refresh(int fd, short events, void *memberships)
{
    (void)fd, (void)events;
    memberships_refresh(memberships);
}

bool memberships_open(struct memberships *memberships)
{
    TAILQ_INIT(&memberships->all);
    TAILQ_INIT(&memberships->marked);
    memberships->refresh = evtimer_new(memberships->base, on_refresh, memberships);
    memberships->resolver = resolver_create(memberships->base);
    memberships->departures = calloc(1, sizeof(*memberships->departures));
    return memberships->refresh && memberships->resolver && memberships->departures;
}

struct membership *memberships_find_or_add(struct memberships *memberships, const char *name)
{
    struct membership *membership = memberships_find(memberships, name);
    struct upstream *upstream = membership ? NULL : upstream_create(name);

    if (!upstream)
        return membership;
    membership = membership_create(memberships, upstream);
    upstream_release(upstream);
    if (membership)
        membership_retire(membership);
    return membership;
}

static void configure_pool(struct membership *membership, const struct pool_config *config,
                           const struct pool *pool)
{
    if (pool->balancer->one_at_a_time && !config->check)
        log_warn("pool %s has balance = \"failover\" and no check, so it will not fail over",
                 pool->name);
    membership_configure(membership, config, pool);
}

bool memberships_prepare(struct memberships *memberships, const struct config *config)
{
    struct membership *membership;

    for (size_t index = 0; index < config->all_pools.count; index++)
        if (!membership_prepare(
                memberships_find(memberships, config->all_pools.items[index]->name.text),
                config->all_pools.items[index]))
            return false;
    /* Setting a timer can need memory, unless it is set already. A spare firing is harmless. */
    TAILQ_FOREACH (membership, &memberships->all, link)
        if (!clock_arm(membership->timer, 0))
            return false;
    return true;
}

void memberships_cancel(struct memberships *memberships)
{
    struct membership *membership;

    TAILQ_FOREACH (membership, &memberships->all, link)
        membership_cancel(membership);
}

void memberships_configure(struct memberships *memberships, const struct config *config,
                           struct pool *const *pools)
{
    struct membership *membership;

    memberships->config = config;
    resolver_configure(memberships->resolver, config);
    for (size_t index = 0; index < config->all_pools.count; index++)
        configure_pool(memberships_find(memberships, pools[index]->name),
                       config->all_pools.items[index], pools[index]);
    TAILQ_FOREACH (membership, &memberships->all, link)
        if (membership->config &&
            !(membership->config->index < config->all_pools.count &&
              config->all_pools.items[membership->config->index] == membership->config))
            membership_retire(membership);
    TAILQ_FOREACH (membership, &memberships->all, link)
        for (size_t index = 0; index < membership->source_count; index++)
            backend_source_remove_loops(membership->sources[index]);
}

void memberships_close(struct memberships *memberships)
{
    while (!TAILQ_EMPTY(&memberships->all))
        membership_destroy(TAILQ_FIRST(&memberships->all));
    name_map_clear(&memberships->by_name);
    free(memberships->departures);
    resolver_destroy(memberships->resolver);
    if (memberships->refresh)
        event_free(memberships->refresh);
}
