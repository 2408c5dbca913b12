/* A search finds the server name by bisection, and then the client in that name's prefixes. */
#include "routing/routes.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/reservation.h"

#define ANY_NAME 0

static char *copy_text(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = reservation_allocate(USE_ROUTES, size, 1);

    return copy ? memcpy(copy, text, size) : NULL;
}

static bool add_key(struct routes *routes, const struct route_key *key, struct pool *const *pools)
{
    struct route *route = &routes->routes[routes->route_count];
    size_t count = routes->name_count;

    if (key->name && (count == 0 || strcmp(routes->names[count - 1], key->name) != 0) &&
        !(routes->names[routes->name_count++] = copy_text(key->name)))
        return false;
    prefix_table_add(&routes->prefixes, (uint32_t)routes->name_count, &key->from,
                     (uint32_t)routes->route_count++);
    routes->need_hello |= key->name || key->protocol;
    routes->need_client |= key->from.kind != PEER_ANY;
    route->pool = key->route->refuse ? NULL : pools[key->route->pool.index];
    route->tls = tls_context_retain(key->tls);
    routes->terminate |= route->tls != NULL;
    routes->originate |= route->pool && route->pool->may_use_tls;
    routes->need_hello |= route->pool && route->pool->needs_name;
    return !key->protocol || (route->protocol = copy_text(key->protocol));
}

bool routes_open(struct routes *routes, const struct listener_config *config,
                 struct pool *const *pools)
{
    size_t count = config->route_keys.count;

    if (count == 0)
        return true;
    routes->names = reservation_allocate(USE_ROUTES, count, sizeof(*routes->names));
    routes->routes = reservation_allocate(USE_ROUTES, count, sizeof(*routes->routes));
    if (!routes->names || !routes->routes || !prefix_table_open(&routes->prefixes, count))
        return false;
    for (size_t index = 0; index < count; index++)
        if (!add_key(routes, &config->route_keys.items[index], pools))
            return false;
    size_t sorting = count * sizeof(struct prefix_entry); /* the most that qsort() takes */
    if (!reservation_add(USE_ROUTES, sorting))
        return false;
    prefix_table_seal(&routes->prefixes);
    reservation_drop(USE_ROUTES, sorting);
    return true;
}

void routes_close(struct routes *routes)
{
    for (size_t index = 0; index < routes->name_count; index++)
        free(routes->names[index]);
    for (size_t index = 0; index < routes->route_count; index++) {
        free(routes->routes[index].protocol);
        tls_context_release(routes->routes[index].tls);
    }
    free(routes->names);
    free(routes->routes);
    prefix_table_close(&routes->prefixes);
}

/* How well the route suits the client's ALPN list. Lower is better, and -1 is no match. */
static int rank_of(const struct route *route, const struct client_hello *hello)
{
    if (!route->protocol)
        return INT_MAX;
    return hello ? client_hello_rank(hello, route->protocol) : -1;
}

static const struct route *find_in_group(const struct routes *routes, uint32_t group,
                                         const struct peer *client,
                                         const struct client_hello *hello)
{
    const struct prefix_entry *entry = prefix_table_find(&routes->prefixes, group, client);
    const struct prefix_entry *best = NULL;
    int best_rank = 0;

    for (; entry && (!best || prefix_compare(&entry->prefix, &best->prefix) == 0);
         entry = prefix_entry_outer(entry)) {
        int rank = rank_of(&routes->routes[entry->value], hello);

        if (rank >= 0 && (!best || rank < best_rank)) {
            best = entry;
            best_rank = rank;
        }
    }
    return best ? &routes->routes[best->value] : NULL;
}

static int compare_name(const void *name, const void *element)
{
    return strcmp(name, *(char *const *)element);
}

static const struct route *find_by_name(const struct routes *routes, const char *name,
                                        const struct peer *client, const struct client_hello *hello)
{
    char **found = bsearch(name, routes->names, routes->name_count, sizeof(char *), compare_name);

    return found ? find_in_group(routes, (uint32_t)(found - routes->names) + 1, client, hello)
                 : NULL;
}

const struct route *routes_find(const struct routes *routes, const struct peer *client,
                                const struct client_hello *hello)
{
    const struct route *route = NULL;
    char name[SERVER_NAME_SIZE];

    if (hello && routes->name_count > 0) {
        memcpy(name, hello->name, sizeof(name));
        host_name_normalise(name);
        route = find_by_name(routes, name, client, hello);
        /* Each wildcard in turn, by putting the star over the end of the label before it. */
        for (char *dot = name; !route && *dot && (dot = strchr(dot + 1, '.'));) {
            dot[-1] = '*';
            route = find_by_name(routes, dot - 1, client, hello);
        }
    }
    return route ? route : find_in_group(routes, ANY_NAME, client, hello);
}
