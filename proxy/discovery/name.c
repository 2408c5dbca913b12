/*
 * The A and AAAA records of a host name, or its lines in the hosts file.
 *
 * c-ares asks for both families at once, and hides the failure of one behind the answer to the
 * other, which may then come from the next search domain. So before all of a family's addresses are
 * dropped, that family is asked for by itself.
 */
#include <stdlib.h>
#include <string.h>

#include "base/reservation.h"
#include "base/util.h"
#include "discovery/discovery.h"

#define IPV6_ONLY_TTL_S 4

static const int families[] = {AF_INET, AF_INET6};

struct name {
    struct lookup lookup;
    struct watch *watch;
    uint16_t port;
    struct found_set good;

    /* The round under way. */
    struct found_set fresh;
    int status;
    int64_t ttl;
    size_t confirming; /* 1 + an index in `families`; 0 for the first query */
};

static bool has_family(const struct found_set *set, int family)
{
    for (size_t index = 0; index < set->count; index++)
        if (set->items[index].address.any.sa_family == family)
            return true;
    return false;
}

static void add(struct name *name, const union address *address)
{
    if (!found_set_add(&name->fresh, (struct found){*address, .weight = 1}))
        name->status = ARES_ENOMEM;
}

static union address address_of(const struct name *name, const struct ares_addrinfo_node *node)
{
    union address address;

    memset(&address, 0, sizeof(address));
    memcpy(&address, node->ai_addr, node->ai_addrlen);
    address_set_port(&address, name->port);
    return address;
}

static void take_answer(struct name *name, int status, const struct ares_addrinfo *answer)
{
    name->status = status == ARES_SUCCESS && !answer->nodes ? ARES_ENODATA : status;
    name->ttl = INT32_MAX;
    if (name->status != ARES_SUCCESS)
        return;
    for (const struct ares_addrinfo_cname *alias = answer->cnames; alias; alias = alias->next)
        name->ttl = MIN(name->ttl, alias->ttl);
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next) {
        union address address = address_of(name, node);

        name->ttl = MIN(name->ttl, node->ai_ttl);
        add(name, &address);
    }
}

static bool lists(const struct name *name, const struct ares_addrinfo *answer,
                  const union address *wanted)
{
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next) {
        union address address = address_of(name, node);

        if (address_equal(&address, wanted))
            return true;
    }
    return false;
}

static bool is_confirmed(const struct name *name, int status, const struct ares_addrinfo *answer,
                         const union address *address)
{
    return address->any.sa_family == families[name->confirming - 1] && !lookup_is_empty(status) &&
           (status != ARES_SUCCESS || lists(name, answer, address));
}

/* It adds no new address: by itself, a family may match in another search domain. */
static void take_confirmation(struct name *name, int status, const struct ares_addrinfo *answer)
{
    bool was_replaced = has_family(&name->fresh, families[name->confirming - 1]);
    size_t kept = 0;

    for (size_t index = 0; index < name->good.count; index++)
        kept += is_confirmed(name, status, answer, &name->good.items[index].address);
    if (kept == 0 && (was_replaced || lookup_is_empty(status)))
        return;
    if (was_replaced) /* by an answer that cannot be believed */
        name->fresh.count = 0;
    for (size_t index = 0; index < name->good.count; index++)
        if (was_replaced || is_confirmed(name, status, answer, &name->good.items[index].address))
            add(name, &name->good.items[index].address);
    name->ttl = 0;
    if (lookup_is_empty(name->status) && name->fresh.count > 0)
        name->status = status;
}

static bool keeps_any(const struct name *name, int family)
{
    for (size_t old = 0; old < name->good.count; old++)
        for (size_t index = 0; index < name->fresh.count; index++)
            if (name->good.items[old].address.any.sa_family == family &&
                address_equal(&name->good.items[old].address, &name->fresh.items[index].address))
                return true;
    return false;
}

static bool needs_confirmation(struct name *name)
{
    if (resolver_family(name->lookup.resolver) != AF_UNSPEC ||
        (name->status != ARES_SUCCESS && !lookup_is_empty(name->status)))
        return false;
    while (name->confirming < ARRAY_SIZE(families)) {
        int family = families[name->confirming++];

        if (has_family(&name->good, family) && !keeps_any(name, family))
            return true;
    }
    return false;
}

static void finish_round(struct name *name)
{
    /* With no earlier A record to confirm, that query may have failed unseen. */
    if (resolver_family(name->lookup.resolver) == AF_UNSPEC && !has_family(&name->fresh, AF_INET))
        name->ttl = MIN(name->ttl, IPV6_ONLY_TTL_S);
    bool replaces = lookup_finish(&name->lookup, name->status, name->ttl);

    free(replaces ? name->good.items : name->fresh.items);
    if (replaces)
        name->good = name->fresh;
    name->fresh = (struct found_set){0};
    name->confirming = 0;
    if (replaces)
        name->watch->report(name->watch, name->good.items, name->good.count);
    if (name->status != ARES_EDESTRUCTION)
        name->watch->conclude(name->watch, lookup_problem(name->status));
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *answer)
{
    struct name *name = argument;

    (void)timeouts;
    if (lookup_resume(&name->lookup)) {
        (name->confirming ? take_confirmation : take_answer)(name, status, answer);
        if (needs_confirmation(name))
            lookup_ask_again(&name->lookup);
        else
            finish_round(name);
    }
    if (answer)
        ares_freeaddrinfo(answer);
}

static void ask(struct lookup *lookup, ares_channel channel)
{
    struct name *name = CONTAINER_OF(lookup, struct name, lookup);
    struct ares_addrinfo_hints hints = {
        .ai_flags = ARES_AI_NOSORT,
        .ai_family =
            name->confirming ? families[name->confirming - 1] : resolver_family(lookup->resolver),
        .ai_socktype = SOCK_STREAM,
    };

    ares_getaddrinfo(channel, lookup->name, NULL, &hints, on_answer, name);
}

static void destroy(struct lookup *lookup)
{
    struct name *name = CONTAINER_OF(lookup, struct name, lookup);

    free(name->good.items);
    free(name->fresh.items);
    free(name);
}

bool name_watch_start(struct watch *watch, const char *host, uint16_t port)
{
    struct name *name = reservation_allocate(USE_POOLS, 1, sizeof(*name));

    watch->kind = &name_discovery;
    watch->state = name;
    if (!name)
        return false;
    *name = (struct name){.lookup = {.ask = ask, .destroy = destroy}, .watch = watch, .port = port};
    snprintf(name->lookup.name, sizeof(name->lookup.name), "%s", host);
    return lookup_start(&name->lookup, watch->resolver);
}

static bool start(struct watch *watch, const char *address)
{
    struct endpoint endpoint = config_endpoint(&(struct config_text){.text = address});

    return name_watch_start(watch, endpoint.host, endpoint.port);
}

static void stop(struct watch *watch)
{
    lookup_stop(&((struct name *)watch->state)->lookup);
}

static void remember(struct watch *watch, const struct found *found)
{
    found_set_add(&((struct name *)watch->state)->good,
                  (struct found){found->address, .weight = 1});
}

const struct discovery name_discovery = {NULL, start, stop, remember};
