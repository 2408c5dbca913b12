/* Creates the pools first, since fallbacks and listeners point to them. */
#include "control/snapshot_builder.h"

#include "check/types.h"
#include "membership/renames.h"
#include "upstream/balancer.h"

struct config_words implemented_words(void)
{
    struct config_words words = {0};

    for (size_t index = 0; balancer_at(index); index++)
        words.balancers[index] = balancer_at(index)->name;
    for (size_t index = 0; check_type_at(index); index++)
        words.check_types[index] = check_type_at(index)->name;
    return words;
}

static bool out_of_memory(void)
{
    log_error("out of memory");
    return false;
}

/* A source address that this host lacks is no error: it may be a floating one. */
static void warn_of_absent_sources(const struct pool *pool, const struct pool_config *config)
{
    for (size_t index = 0; index < pool->source_count; index++)
        if (source_is_absent(&pool->sources[index]))
            log_warn("pool %s has source %s, which is not an address of this host", pool->name,
                     config->source.items[index].text);
}

static bool add_pool(struct snapshot *snapshot, const struct pool_config *config,
                     struct memberships *memberships)
{
    const struct membership *membership = memberships_find_or_add(memberships, config->name.text);
    struct pool *pool = membership ? pool_create(config, membership->upstream) : NULL;

    if (!pool)
        return out_of_memory();
    snapshot_add_pool(snapshot, pool);
    warn_of_absent_sources(pool, config);
    return true;
}

static void link_fallbacks(struct snapshot *snapshot, const struct config *config)
{
    for (size_t index = 0; index < snapshot->pool_count; index++) {
        const struct pool_config *fallback = config->all_pools.items[index]->fallback_pool;

        snapshot->pools[index]->fallback = fallback ? snapshot->pools[fallback->index] : NULL;
    }
}

static bool add_listener(struct snapshot *snapshot, const struct listener_config *config,
                         const struct snapshot *before)
{
    const struct policy *known = before ? snapshot_find_named(before, config->name.text) : NULL;
    struct listener *listener =
        known ? listener_retain(known->listener) : listener_create(config->name.text);

    if (!listener)
        return out_of_memory();
    bool added = snapshot_add_listener(snapshot, listener, config);
    listener_release(listener);
    return added || out_of_memory();
}

struct snapshot *snapshot_build(const struct config *config, const struct snapshot *before,
                                struct memberships *memberships)
{
    struct snapshot *snapshot = snapshot_create(config->listeners.count, config->all_pools.count);
    bool built = (snapshot && renames_prepare(memberships, config)) || out_of_memory();

    for (size_t index = 0; built && index < config->all_pools.count; index++)
        built = add_pool(snapshot, config->all_pools.items[index], memberships);
    if (built)
        link_fallbacks(snapshot, config);
    for (size_t index = 0; built && index < config->listeners.count; index++)
        built = add_listener(snapshot, &config->listeners.items[index], before);
    if (built)
        return snapshot;
    snapshot_release(snapshot);
    return NULL;
}
