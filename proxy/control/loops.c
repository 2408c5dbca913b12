#include "control/loops.h"

#include <ifaddrs.h>
#include <string.h>

static bool is_of_this_host(const union address *address)
{
    struct peer peer = peer_from_address(address);
    struct ifaddrs *interfaces = NULL;
    bool found = address_is_loopback(address);

    peer.port = 0;
    if (getifaddrs(&interfaces) < 0)
        return found;
    for (const struct ifaddrs *entry = interfaces; entry && !found; entry = entry->ifa_next) {
        union address own = {
            .any = {.sa_family = entry->ifa_addr ? entry->ifa_addr->sa_family : 0}};

        if (own.any.sa_family != address->any.sa_family)
            continue;
        memcpy(&own, entry->ifa_addr, address_length(&own));
        struct peer own_peer = peer_from_address(&own);
        found = peer_equal(&own_peer, &peer);
    }
    freeifaddrs(interfaces);
    return found;
}

static bool arrives_at(const struct binding *binding, union address target)
{
    if (address_port(&target) != address_port(&binding->address))
        return false;
    /* Connecting to a wildcard reaches the loopback address. */
    if (address_is_wildcard(&target) && target.any.sa_family == AF_INET)
        target.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (address_is_wildcard(&target))
        target.v6.sin6_addr = in6addr_loopback;
    if (!address_is_wildcard(&binding->address))
        return address_equal(&binding->address, &target);
    return (binding->both_families || binding->address.any.sa_family == target.any.sa_family) &&
           is_of_this_host(&target);
}

static bool pool_leads_away(const struct pool *pool, const struct binding *binding)
{
    for (size_t index = 0; pool && index < pool->member_count; index++) {
        const struct backend *backend = pool->members[index].backend;

        if (arrives_at(binding, backend->address)) {
            log_error("backend %s of pool %s is listener %s, which would forward to itself; name "
                      "the real server",
                      backend->name, pool->name, binding->listener->name);
            return false;
        }
    }
    return true;
}

bool loops_absent(const struct bindings *bindings, const struct snapshot *snapshot)
{
    const struct binding *binding;

    STAILQ_FOREACH (binding, bindings, link) {
        const struct policy *policy = snapshot_find(snapshot, binding->listener);

        if (!pool_leads_away(policy->pool, binding))
            return false;
        for (size_t index = 0; index < policy->routes.route_count; index++)
            if (!pool_leads_away(policy->routes.routes[index].pool, binding))
                return false;
    }
    return true;
}
