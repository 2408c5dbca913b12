#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/reader.h"

#define LONGEST_DEFAULT_HALF_CLOSE_MS 3600000

/* A bind address that can be compared without the resolver. */
struct bound {
    const struct listener_config *listener;
    const struct config_text *text;
    union address address;
    bool both_families;
    struct bound *same_port;
};

struct bound_table {
    struct bound *by_port[UINT16_MAX + 1];
    size_t count;
    struct bound entries[];
};

static void link_pool(const struct config *config, struct source *source,
                      struct listener_config *listener)
{
    struct suggestion suggestion = {.typed = listener->pool.text};

    listener->pool_index = config->pools.count;
    if (!listener->pool.text || config->pools.count == 0)
        return;
    for (size_t index = 0; index < config->pools.count; index++) {
        if (strcmp(config->pools.items[index].name.text, listener->pool.text) == 0) {
            listener->pool_index = index;
            return;
        }
    }
    /* Thousands of mistakes against thousands of pools must not take minutes. */
    for (size_t index = 0; index < config->pools.count && source->error_count < 100; index++)
        suggestion_offer(&suggestion, config->pools.items[index].name.text);
    source_error(source, listener->pool.line,
                 "listeners.%s.pool = \"%s\": there is no such pool; %s%s%s", listener->name.text,
                 listener->pool.text, suggestion.nearest ? "did you mean " : "add it to pools",
                 suggestion.nearest ? suggestion.nearest : "", suggestion.nearest ? "?" : "");
}

/* Whether a socket bound to `bound` gets what is sent to a local address of that port. */
static bool covers(const struct bound *bound, const union address *address)
{
    return bound->both_families || address_equal(&bound->address, address) ||
           (address_is_wildcard(&bound->address) &&
            bound->address.any.sa_family == address->any.sa_family);
}

static void add_bind(struct bound_table *table, struct source *source,
                     const struct listener_config *listener, const struct config_text *text)
{
    struct endpoint endpoint = config_endpoint(text);
    struct bound *bound = &table->entries[table->count];

    *bound = (struct bound){listener, text, .both_families = !endpoint.host[0],
                            .same_port = table->by_port[endpoint.port]};
    if (!bound->both_families && !endpoint_literal(&endpoint, &bound->address))
        return;
    for (const struct bound *other = bound->same_port; other; other = other->same_port) {
        if (covers(other, &bound->address) || covers(bound, &other->address)) {
            source_error(source, text->line,
                         "listeners.%s.bind = \"%s\": listener %s already has it, as \"%s\"; "
                         "use another port or address",
                         listener->name.text, text->text, other->listener->name.text,
                         other->text->text);
            return;
        }
    }
    table->by_port[endpoint.port] = bound;
    table->count++;
}

/* One connection to such a backend would go round until the descriptors ran out. */
static void check_loop(const struct bound_table *table, struct source *source,
                       const struct config *config, size_t pool, const struct config_text *backend)
{
    struct endpoint endpoint = config_endpoint(backend);
    union address address;

    if (!table->by_port[endpoint.port])
        return;
    if (strcmp(endpoint.host, "localhost") == 0)
        snprintf(endpoint.host, sizeof(endpoint.host), "127.0.0.1");
    if (!endpoint_literal(&endpoint, &address))
        return;
    bool local = address_is_loopback(&address) || address_is_wildcard(&address);
    for (const struct bound *bound = table->by_port[endpoint.port]; bound; bound = bound->same_port)
        if (bound->listener->pool_index == pool &&
            (local ? covers(bound, &address) : address_equal(&bound->address, &address)))
            source_error(source, backend->line,
                         "pools.%s.backends has \"%s\": that is listener %s, which would forward "
                         "to itself; name the real server",
                         config->pools.items[pool].name.text, backend->text,
                         bound->listener->name.text);
}

static void check_addresses(const struct config *config, struct source *source, size_t bind_count)
{
    struct bound_table *table = calloc(1, sizeof(*table) + bind_count * sizeof(struct bound));

    if (!table) {
        source_error(source, 0, "out of memory");
        return;
    }
    for (size_t index = 0; index < config->listeners.count; index++) {
        const struct listener_config *listener = &config->listeners.items[index];

        for (size_t bind = 0; bind < listener->binds.count; bind++)
            if (listener->binds.items[bind].address.text)
                add_bind(table, source, listener, &listener->binds.items[bind].address);
    }
    for (size_t index = 0; index < config->pools.count; index++) {
        const struct pool_config *pool = &config->pools.items[index];

        for (size_t backend = 0; backend < pool->backends.count; backend++)
            if (pool->backends.items[backend].address.text)
                check_loop(table, source, config, index, &pool->backends.items[backend].address);
    }
    free(table);
}

void config_cross_check(struct config *config, struct source *source, const config_setting_t *root)
{
    size_t bind_count = 0;

    if (config->engine == ENGINE_EPOLL && config->zero_copy == ZERO_COPY_SEND_ZC)
        source_error(
            source, config_setting_source_line(config_setting_get_member(root, "zero_copy")),
            "zero_copy = \"send_zc\": the epoll engine cannot do that; change one of them");
    for (size_t index = 0; index < config->listeners.count; index++) {
        struct listener_config *listener = &config->listeners.items[index];

        link_pool(config, source, listener);
        if (listener->half_close_timeout == CONFIG_AUTO)
            listener->half_close_timeout =
                MIN(listener->idle_timeout, LONGEST_DEFAULT_HALF_CLOSE_MS);
        bind_count += listener->binds.count;
    }
    for (size_t index = 0; index < config->pools.count; index++) {
        struct check_config *check = config->pools.items[index].check;

        if (check && check->timeout == CONFIG_AUTO)
            check->timeout = check->interval;
    }
    check_addresses(config, source, bind_count);
}
