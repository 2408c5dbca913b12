/* Each listener's own settings and routes, and then the addresses that all listeners bind. Routes
 * are expanded into one key for each combination of their values, so two routes can be told apart
 * exactly when they share no key. */
#include "config/listeners.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "config/rules.h"
#include "config/tls.h"
#include "net/address_index.h"

#define LONGEST_DEFAULT_HALF_CLOSE_MS 3600000

/* The number of combinations, capped far above the limit so that sums cannot overflow. */
static size_t count_keys(const struct route_config *route)
{
    size_t pairs = MIN(MAX(route->sni.count, 1) * MAX(route->from.count, 1), UINT32_MAX);

    return MIN(pairs * MAX(route->alpn.count, 1), UINT32_MAX);
}

/* Picks the list's value for a combination's number, and leaves the rest of that number for the
 * next list. An empty list gives NULL. False for a value that was wrong, and has been reported. */
static bool pick(const struct text_list *list, size_t *combination, const char **text)
{
    *text = list->count > 0 ? list->items[*combination % list->count].text : NULL;
    *combination /= MAX(list->count, 1);
    return *text || list->count == 0;
}

static void add_keys(struct loader *loader, struct listener_config *listener,
                     struct route_config *route)
{
    for (size_t index = 0; index < route->sni.count; index++) {
        struct config_text *written = &route->sni.items[index];
        char *name = written->text ? loader_copy_text(loader, written->text) : NULL;

        if (name)
            host_name_normalise(name);
        written->text = name;
    }
    struct tls_context *tls = load_route_tls(loader, listener, route);
    for (size_t index = 0; index < count_keys(route); index++) {
        struct route_key key = {.route = route, .tls = tls};
        size_t combination = index;
        const char *from;

        if (pick(&route->sni, &combination, &key.name) &&
            pick(&route->alpn, &combination, &key.protocol) &&
            pick(&route->from, &combination, &from) && (!from || !prefix_parse(&key.from, from)))
            listener->route_keys.items[listener->route_keys.count++] = key;
    }
}

static int compare_texts(const char *first, const char *second)
{
    return first && second ? strcmp(first, second) : !second - !first;
}

static int compare_conditions(const struct route_key *first, const struct route_key *second)
{
    int order = compare_texts(first->name, second->name);

    if (!order)
        order = prefix_compare(&first->from, &second->from);
    return order ? order : compare_texts(first->protocol, second->protocol);
}

static int compare_keys(const void *first_key, const void *second_key)
{
    const struct route_key *first = first_key;
    const struct route_key *second = second_key;
    int order = compare_conditions(first, second);

    return order ? order : (first->route > second->route) - (first->route < second->route);
}

static void check_distinct(struct loader *loader, const struct listener_config *listener)
{
    bool *reported = loader_allocate(loader, listener->routes.count, sizeof(bool));

    for (size_t index = 1; reported && index < listener->route_keys.count; index++) {
        const struct route_key *key = &listener->route_keys.items[index];
        size_t route = (size_t)(key->route - listener->routes.items);

        if (key->route == key[-1].route || reported[route] || compare_conditions(key - 1, key) != 0)
            continue;
        reported[route] = true;
        source_error(
            loader->source, key->route->name.line,
            "listeners.%s cannot be told apart from %s%s%s%s: they share the same sni, alpn "
            "and from; remove one, or make them differ",
            key->route->name.text, key[-1].route->name.text, key->name ? " for \"" : "",
            key->name ? key->name : "", key->name ? "\"" : "");
    }
}

static void load_routes(struct loader *loader, struct listener_config *listener)
{
    size_t count = 0;

    for (size_t index = 0; index < listener->routes.count; index++) {
        const struct route_config *route = &listener->routes.items[index];

        if (!route->pool.name.text == !route->refuse)
            source_error(loader->source, route->name.line,
                         "listeners.%s: give either a pool or refuse = true", route->name.text);
        count += count_keys(route);
    }
    if (!loader_count(loader, TOTAL_ROUTE_KEYS, count, listener->name.line))
        return;
    size_t sorting = count * sizeof(struct route_key); /* the most that qsort() takes */
    listener->route_keys.items =
        loader_allocate_for(loader, USE_ROUTES, count, sizeof(struct route_key));
    if (!listener->route_keys.items || !reservation_add(USE_ROUTES, sorting)) {
        loader_run_out(loader);
        return;
    }
    for (size_t index = 0; index < listener->routes.count; index++)
        add_keys(loader, listener, &listener->routes.items[index]);
    qsort(listener->route_keys.items, listener->route_keys.count, sizeof(struct route_key),
          compare_keys);
    reservation_drop(USE_ROUTES, sorting);
    check_distinct(loader, listener);
}

/* A `burst` from the defaults is meant for those listeners that have a rate. */
static void check_burst(struct loader *loader, const struct listener_config *listener)
{
    const struct defaults_config *defaults = loader->config->defaults;
    const struct per_client_config *usual =
        defaults && defaults->listener ? defaults->listener->per_client : NULL;
    const struct per_client_config *limits = listener->per_client;

    if (limits && limits->rate == NEVER && limits->burst != (usual ? usual->burst : CONFIG_AUTO) &&
        limits->burst != CONFIG_AUTO)
        source_error(loader->source, listener->name.line,
                     "listeners.%s.per_client.burst needs a rate, as in rate = \"10/m\";",
                     listener->name.text);
}

static bool takes_client_port(const struct config *config, const struct pool_reference *reference)
{
    const struct pool_config *pool = reference->index < config->all_pools.count
                                         ? config->all_pools.items[reference->index]
                                         : NULL;

    /* A circle of fallbacks has been reported, and is still there. */
    for (int depth = 0; pool && !pool->takes_client_port && depth < MOST_FALLBACKS; depth++)
        pool = pool->fallback_pool;
    return pool && pool->takes_client_port;
}

/* What keeps the listener from a Unix socket, or NULL. */
static const char *what_needs_tcp(const struct config *config,
                                  const struct listener_config *listener)
{
    bool needs_port = takes_client_port(config, &listener->pool);

    for (size_t index = 0; index < listener->routes.count; index++)
        needs_port |= takes_client_port(config, &listener->routes.items[index].pool);
    if (listener->original_destination != DESTINATION_OFF)
        return "original_destination";
    return needs_port ? "a backend whose port is *" : NULL;
}

static void check_listener(struct loader *loader, struct listener_config *listener)
{
    /* Without a `bind`, it may not have been a group at all. */
    if (!listener->pool.name.text && !listener->routes.items && listener->binds.items)
        source_error(loader->source, listener->name.line,
                     "listeners.%s.pool is missing: add it, as in pool = \"web\"; or add routes",
                     listener->name.text);
    const char *needs_tcp = what_needs_tcp(loader->config, listener);
    for (size_t index = 0; listener->binds.items && index < listener->binds.count; index++) {
        const struct config_text *bind = &listener->binds.items[index];

        if (bind->text && needs_tcp && config_endpoint(bind).is_unix)
            source_error(loader->source, bind->line,
                         "listeners.%s.bind = \"%s\": %s needs a TCP address", listener->name.text,
                         bind->text, needs_tcp);
    }
    if (listener->half_close_timeout == CONFIG_AUTO)
        listener->half_close_timeout = MIN(listener->idle_timeout, LONGEST_DEFAULT_HALF_CLOSE_MS);
    check_burst(loader, listener);
    load_listener_tls(loader, listener);
    load_routes(loader, listener);
    load_rules(loader, listener);
}

static size_t count_addresses(const struct text_list *binds)
{
    size_t count = binds->count;

    for (size_t index = 0; index < binds->count; index++) {
        if (!binds->items[index].text)
            continue;
        struct endpoint endpoint = config_endpoint(&binds->items[index]);
        count += endpoint.last_port - endpoint.port;
    }
    return count;
}

void load_listeners(struct loader *loader)
{
    for (size_t index = 0; index < loader->config->listeners.count; index++) {
        struct listener_config *listener = &loader->config->listeners.items[index];

        listener->address_count = count_addresses(&listener->binds);
        if (loader_count(loader, TOTAL_BINDS, listener->address_count, listener->name.line))
            check_listener(loader, listener);
    }
}

/* A bind address that can be compared without the resolver. */
struct bound {
    const struct listener_config *listener;
    const struct config_text *text;
    union address address;
    bool both_families;
    struct address_entry entry;
};

/* The bind addresses seen so far. */
struct bound_table {
    struct address_index index;
    size_t count;
    struct bound entries[];
};

/* The kernel gives a connection to a specific address before a wildcard, so listeners may have one
 * of each on a port. The status port shares with none. */
static bool clash(struct address_entry *entry, const void *wanted)
{
    const struct bound *first = CONTAINER_OF(entry, struct bound, entry);
    const struct bound *second = wanted;

    if (second->listener &&
        address_is_wildcard(&first->address) != address_is_wildcard(&second->address))
        return false;
    return address_port(&first->address) == address_port(&second->address) &&
           (first->both_families || second->both_families ||
            address_equal(&first->address, &second->address) ||
            address_overlaps(&first->address, &second->address));
}

/* `listener` is NULL for the status port, which comes last. */
static void add_bind(struct bound_table *table, struct source *source,
                     const struct listener_config *listener, const struct config_text *text)
{
    struct endpoint endpoint = config_endpoint(text);
    struct bound wanted = {listener, text, .both_families = !endpoint.host[0]};
    struct address_entry *taken = NULL;

    if (wanted.both_families)
        wanted.address.v4.sin_family = AF_INET;
    else if (!endpoint_literal(&endpoint, &wanted.address))
        return;
    for (unsigned port = endpoint.port; port <= endpoint.last_port; port++) {
        struct bound *bound = &table->entries[table->count];

        address_set_port(&wanted.address, (uint16_t)port);
        if ((taken = address_index_find(&table->index, &wanted.address, clash, &wanted)))
            break;
        *bound = wanted;
        address_index_add(&table->index, &bound->entry, &bound->address);
        table->count++;
    }
    if (!taken)
        return;
    const struct bound *other = CONTAINER_OF(taken, struct bound, entry);
    source_error(source, text->line,
                 "%s%s%s = \"%s\": listener %s already has it, as \"%s\"; "
                 "use another port or address",
                 listener ? "listeners." : "", listener ? listener->name.text : "status_listen",
                 listener ? ".bind" : "", text->text, other->listener->name.text,
                 other->text->text);
}

void load_binds(struct loader *loader)
{
    const struct config *config = loader->config;
    size_t bind_count = 1;

    for (size_t index = 0; index < config->listeners.count; index++)
        bind_count += config->listeners.items[index].address_count;
    struct bound_table *table =
        reservation_allocate(USE_LISTENERS, 1, sizeof(*table) + bind_count * sizeof(struct bound));
    if (!table) {
        loader_run_out(loader);
        return;
    }
    for (size_t index = 0; index < config->listeners.count; index++) {
        const struct listener_config *listener = &config->listeners.items[index];

        for (size_t bind = 0; bind < listener->binds.count; bind++)
            if (listener->binds.items[bind].text)
                add_bind(table, loader->source, listener, &listener->binds.items[bind]);
    }
    if (config->status_listen.text)
        add_bind(table, loader->source, NULL, &config->status_listen);
    free(table);
}
