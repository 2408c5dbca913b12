#include "control/loops.h"

#include <ifaddrs.h>
#include <string.h>

static bool is_of_this_host(const union address *address, const struct ifaddrs *interfaces)
{
    struct peer peer = peer_from_address(address);

    peer.port = 0;
    for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
        union address own;

        if (!entry->ifa_addr || entry->ifa_addr->sa_family != address->any.sa_family)
            continue;
        memcpy(&own, entry->ifa_addr, address_length(address));
        struct peer own_peer = peer_from_address(&own);
        if (peer_equal(&own_peer, &peer))
            return true;
    }
    return address_is_loopback(address);
}

static bool arrives_at(const struct binding *binding, union address target,
                       const struct ifaddrs *interfaces)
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
           is_of_this_host(&target, interfaces);
}

static bool pool_leads_away(const struct pool *pool, const struct binding *binding,
                            const struct ifaddrs *interfaces)
{
    for (size_t index = 0; pool && index < pool->member_count; index++) {
        const struct backend *backend = pool->members[index].backend;

        if (arrives_at(binding, backend->address, interfaces)) {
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
    struct ifaddrs *interfaces;
    bool absent = true;

    if (getifaddrs(&interfaces) < 0)
        interfaces = NULL;
    STAILQ_FOREACH (binding, bindings, link) {
        const struct policy *policy = snapshot_find(snapshot, binding->listener);

        absent = absent && pool_leads_away(policy->pool, binding, interfaces);
        for (size_t index = 0; absent && index < policy->routes.route_count; index++)
            absent = pool_leads_away(policy->routes.routes[index].pool, binding, interfaces);
    }
    if (interfaces)
        freeifaddrs(interfaces);
    return absent;
}
