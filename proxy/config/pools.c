/* Resolves the names of pools, checks the rules that span several settings of a pool, and replaces
 * "auto" with what it stands for. */
#include "config/pools.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "config/checks.h"
#include "config/reader.h"
#include "config/tls.h"
#include "config/values.h"
#include "proto/proxy_header.h"

#define MOST_ERRORS_WITH_SUGGESTIONS 100 /* each one reads every name */

/* A name to sort by, and the index of the pool or the backend that has it. */
struct pool_name {
    const char *text;
    size_t index;
};

static int compare_names(const void *first, const void *second)
{
    return strcmp(((const struct pool_name *)first)->text,
                  ((const struct pool_name *)second)->text);
}

/* The three parts of `path` name the setting. */
static struct pool_config *find_pool(struct loader *loader, const struct pool_name *names,
                                     const char *const path[3], const struct config_text *name)
{
    const struct config *config = loader->config;
    struct suggestion suggestion = {.typed = name->text};
    const struct pool_name *found = bsearch(&(struct pool_name){.text = name->text}, names,
                                            config->pools.count, sizeof(*names), compare_names);

    if (found)
        return config->all_pools.items[found->index];
    for (size_t index = 0;
         index < config->pools.count && loader->source->error_count < MOST_ERRORS_WITH_SUGGESTIONS;
         index++)
        suggestion_offer(&suggestion, config->pools.items[index].name.text);
    source_error(loader->source, name->line, "%s.%s.%s = \"%s\": there is no such pool; %s%s%s",
                 path[0], path[1], path[2], name->text,
                 suggestion.nearest ? "did you mean " : "add it to pools",
                 suggestion.nearest ? suggestion.nearest : "", suggestion.nearest ? "?" : "");
    return NULL;
}

/* Returns the pool, or NULL. */
static struct pool_config *link_pool(struct loader *loader, const struct pool_name *names,
                                     const struct config_text *owner,
                                     struct pool_reference *reference)
{
    struct pool_config *pool = reference->inline_pool;

    if (!pool && reference->name.text)
        pool = find_pool(loader, names, (const char *[]){"listeners", owner->text, "pool"},
                         &reference->name);
    reference->index = pool ? pool->index : loader->config->all_pools.count;
    return pool;
}

static void require_backends(struct loader *loader, const struct pool_config *pool, unsigned line)
{
    if (!pool->backends.items)
        source_error(loader->source, line,
                     "pool %s: backends is missing; add it, as in backends = [\"127.0.0.1:8080\"];",
                     pool->name.text);
}

/* Names a route's inline pool after the route's first sni, alpn and from, which no two routes
 * share. Its position would not do, since a pool's name carries its state through a reload. Routes
 * from the defaults get one name for all listeners. */
static void name_after_route(struct loader *loader, const struct listener_config *listener,
                             const struct route_config *route)
{
    const struct listener_config *defaults =
        loader->config->defaults ? loader->config->defaults->listener : NULL;
    bool is_shared = defaults && defaults->routes.items == listener->routes.items;
    const struct text_list *lists[] = {&route->sni, &route->alpn, &route->from};
    const char *firsts[ARRAY_SIZE(lists)];
    char name[TEXT_LINE_SIZE];

    for (size_t index = 0; index < ARRAY_SIZE(lists); index++)
        firsts[index] = lists[index]->count > 0 ? lists[index]->items[0].text : NULL;
    text_print(name, "%s[%s%s%s%s%s]", is_shared ? "defaults.listener" : listener->name.text,
               !firsts[0] ? "*" : firsts[0], firsts[1] ? "+" : "", firsts[1] ?: "",
               firsts[2] ? "@" : "", firsts[2] ?: "");
    route->pool.inline_pool->name.text = loader_copy_text(loader, name) ?: "";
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
        if (route->pool.inline_pool)
            name_after_route(loader, listener, route);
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

/* A fallback that the defaults give to every pool does not apply to that pool itself. */
static void link_fallback(struct loader *loader, const struct pool_name *names,
                          struct pool_config *pool)
{
    const struct pool_config *defaults = pool_schema.defaults(loader->config);
    const char *section = pool->index < loader->config->pools.count ? "pools" : "listeners";

    if (pool->fallback.text && defaults && pool->fallback.text == defaults->fallback.text &&
        (pool->for_intercepted || strcmp(pool->fallback.text, pool->name.text) == 0))
        pool->fallback.text = NULL;
    if (pool->fallback.text)
        pool->fallback_pool = find_pool(
            loader, names, (const char *[]){section, pool->name.text, "fallback"}, &pool->fallback);
    if (pool->fallback_pool)
        pool->fallback_pool->is_fallback = true;
    if (pool->fallback_pool && pool->fallback_pool->for_intercepted)
        require_backends(loader, pool->fallback_pool, pool->fallback.line);
}

static void check_fallbacks(struct loader *loader, const struct pool_config *pool)
{
    const struct pool_config *last = pool->fallback_pool;

    for (int depth = 0; last && last != pool && depth < MOST_FALLBACKS; depth++)
        last = last->fallback_pool;
    if (last)
        source_error(loader->source, pool->fallback.line,
                     "pool %s: fallback = \"%s\" %s; remove one fallback", pool->name.text,
                     pool->fallback.text,
                     last == pool ? "leads back to it" : "begins a chain of more than 8");
}

static bool has_source_for(const struct pool_config *pool, const struct config_text *backend)
{
    struct endpoint endpoint;
    struct peer address;
    struct peer source;

    if (endpoint_parse(&endpoint, backend->text) || endpoint.is_unix ||
        !peer_parse(&address, endpoint.host))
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

/* A check has no client whose port it could take. */
static void check_client_ports(struct loader *loader, struct pool_config *pool)
{
    for (size_t index = 0; index < pool->backends.count; index++) {
        const struct backend_config *backend = &pool->backends.items[index];
        struct endpoint endpoint;

        if (!backend->address.text || endpoint_parse(&endpoint, backend->address.text) ||
            endpoint_is_single(&endpoint))
            continue;
        pool->takes_client_port = true;
        if (pool->check && pool->check->port == CONFIG_AUTO && backend->check_port == CONFIG_AUTO)
            source_error(loader->source, backend->address.line,
                         "pool %s: backend \"%s\" has no port to check; set check.port, or its "
                         "check_port",
                         pool->name.text, backend->address.text);
    }
}

static int compare_labels(const void *first_name, const void *second_name)
{
    const struct pool_name *first = first_name;
    const struct pool_name *second = second_name;
    int order = compare_names(first, second);

    return order ? order : (first->index > second->index) - (first->index < second->index);
}

/* A backend that is listed again gets a number, as in web#2. */
static void label_backends(struct loader *loader, const struct pool_config *pool)
{
    struct backend_config *backends = pool->backends.items;
    struct pool_name *labels = loader_allocate(loader, pool->backends.count, sizeof(*labels));
    char numbered[TEXT_LINE_SIZE];

    for (size_t index = 0; labels && index < pool->backends.count; index++) {
        const char *label = backends[index].name.text ?: backends[index].address.text;

        if (backends[index].name.text && strlen(label) > LONGEST_NAME)
            source_error(loader->source, backends[index].name.line,
                         "pool %s: a backend's name may have 128 bytes at most", pool->name.text);
        labels[index] = (struct pool_name){label ? label : "", index};
    }
    if (!labels)
        return;
    qsort(labels, pool->backends.count, sizeof(*labels), compare_labels);
    for (size_t index = 0, copy = 1; index < pool->backends.count; index++) {
        copy = index > 0 && compare_names(&labels[index - 1], &labels[index]) == 0 ? copy + 1 : 1;
        snprintf(numbered, sizeof(numbered), "%s#%zu", labels[index].text, copy);
        backends[labels[index].index].label =
            copy > 1 ? loader_copy_text(loader, numbered) : labels[index].text;
    }
}

/* A pool of primaries must have one writer at a time, unless its settings say otherwise. */
static void resolve_auto(const struct config *config, struct pool_config *pool)
{
    bool has_primaries = pool->check && pool->check->role == ROLE_PRIMARY;

    if (pool->balance == CONFIG_AUTO)
        value_parse(schema_find(&pool_schema, "balance"), &config->words,
                    has_primaries ? "failover" : "round_robin", &pool->balance);
    if (pool->on_down == CONFIG_AUTO && !has_primaries)
        pool->on_down = NEVER;
    if (pool->on_remove == CONFIG_AUTO)
        pool->on_remove = pool->on_down;
}

/* TLV settings need PROXY v2. Without it, those that come from the defaults are dropped in
 * silence. */
static void check_tlvs(struct loader *loader, struct pool_config *pool)
{
    const struct pool_config *defaults = pool_schema.defaults(loader->config);
    bool forwards = pool->forward_tlvs.count > 0 &&
                    !(defaults && defaults->forward_tlvs.items == pool->forward_tlvs.items);
    bool sends = pool->send_tlvs && !(defaults && defaults->send_tlvs);

    if (pool->send_proxy != SEND_PROXY_V2) {
        if (forwards || sends)
            source_error(loader->source, pool->name.line, "pool %s: %s needs send_proxy = \"v2\"",
                         pool->name.text, forwards ? "forward_tlvs" : "send_tlvs");
        memset(&pool->forward_tlvs, 0, sizeof(pool->forward_tlvs));
        pool->send_tlvs = false;
    }
    for (size_t index = 0; index < pool->forward_tlvs.count; index++)
        if (pool->forward_tlvs.items[index] == TLV_CRC32C)
            source_error(loader->source, pool->name.line,
                         "pool %s: forward_tlvs has 3, the checksum, which send_tlvs makes anew; "
                         "remove it",
                         pool->name.text);
}

static void check_pool(struct loader *loader, struct pool_config *pool)
{
    if (!loader_count(loader, TOTAL_BACKENDS, pool->backends.count, pool->name.line))
        return;
    if (!pool->for_intercepted)
        require_backends(loader, pool, pool->name.line);
    load_pool_tls(loader, pool);
    if (pool->check)
        load_check(loader, pool);
    resolve_auto(loader->config, pool);
    check_fallbacks(loader, pool);
    label_backends(loader, pool);
    check_tlvs(loader, pool);
    check_source(loader, pool);
    check_client_ports(loader, pool);
    if (pool->backends.count == 0) /* it only lends its settings, and would never be ready */
        pool->required = false;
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
    for (const struct pool_config *pool = loader->inline_pools; pool; pool = pool->next_inline)
        count++;
    config->all_pools.items = loader_allocate(loader, count, sizeof(struct pool_config *));
    if (loader->out_of_memory)
        return false;
    config->all_pools.count = count;
    for (struct pool_config *pool = loader->inline_pools; pool; pool = pool->next_inline) {
        pool->index = --count;
        config->all_pools.items[count] = pool;
    }
    for (size_t index = 0; index < count; index++) {
        config->all_pools.items[index] = &config->pools.items[index];
        config->pools.items[index].index = index;
    }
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
        link_fallback(loader, names, config->all_pools.items[index]);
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
