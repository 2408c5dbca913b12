/* Expands routes into one key for each combination of their values. Two routes can be told apart
 * exactly when they share no key. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/loader.h"

/* Past the limit, any number that is. */
static size_t count_keys(const struct route_config *route)
{
    size_t pairs = MIN(MAX(route->sni.count, 1) * MAX(route->from.count, 1), UINT32_MAX);

    return MIN(pairs * MAX(route->alpn.count, 1), UINT32_MAX);
}

/* An empty list gives NULL once. False for a value that was wrong, and has been reported. */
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
    for (size_t index = 0; index < count_keys(route); index++) {
        struct route_key key = {.route = route};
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

void load_routes(struct loader *loader, struct listener_config *listener)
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
