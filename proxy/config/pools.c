#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/loader.h"
#include "proto/proxy_header.h"

#define MOST_ERRORS_WITH_SUGGESTIONS 100 /* each one reads every name */

struct pool_name {
    const char *text;
    size_t index;
};

static int compare_names(const void *first, const void *second)
{
    return strcmp(((const struct pool_name *)first)->text,
                  ((const struct pool_name *)second)->text);
}

static void complain_of_reference(struct loader *loader, const struct config_text *owner,
                                  const struct config_text *name)
{
    const struct config *config = loader->config;
    struct suggestion suggestion = {.typed = name->text};

    for (size_t index = 0;
         index < config->pools.count && loader->source->error_count < MOST_ERRORS_WITH_SUGGESTIONS;
         index++)
        suggestion_offer(&suggestion, config->pools.items[index].name.text);
    source_error(loader->source, name->line,
                 "listeners.%s.pool = \"%s\": there is no such pool; %s%s%s", owner->text,
                 name->text, suggestion.nearest ? "did you mean " : "add it to pools",
                 suggestion.nearest ? suggestion.nearest : "", suggestion.nearest ? "?" : "");
}

/* Returns the pool, or NULL. */
static struct pool_config *link_pool(struct loader *loader, const struct pool_name *names,
                                     const struct config_text *owner,
                                     struct pool_reference *reference)
{
    const struct config *config = loader->config;

    reference->index = reference->in_place ? reference->in_place->index : config->all_pools.count;
    if (reference->name.text && !reference->in_place) {
        const struct pool_name *found =
            bsearch(&(struct pool_name){.text = reference->name.text}, names, config->pools.count,
                    sizeof(*names), compare_names);

        if (found)
            reference->index = found->index;
        else
            complain_of_reference(loader, owner, &reference->name);
    }
    return reference->index < config->all_pools.count ? config->all_pools.items[reference->index]
                                                      : NULL;
}

static void require_backends(struct loader *loader, const struct pool_config *pool, unsigned line)
{
    if (!pool->backends.items)
        source_error(loader->source, line,
                     "pool %s: backends is missing; add it, as in backends = [\"127.0.0.1:8080\"];",
                     pool->name.text);
}

static void link_listener(struct loader *loader, const struct pool_name *names,
                          struct listener_config *listener)
{
    struct pool_config *pool = link_pool(loader, names, &listener->name, &listener->pool);

    if (pool && listener->original_destination != DESTINATION_OFF) {
        pool->for_intercepted = true;
        if (pool->backends.count > 0)
            source_error(loader->source, listener->pool.name.line,
                         "listeners.%s has original_destination, and a pool with backends; "
                         "set those to \"off\", or reach them through routes",
                         listener->name.text);
    }
    for (size_t index = 0; index < listener->routes.count; index++) {
        struct route_config *route = &listener->routes.items[index];

        link_pool(loader, names, &route->name, &route->pool);
    }
}

/* A pool may do without backends only where it lends its settings to intercepted connections. */
static void check_use(struct loader *loader, const struct pool_reference *reference)
{
    const struct config *config = loader->config;

    if (reference->index < config->all_pools.count &&
        config->all_pools.items[reference->index]->for_intercepted)
        require_backends(loader, config->all_pools.items[reference->index], reference->name.line);
}

static bool has_source_for(const struct pool_config *pool, const struct config_text *backend)
{
    struct endpoint endpoint = config_endpoint(backend);
    struct peer address;
    struct peer source;

    if (endpoint.is_unix || !peer_parse(&address, endpoint.host))
        return true;
    for (size_t index = 0; index < pool->source.count; index++)
        if (!pool->source.items[index].text ||
            (peer_parse(&source, pool->source.items[index].text) && source.kind == address.kind))
            return true;
    return false;
}

static void check_source(struct loader *loader, struct pool_config *pool)
{
    for (size_t index = 0; index < pool->source.count; index++)
        if (pool->source.items[index].text && strcmp(pool->source.items[index].text, "client") == 0)
            pool->from_client = true;
    if (pool->from_client && pool->source.count > 1)
        source_error(loader->source, pool->source.items[0].line,
                     "pool %s: source is either \"client\" or addresses; remove one",
                     pool->name.text);
    for (size_t index = 0;
         index < pool->backends.count && pool->source.count > 0 && !pool->from_client; index++) {
        const struct config_text *backend = &pool->backends.items[index].address;

        if (backend->text && !has_source_for(pool, backend))
            source_error(loader->source, backend->line,
                         "pool %s: source has no address of the family of backend \"%s\"; add one",
                         pool->name.text, backend->text);
    }
}

static void check_pool(struct loader *loader, struct pool_config *pool)
{
    const struct pool_config *defaults =
        loader->config->defaults ? loader->config->defaults->pool : NULL;
    bool own_tlvs = !defaults || defaults->forward_tlvs.items != pool->forward_tlvs.items;

    if (!pool->for_intercepted)
        require_backends(loader, pool, pool->name.line);
    if (pool->check && pool->check->timeout == CONFIG_AUTO)
        pool->check->timeout = pool->check->interval;
    if (pool->forward_tlvs.count > 0 && own_tlvs && pool->send_proxy != SEND_PROXY_V2)
        source_error(loader->source, pool->name.line,
                     "pool %s: forward_tlvs needs send_proxy = \"v2\"", pool->name.text);
    if (pool->send_proxy != SEND_PROXY_V2)
        memset(&pool->forward_tlvs, 0, sizeof(pool->forward_tlvs));
    for (size_t index = 0; index < pool->forward_tlvs.count; index++)
        if (pool->forward_tlvs.items[index] == TLV_CRC32C)
            source_error(loader->source, pool->name.line,
                         "pool %s: forward_tlvs has 3, the checksum, which is made anew; remove it",
                         pool->name.text);
    check_source(loader, pool);
}

static bool list_pools(struct loader *loader)
{
    struct config *config = loader->config;
    size_t count = config->pools.count;

    for (size_t index = 0; index < config->listeners.count; index++) {
        struct listener_config *listener = &config->listeners.items[index];

        if (listener->original_destination != DESTINATION_OFF && !listener->pool.name.text)
            load_default_pool(loader, &listener->pool, &listener->name);
    }
    for (const struct pool_config *pool = loader->pools_in_place; pool; pool = pool->next_in_place)
        count++;
    config->all_pools.items = loader_allocate(loader, count, sizeof(struct pool_config *));
    if (loader->out_of_memory)
        return false;
    config->all_pools.count = count;
    for (struct pool_config *pool = loader->pools_in_place; pool; pool = pool->next_in_place) {
        pool->index = --count;
        config->all_pools.items[count] = pool;
    }
    for (size_t index = 0; index < count; index++)
        config->all_pools.items[index] = &config->pools.items[index];
    return true;
}

void load_pools(struct loader *loader)
{
    struct config *config = loader->config;
    struct pool_name *names =
        list_pools(loader) ? loader_allocate(loader, config->pools.count, sizeof(*names)) : NULL;

    if (!names)
        return;
    for (size_t index = 0; index < config->pools.count; index++)
        names[index] = (struct pool_name){config->pools.items[index].name.text, index};
    qsort(names, config->pools.count, sizeof(*names), compare_names);
    for (size_t index = 0; index < config->listeners.count; index++)
        link_listener(loader, names, &config->listeners.items[index]);
    for (size_t index = 0; index < config->all_pools.count; index++)
        check_pool(loader, config->all_pools.items[index]);
    for (size_t index = 0; index < config->listeners.count; index++) {
        const struct listener_config *listener = &config->listeners.items[index];

        if (listener->original_destination == DESTINATION_OFF)
            check_use(loader, &listener->pool);
        for (size_t route = 0; route < listener->routes.count; route++)
            check_use(loader, &listener->routes.items[route].pool);
    }
}
