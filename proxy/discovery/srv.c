/* SRV records (RFC 2782). Each target is followed as a name of its own. */
#include <arpa/nameser.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/name_map.h"
#include "base/reservation.h"
#include "base/text.h"
#include "discovery/discovery.h"

/* A merge goes through every target, so a large set gathers answers for longer first. */
#define TARGETS_PER_MERGE_MS 50
#define KEY_SIZE (HOST_SIZE + sizeof("65535:"))

struct srv_target {
    struct watch watch;
    struct srv *srv;
    struct found_set found;
    bool is_listed;
    bool has_concluded;
    const char *problem;
    uint16_t port;
    uint16_t priority;
    uint16_t weight;
    LIST_ENTRY(srv_target) link;
    char host[HOST_SIZE];
};

struct srv {
    struct lookup lookup;
    struct watch *watch;
    struct event *merge; /* one report for the answers of many targets */
    LIST_HEAD(, srv_target) targets;
    struct name_map by_key;
    size_t target_count;
    size_t newcomers; /* targets without a first result */
    bool has_changed;
    const char *problem;
};

static void merge_soon(struct srv *srv)
{
    int64_t delay = (int64_t)(srv->target_count / TARGETS_PER_MERGE_MS);

    if (srv->newcomers > 0 || evtimer_pending(srv->merge, NULL))
        return;
    if (delay == 0 || !clock_arm(srv->merge, delay))
        event_active(srv->merge, EV_TIMEOUT, 0);
}

static const char *key_of(const char *host, uint16_t port, char key[KEY_SIZE])
{
    snprintf(key, KEY_SIZE, "%u:%.*s", port, HOST_SIZE - 1, host);
    host_name_normalise(key);
    return key;
}

static bool is_same_set(const struct found_set *set, const struct found *found, size_t count)
{
    for (size_t index = 0; set->count == count && index < count; index++)
        if (!address_equal(&set->items[index].address, &found[index].address))
            return false;
    return set->count == count;
}

static void on_target_report(struct watch *watch, struct found *found, size_t count)
{
    struct srv_target *target = CONTAINER_OF(watch, struct srv_target, watch);
    struct found_set copy = {0};

    if (is_same_set(&target->found, found, count))
        return;
    while (copy.count < count && found_set_add(&copy, found[copy.count]))
        continue;
    free(copy.count < count ? copy.items : target->found.items);
    if (copy.count < count)
        return;
    target->found = copy;
    target->srv->has_changed = true;
}

static void on_target_conclusion(struct watch *watch, const char *problem)
{
    struct srv_target *target = CONTAINER_OF(watch, struct srv_target, watch);

    target->srv->newcomers -= !target->has_concluded;
    target->has_concluded = true;
    target->problem = problem;
    merge_soon(target->srv);
}

static void remove_target(struct srv_target *target)
{
    char key[KEY_SIZE];

    name_map_set(&target->srv->by_key, key_of(target->host, target->port, key), NULL);
    target->srv->target_count--;
    target->srv->newcomers -= !target->has_concluded;
    LIST_REMOVE(target, link);
    watch_stop(&target->watch);
    free(target->found.items);
    free(target);
}

static struct srv_target *add_target(struct srv *srv, const struct ares_srv_reply *record,
                                     const char *key)
{
    struct srv_target *target = reservation_allocate(USE_POOLS, 1, sizeof(*target));
    char absolute[HOST_SIZE + 1];

    if (!target)
        return NULL;
    *target = (struct srv_target){
        .watch = {srv->watch->resolver, on_target_report, .conclude = on_target_conclusion},
        .srv = srv,
        .port = record->port,
    };
    snprintf(target->host, sizeof(target->host), "%s", record->host);
    snprintf(absolute, sizeof(absolute), "%s.", target->host);
    LIST_INSERT_HEAD(&srv->targets, target, link);
    srv->newcomers++;
    srv->target_count++;
    if (name_map_set(&srv->by_key, key, target) &&
        name_watch_start(&target->watch, absolute, target->port))
        return target;
    remove_target(target);
    return NULL;
}

static struct srv_target *take_record(struct srv *srv, const struct ares_srv_reply *record)
{
    char key[KEY_SIZE];
    struct srv_target *target = name_map_get(&srv->by_key, key_of(record->host, record->port, key));

    if (!target && !(target = add_target(srv, record, key)))
        return NULL;
    target->is_listed = true;
    target->priority = record->priority;
    target->weight = record->weight;
    return target;
}

/* A target of "." says that there is no such service. */
static bool is_usable(const struct ares_srv_reply *record)
{
    return record->port != 0 && *record->host && strcmp(record->host, ".") != 0 &&
           text_consists_of(record->host, NAME_CHARACTERS ".-");
}

static void replace_targets(struct srv *srv, const struct ares_srv_reply *records)
{
    struct srv_target *target;

    LIST_FOREACH (target, &srv->targets, link)
        target->is_listed = false;
    for (; records; records = records->next)
        if (is_usable(records) && !take_record(srv, records))
            return; /* without memory, none leaves */
    for (struct srv_target *next = LIST_FIRST(&srv->targets); (target = next);) {
        next = LIST_NEXT(target, link);
        if (!target->is_listed)
            remove_target(target);
    }
    srv->has_changed = true;
}

static void report_all(struct srv *srv)
{
    const struct srv_target *target;
    uint16_t preferred = UINT16_MAX;
    size_t count = 0;

    LIST_FOREACH (target, &srv->targets, link) {
        count += target->found.count;
        preferred = MIN(preferred, target->priority);
    }
    struct found *found = reservation_allocate(USE_POOLS, count + 1, sizeof(*found));
    if (!found)
        return;
    count = 0;
    LIST_FOREACH (target, &srv->targets, link)
        for (size_t index = 0; index < target->found.count; index++)
            found[count++] =
                (struct found){target->found.items[index].address, target->host,
                               MAX(target->weight, 1), (uint32_t)(target->priority - preferred)};
    srv->has_changed = false;
    srv->watch->report(srv->watch, found, count);
    free(found);
}

/* It waits for new targets, so that a backend which only changes its name does not go and come. */
static void on_merge(int fd, short events, void *argument)
{
    struct srv *srv = argument;
    const struct srv_target *target = LIST_FIRST(&srv->targets);
    char problem[TEXT_LINE_SIZE];

    (void)fd, (void)events;
    if (srv->newcomers > 0)
        return;
    if (srv->has_changed)
        report_all(srv);
    while (target && !target->problem)
        target = LIST_NEXT(target, link);
    if (target)
        text_print(problem, "its target %s: %s", target->host, target->problem);
    srv->watch->conclude(srv->watch, srv->problem || !target ? srv->problem : problem);
}

/* c-ares 1.18 does not give the TTLs of SRV records. */
static int64_t shortest_ttl(const unsigned char *reply, int length)
{
    int64_t ttl = INT32_MAX;
    ns_msg message;
    ns_rr record;

    if (ns_initparse(reply, length, &message) < 0)
        return 0;
    for (int index = 0; ns_parserr(&message, ns_s_an, index, &record) == 0; index++)
        ttl = MIN(ttl, ns_rr_ttl(record));
    return ttl;
}

static void on_answer(void *argument, int status, int timeouts, unsigned char *reply, int length)
{
    struct srv *srv = argument;
    struct ares_srv_reply *records = NULL;

    (void)timeouts;
    if (!lookup_resume(&srv->lookup))
        return;
    if (status == ARES_SUCCESS)
        status = ares_parse_srv_reply(reply, length, &records);
    const struct ares_srv_reply *usable = records;
    while (usable && !is_usable(usable))
        usable = usable->next;
    if (status == ARES_SUCCESS && !usable)
        status = ARES_ENODATA;
    if (lookup_finish(&srv->lookup, status, usable ? shortest_ttl(reply, length) : 0))
        replace_targets(srv, usable);
    ares_free_data(records);
    if (status == ARES_EDESTRUCTION)
        return;
    srv->problem = lookup_problem(status);
    merge_soon(srv);
}

static void ask(struct lookup *lookup, ares_channel channel)
{
    ares_search(channel, lookup->name, ns_c_in, ns_t_srv, on_answer,
                CONTAINER_OF(lookup, struct srv, lookup));
}

static void destroy(struct lookup *lookup)
{
    free(CONTAINER_OF(lookup, struct srv, lookup));
}

static bool handles(const char *address)
{
    return config_service_name(address);
}

static bool start(struct watch *watch, const char *address)
{
    struct srv *srv = reservation_allocate(USE_POOLS, 1, sizeof(*srv));

    watch->state = srv;
    if (!srv)
        return false;
    *srv = (struct srv){.lookup = {.ask = ask, .destroy = destroy}, .watch = watch};
    snprintf(srv->lookup.name, sizeof(srv->lookup.name), "%s", config_service_name(address));
    srv->merge = clock_new_timer(resolver_base(watch->resolver), on_merge, srv);
    return srv->merge && lookup_start(&srv->lookup, watch->resolver);
}

static void stop(struct watch *watch)
{
    struct srv *srv = watch->state;

    replace_targets(srv, NULL);
    name_map_clear(&srv->by_key);
    if (srv->merge)
        event_free(srv->merge);
    lookup_stop(&srv->lookup);
}

static void remember(struct watch *watch, const struct found *found)
{
    char host[HOST_SIZE];
    struct ares_srv_reply record = {.host = host,
                                    .priority = (uint16_t)found->rank,
                                    .weight = (uint16_t)found->weight,
                                    .port = address_port(&found->address)};

    snprintf(host, sizeof(host), "%s", found->host ? found->host : "");
    struct srv_target *target = is_usable(&record) ? take_record(watch->state, &record) : NULL;
    if (target && found_set_add(&target->found, (struct found){found->address, .weight = 1}))
        name_discovery.remember(&target->watch, found);
}

const struct discovery srv_discovery = {handles, start, stop, remember};
