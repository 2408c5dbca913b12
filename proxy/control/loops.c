#include "control/loops.h"

#include <ifaddrs.h>
#include <string.h>

static bool is_of_this_host(const union address *address)
{
    struct peer peer = peer_from_address(address);
    struct ifaddrs *interfaces;
    bool found = address_is_loopback(address);

    if (found || getifaddrs(&interfaces) < 0)
        return found;
    peer.port = 0;
    for (const struct ifaddrs *entry = interfaces; entry && !found; entry = entry->ifa_next) {
        union address own;

        if (!entry->ifa_addr || entry->ifa_addr->sa_family != address->any.sa_family)
            continue;
        memcpy(&own, entry->ifa_addr, address_length(address));
        struct peer own_peer = peer_from_address(&own);
        found = peer_equal(&own_peer, &peer);
    }
    freeifaddrs(interfaces);
    return found;
}

static bool arrives_at(const struct binding *binding, const union address *target)
{
    if (address_port(target) != address_port(&binding->options.address))
        return false;
    if (!address_is_wildcard(&binding->options.address))
        return address_equal(&binding->options.address, target);
    return (binding->options.both_families ||
            binding->options.address.any.sa_family == target->any.sa_family) &&
           is_of_this_host(target);
}

static bool falls_to(const struct pool *from, const struct pool *pool)
{
    while (from && from != pool)
        from = from->fallback;
    return from;
}

static bool reaches(const struct policy *policy, const struct pool *pool)
{
    for (size_t index = 0; index < policy->routes.route_count; index++)
        if (falls_to(policy->routes.routes[index].pool, pool))
            return true;
    return falls_to(policy->pool, pool);
}

struct hop {
    const struct pool *pool;
    union address target;
};

static bool closes_loop(struct address_entry *entry, const void *context)
{
    const struct binding *binding = CONTAINER_OF(entry, struct binding, index_entry);
    const struct hop *hop = context;

    return binding->policy && arrives_at(binding, &hop->target) &&
           reaches(binding->policy, hop->pool);
}

bool loops_back(const struct bindings *bindings, const struct pool *pool,
                const union address *address, struct log_limit *limit)
{
    struct hop hop = {pool, *address};
    char text[ADDRESS_TEXT_SIZE];

    /* Connecting to a wildcard reaches the loopback address. */
    if (address_is_wildcard(address) && address->any.sa_family == AF_INET)
        hop.target.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (address_is_wildcard(address))
        hop.target.v6.sin6_addr = in6addr_loopback;
    struct address_entry *entry =
        address_index_find(&bindings->index, &hop.target, closes_loop, &hop);
    if (entry && (!limit || log_limit_allows(limit)))
        log_error("backend %s of pool %s is listener %s, which would forward to itself; name "
                  "the real server",
                  address_format(address, text), pool->name,
                  CONTAINER_OF(entry, struct binding, index_entry)->policy->listener->name);
    return entry;
}

bool loops_absent(const struct bindings *bindings, const struct snapshot *snapshot,
                  const struct config *config)
{
    for (size_t index = 0; index < snapshot->pool_count; index++) {
        const struct pool_config *pool = config->all_pools.items[index];

        for (size_t backend = 0; backend < pool->backends.count; backend++) {
            union address address;

            if (address_parse(&address, pool->backends.items[backend].address.text) &&
                loops_back(bindings, snapshot->pools[index], &address, NULL))
                return false;
        }
    }
    return true;
}
