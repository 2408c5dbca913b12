/* A depth-first search from a backend's address through listeners, routes, pools and fallbacks. */
#include "control/loop_detection.h"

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

/* Whether `pool` is `from`, or in its chain of fallbacks. */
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

static bool is_listener_at(struct address_entry *entry, const void *target)
{
    const struct binding *binding = CONTAINER_OF(entry, struct binding, index_entry);

    return binding->policy && arrives_at(binding, target);
}

static bool is_listener_exactly_at(struct address_entry *entry, const void *target)
{
    const struct binding *binding = CONTAINER_OF(entry, struct binding, index_entry);

    return binding->policy && address_equal(&binding->options.address, target);
}

/* The listener of ours that a connect to that address reaches, or NULL. */
static const struct policy *listener_at(const struct bindings *bindings, union address *target)
{
    /* Connecting to a wildcard reaches the loopback address. */
    if (address_is_wildcard(target) && target->any.sa_family == AF_INET)
        target->v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (address_is_wildcard(target))
        target->v6.sin6_addr = in6addr_loopback;
    struct address_entry *entry =
        address_index_find(&bindings->index, target, is_listener_exactly_at, target)
            ?: address_index_find(&bindings->index, target, is_listener_at, target);
    return entry ? CONTAINER_OF(entry, struct binding, index_entry)->policy : NULL;
}

/* One search, which follows a client from listener to pool to listener. */
struct trace {
    const struct loop_scope *scope;
    const struct pool *goal;          /* the pool whose backend is being tested */
    bool is_literal_only;             /* leaves out the addresses that discovery has found */
    bool takes_any_route;             /* follows every route, whatever the client sent */
    const struct client_hello *hello; /* otherwise: the client's TLS hello, or NULL */
    uint16_t port; /* that the client last connected to, for a backend whose port is * */
    uint64_t mark; /* left in the memberships that it has visited */
};

static bool follow_address(const struct trace *so_far, union address target);

typedef bool address_step(const struct trace *trace, union address target);

/* Whether `step` is true for any member's address. If a reload is prepared, its members count. */
static bool any_member(const struct trace *trace, const struct membership *membership,
                       address_step *step)
{
    struct backend_source *const *sources = membership->plan.sources ?: membership->sources;
    size_t count =
        membership->plan.sources ? membership->plan.source_count : membership->source_count;

    for (size_t index = 0; index < count; index++) {
        const struct backend_source *source = sources[index];

        if (trace->is_literal_only && !watch_is_fixed(&source->watch))
            continue;
        if (source->prepared_member && step(trace, source->prepared_member->backend->address))
            return true;
        for (size_t member = 0; member < source->member_count; member++)
            if (step(trace, source->members[member]->backend->address))
                return true;
    }
    return false;
}

static bool follow_pool(const struct trace *trace, const struct pool *pool)
{
    for (; pool && pool != trace->goal; pool = pool->fallback) {
        struct membership *membership = memberships_find(trace->scope->memberships, pool->name);

        if (membership->loop_mark == trace->mark)
            return false;
        membership->loop_mark = trace->mark;
        if (any_member(trace, membership, follow_address))
            return true;
    }
    return pool;
}

/* A connection to an address of this host also comes from it. */
static bool follow_address(const struct trace *so_far, union address target)
{
    struct trace onward = *so_far;
    const struct trace *trace = &onward;

    if (address_lacks_port(&target))
        address_set_port(&target, so_far->port);
    onward.port = address_port(&target);
    const struct policy *policy = listener_at(trace->scope->bindings, &target);
    struct peer client = peer_from_address(&target);
    if (!policy)
        return false;
    for (size_t index = 0; trace->takes_any_route && index < policy->routes.route_count; index++)
        if (follow_pool(trace, policy->routes.routes[index].pool))
            return true;
    const struct route *route =
        trace->takes_any_route ? NULL : routes_find(&policy->routes, &client, trace->hello);
    return follow_pool(trace, route ? route->pool : policy->pool);
}

static bool comes_back(struct trace trace, const union address *address)
{
    trace.mark = ++trace.scope->memberships->loop_marks;
    return follow_address(&trace, *address);
}

static struct client_hello hello_for(const struct route_key *key)
{
    struct client_hello hello = {0};

    snprintf(hello.name, sizeof(hello.name), "%s", key->name ?: "");
    if (key->protocol) {
        hello.protocols[0] = (uint8_t)strlen(key->protocol);
        memcpy(hello.protocols + 1, key->protocol, hello.protocols[0]);
        hello.protocols_length = 1U + hello.protocols[0];
    }
    return hello;
}

/* Listeners may forward to each other if no one client takes both ways. So a circle counts only if
 * a client without TLS goes round it, or one with the name and protocol of some route. */
static bool has_client_that_loops(struct trace trace, const union address *address)
{
    const struct loop_scope *scope = trace.scope;

    trace.takes_any_route = true;
    if (!comes_back(trace, address))
        return false;
    trace.takes_any_route = false;
    for (size_t index = 0; index < scope->config->listeners.count; index++) {
        const struct listener_config *listener = &scope->config->listeners.items[index];

        for (size_t key = 0; key < listener->route_keys.count; key++) {
            struct client_hello hello = hello_for(&listener->route_keys.items[key]);

            trace.hello = &hello;
            if (comes_back(trace, address))
                return true;
        }
    }
    trace.hello = NULL;
    return comes_back(trace, address);
}

static bool report_loop_at(const struct trace *trace, const union address *address,
                           struct log_limit *limit)
{
    const struct pool *pool = trace->goal;
    union address target = *address;
    const struct policy *policy = listener_at(trace->scope->bindings, &target);
    char text[ADDRESS_TEXT_SIZE];

    if (!policy)
        return false;
    bool is_direct = reaches(policy, pool);
    if (!is_direct && !has_client_that_loops(*trace, address))
        return false;
    if (!limit || log_limit_allows(limit))
        log_error("backend %s of pool %s is listener %s, which would forward to itself%s; name "
                  "the real server",
                  address_format(address, text), pool->name, policy->listener->name,
                  is_direct ? "" : " through another listener");
    return true;
}

/* A backend whose port is * is tried on each port that leads to its pool. Asking for this host's
 * addresses is slow, so that is done once. */
static bool report_loop(const struct trace *trace, const union address *address,
                        struct log_limit *limit)
{
    const struct binding *binding;
    const struct policy *known = NULL;
    union address target = *address;
    bool leads_here = false;

    if (!address_lacks_port(address))
        return report_loop_at(trace, address, limit);
    bool is_local = address_is_wildcard(address) || is_of_this_host(address);
    STAILQ_FOREACH (binding, &trace->scope->bindings->all, link) {
        if (!binding->policy || binding->options.address.any.sa_family == AF_UNIX)
            continue;
        if (binding->policy != known)
            leads_here = reaches(binding->policy, trace->goal);
        known = binding->policy;
        address_set_port(&target, address_port(&binding->options.address));
        if (leads_here && (is_local || address_equal(&target, &binding->options.address)) &&
            report_loop_at(trace, &target, limit))
            return true;
    }
    return false;
}

bool loop_detected(const struct loop_scope *scope, const struct pool *pool,
                   const union address *address, struct log_limit *limit)
{
    return report_loop(&(struct trace){scope, .goal = pool}, address, limit);
}

static bool closes_loop(const struct trace *trace, union address target)
{
    return report_loop(trace, &target, NULL);
}

bool config_is_loop_free(const struct loop_scope *scope)
{
    for (size_t index = 0; index < scope->snapshot->pool_count; index++) {
        const struct pool *pool = scope->snapshot->pools[index];

        if (any_member(&(struct trace){scope, .goal = pool, .is_literal_only = true},
                       memberships_find(scope->memberships, pool->name), closes_loop))
            return false;
    }
    return true;
}
