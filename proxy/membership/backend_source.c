/* Adds and removes members as discovery reports addresses. A source that a reload has prepared
 * changes nothing that serves until activate(). */
#include "membership/backend_source.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "base/text.h"
#include "check/check.h"
#include "membership/health.h"

static const char *member_name(const struct backend_source *source,
                               const struct backend_config *config, const struct member *member,
                               char name[TEXT_LINE_SIZE])
{
    char address[ADDRESS_TEXT_SIZE];

    if (watch_is_fixed(&source->watch))
        return config->label;
    snprintf(name, TEXT_LINE_SIZE, "%s/%s", config->label,
             address_format(&member->backend->address, address));
    return name;
}

/* Interns the name that a certificate must have: as discovery gave it, or else as it is written.
 * NULL if out of memory. */
static const char *intern_host(struct member *member, const struct backend_config *config)
{
    struct endpoint written = {.host = "localhost"};
    char host[HOST_SIZE];

    if (!member->found_host && member->backend->address.any.sa_family != AF_UNIX)
        endpoint_parse(&written, config->address.text);
    host_strip(member->found_host ?: written.host, host, sizeof(host));
    return name_intern(&member->backend->names, host);
}

static void apply_host(struct member *member)
{
    if (member->membership->config->tls)
        member->backend->host = intern_host(member, member->source->config);
}

static void apply_settings(struct member *member)
{
    const struct backend_config *config = member->source->config;
    struct backend *backend = member->backend;
    bool is_fixed = watch_is_fixed(&member->source->watch);
    char address[ADDRESS_TEXT_SIZE];
    char text[TEXT_LINE_SIZE];

    address_format(&backend->address, address);
    const char *name = member_name(member->source, config, member, text);
    if (strcmp(backend->name, name) != 0) /* a reply may have listed another under the new name */
        member->due_in = 0;
    backend_rename(backend, name);
    apply_host(member);
    const char *identity = is_fixed && config->name.text ? config->label : address;
    backend->seed = XXH3_64bits(identity, strlen(identity));
    backend->max_connections = config->max_connections;
    backend->eject_after = member->membership->pool->eject_after;
    /* A server that was up as a replica must not get the writes of a pool that wants a primary. */
    const struct check_config *check = member->membership->config->check;
    uint64_t question = check_question(check, config);
    if (!check || (member->question != question && member->question != QUESTION_UNSTATED))
        health_reset(member);
    member->question = question;
}

/* Reuses a departed member if there is one, so that the sessions it still has count against its
 * cap. NULL if out of memory. */
static struct member *find_or_create(const struct backend_source *source,
                                     const union address *address)
{
    return member_find_departed(source->membership, address, source->config->address.text)
               ?: member_find_departed(source->membership, address, NULL)
               ?: member_create(source->membership, "", address, &(struct member){0});
}

static void add_member(struct backend_source *source, struct member *member)
{
    struct membership *membership = source->membership;
    bool is_inherited = member_comes_from(member, membership, source->config->address.text);
    bool has_stayed = is_inherited || member->may_return;
    /* In a takeover, release 0.1.0 tells only the health. */
    bool has_role =
        member->has_role || (member->question == QUESTION_UNSTATED && member->health == HEALTH_UP);

    member_join(member, source);
    /* Only a member with sessions is remembered while away, and that must make no difference. */
    if (!has_stayed) {
        member->admin_state = ADMIN_ENABLED;
        member->admin_weight = 0;
        member->timed_state = NULL;
    }
    if (!is_inherited) {
        health_reset(member);
        member->is_ejected = false;
        member->ejected_until = member->ejected_for = 0;
        member->ramp_since = membership->is_settled ? clock_now() : 0;
    }
    member->has_role = has_stayed && has_role;
    apply_settings(member);
    if (membership->is_settled && !is_inherited)
        log_info("backend %s joins pool %s", member->backend->name, membership->upstream->name);
    membership_mark_dirty(membership);
}

/* Adds a member for a new address. NULL if that would make a loop, or if out of memory. */
static struct member *add_found(struct backend_source *source, const struct found *found)
{
    struct membership *membership = source->membership;

    if (membership->memberships->leads_back(membership->memberships, membership->pool,
                                            &found->address))
        return NULL;
    struct member *member = find_or_create(source, &found->address);
    if (member)
        add_member(source, member);
    return member;
}

static void apply_found(struct member *member, const struct found *found)
{
    bool is_renamed = text_replace(&member->found_host, found->host);

    if (member->found_weight != found->weight || member->found_rank != found->rank ||
        member->found_siblings != found->siblings)
        membership_mark_dirty(member->membership);
    member->found_weight = found->weight;
    member->found_rank = found->rank;
    member->found_siblings = found->siblings;
    if (is_renamed)
        apply_host(member);
    if (is_renamed || !member->check)
        health_start_check(member);
}

static int compare_found(const void *first_found, const void *second_found)
{
    const struct found *first = first_found;
    const struct found *second = second_found;
    int order = address_compare(&first->address, &second->address);

    if (order == 0 && first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return order || !first->host || !second->host ? order : strcmp(first->host, second->host);
}

static void remove_member(struct member *member)
{
    log_info("backend %s leaves pool %s", member->backend->name,
             member->membership->upstream->name);
    member_depart(member);
}

/* Merges the reported addresses with the members, both in the order of their addresses. */
static void on_report(struct watch *watch, struct found *found, size_t count)
{
    struct backend_source *source = CONTAINER_OF(watch, struct backend_source, watch);
    struct member **members = reservation_allocate(USE_POOLS, count + 1, sizeof(struct member *));
    size_t old = 0;
    size_t kept = 0;

    if (!members)
        return;
    if (count > 1)
        qsort(found, count, sizeof(*found), compare_found);
    for (const struct found *next = found; count > 0 && next < found + count; next++) {
        int order = 1;

        if (next > found && address_equal(&next->address, &next[-1].address))
            continue;
        while (old < source->member_count &&
               (order = address_compare(&source->members[old]->backend->address, &next->address)) <
                   0)
            remove_member(source->members[old++]);
        members[kept] = order == 0 ? source->members[old++] : add_found(source, next);
        if (members[kept])
            apply_found(members[kept++], next);
    }
    while (old < source->member_count)
        remove_member(source->members[old++]);
    free(source->members);
    source->members = members;
    source->member_count = kept;
}

static void on_conclusion(struct watch *watch, const char *problem)
{
    struct backend_source *source = CONTAINER_OF(watch, struct backend_source, watch);
    const char *pool = source->membership->upstream->name;
    bool had_problem = source->problem;

    if ((!source->has_concluded || (!source->has_answer && !problem)) && !source->is_new)
        membership_mark_dirty(source->membership);
    source->has_concluded = true;
    source->has_answer |= !problem;
    text_replace(&source->problem, problem);
    if (!had_problem)
        source->problem_since = clock_now();
    if (problem && !had_problem)
        log_warn("cannot resolve %s of pool %s: %s; trying on%s", source->config->address.text,
                 pool, problem, source->member_count ? ", with the last addresses meanwhile" : "");
    else if (!problem && had_problem)
        log_info("%s of pool %s resolves again", source->config->address.text, pool);
}

/* After a takeover, the addresses that the old process had resolved serve until the first
 * answer. */
static void inherit_addresses(struct backend_source *source)
{
    struct found_set found = {0};
    bool is_whole = true;

    for (struct member *member = NULL;
         is_whole && (member = member_next_inherited(source->membership,
                                                     source->config->address.text, member));) {
        struct found one = {member->backend->address, member->found_host, member->found_weight,
                            member->found_rank, member->found_siblings};

        is_whole = found_set_add(&found, one);
        if (source->watch.kind->remember)
            source->watch.kind->remember(&source->watch, &one);
    }
    if (is_whole && found.count > 0) {
        on_report(&source->watch, found.items, found.count);
        source->has_concluded = source->has_answer = true;
    }
    free(found.items);
}

/* Only a fixed address is reported while its source is new. */
static void on_early_report(struct watch *watch, struct found *found, size_t count)
{
    struct backend_source *source = CONTAINER_OF(watch, struct backend_source, watch);

    source->members =
        count > 0 ? reservation_allocate(USE_POOLS, 1, sizeof(struct member *)) : NULL;
    source->prepared_member = source->members ? find_or_create(source, &found->address) : NULL;
    if (source->prepared_member)
        member_forbid_reuse(source->prepared_member);
}

struct backend_source *backend_source_create(struct membership *membership,
                                             const struct backend_config *config)
{
    struct backend_source *source = reservation_allocate(USE_POOLS, 1, sizeof(*source));

    if (!source)
        return NULL;
    *source = (struct backend_source){
        .watch = {membership->memberships->resolver, on_early_report, .conclude = on_conclusion},
        .membership = membership,
        .config = config,
        .is_new = true};
    if (watch_start(&source->watch, config->address.text) &&
        (source->prepared_member || !watch_is_fixed(&source->watch)))
        return source;
    backend_source_destroy(source);
    return NULL;
}

bool backend_source_prepare(struct backend_source *source, const struct pool_config *pool,
                            const struct backend_config *config)
{
    char name[TEXT_LINE_SIZE];

    for (size_t index = 0; index < (source->prepared_member ? 1 : source->member_count); index++) {
        struct member *member = source->prepared_member ?: source->members[index];

        if (!name_intern(&member->backend->names, member_name(source, config, member, name)) ||
            (pool->tls && !intern_host(member, config)) ||
            !health_prepare_check(member, pool, config,
                                  source->prepared_member ? NULL : member->found_host))
            return false;
    }
    return true;
}

void backend_source_allow_reuse(struct backend_source *source)
{
    for (size_t index = 0; index < source->member_count; index++)
        member_allow_reuse(source->members[index]);
}

static void activate(struct backend_source *source)
{
    struct member *member = source->prepared_member;

    source->is_new = false;
    source->prepared_member = NULL;
    source->created_at = clock_now();
    source->watch.report = on_report;
    if (!member) {
        inherit_addresses(source);
        return;
    }
    source->members[source->member_count++] = member;
    add_member(source, member);
    apply_found(member, &(struct found){.weight = 1});
}

void backend_source_configure(struct backend_source *source, const struct backend_config *config)
{
    source->config = config;
    for (size_t index = 0; index < source->member_count; index++) {
        apply_settings(source->members[index]);
        health_start_check(source->members[index]);
    }
    if (source->is_new)
        activate(source);
}

void backend_source_remove_loops(struct backend_source *source)
{
    struct memberships *memberships = source->membership->memberships;

    for (size_t index = source->member_count; !watch_is_fixed(&source->watch) && index-- > 0;) {
        struct member **place = &source->members[index];

        if (!memberships->leads_back(memberships, source->membership->pool,
                                     &(*place)->backend->address))
            continue;
        remove_member(*place);
        memmove(place, place + 1, (--source->member_count - index) * sizeof(struct member *));
    }
}

void backend_source_cancel(struct backend_source *source)
{
    for (size_t index = 0; index < source->member_count; index++) {
        member_forbid_reuse(source->members[index]);
        health_cancel_check(source->members[index]);
    }
}

/* If nothing else holds the member, it was made for the reload that is being cancelled. */
static void cancel_prepared_member(struct member *member)
{
    health_cancel_check(member);
    if (!member->source && member->backend->references == 1)
        member_destroy(member);
    else if (!member->source)
        member_allow_reuse(member);
}

void backend_source_destroy(struct backend_source *source)
{
    watch_stop(&source->watch);
    if (source->prepared_member)
        cancel_prepared_member(source->prepared_member);
    for (size_t index = 0; index < source->member_count; index++)
        member_depart(source->members[index]);
    free(source->members);
    free(source->problem);
    free(source);
}
