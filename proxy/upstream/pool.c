/* A pick goes through the fallback pools, within each through the priority levels, and within a
 * level starts at the balancer's choice. Backends that are down are tried in a second pass. */
#include "upstream/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "net/socket.h"

static bool copy_sources(struct pool *pool, const struct pool_config *config)
{
    pool->from_client = config->from_client;
    if (config->from_client || config->source.count == 0)
        return true;
    pool->sources = reservation_allocate(USE_POOLS, config->source.count, sizeof(*pool->sources));
    for (; pool->sources && pool->source_count < config->source.count; pool->source_count++)
        peer_parse(&pool->sources[pool->source_count],
                   config->source.items[pool->source_count].text);
    return pool->sources;
}

struct pool *pool_create(const struct pool_config *config, struct upstream *upstream)
{
    struct pool *pool = reservation_allocate(USE_POOLS, 1, sizeof(*pool));
    const char *name = pool ? name_intern(&upstream->names, config->name.text) : NULL;

    if (!name || !copy_sources(pool, config)) {
        free(pool);
        return NULL;
    }
    pool->upstream = upstream_retain(upstream);
    upstream->pools++;
    pool->name = name;
    pool->balancer = balancer_at((size_t)config->balance);
    for (const struct pool_config *link = config; link; link = link->fallback_pool) {
        pool->needs_client |= balancer_at((size_t)link->balance)->needs_client;
        pool->may_use_tls |= link->tls_context != NULL;
        pool->needs_name |= balancer_at((size_t)link->balance)->needs_name;
    }
    pool->when_all_down = (enum when_all_down)config->when_all_down;
    pool->fails_over = pool->balancer->one_at_a_time && config->check;
    pool->connect_timeout = config->connect_timeout;
    pool->retries = config->retries;
    pool->queue_timeout = config->queue_timeout;
    pool->max_queue = config->max_queue;
    pool->eject_after =
        config->eject && !pool->balancer->one_at_a_time ? config->eject->failures : NEVER;
    pool->send_proxy = (enum send_proxy)config->send_proxy;
    pool->tls = tls_context_retain(config->tls_context);
    pool->starttls = (enum starttls)config->starttls;
    pool->opening = (pool->tls != NULL) << 16 | config->starttls << 8 | config->send_proxy;
    pool->sends_tlvs = config->send_tlvs;
    for (size_t index = 0; index < config->forward_tlvs.count; index++)
        pool->forwards_tlv[config->forward_tlvs.items[index]] = true;
    return pool;
}

void pool_destroy(struct pool *pool)
{
    pool->upstream->pools--;
    upstream_release(pool->upstream);
    tls_context_release(pool->tls);
    free(pool->sources);
    free(pool);
}

void upstream_set_backend_set(struct upstream *upstream, struct backend_set *backend_set)
{
    struct backend_set *before = upstream->backend_set;

    pthread_rwlock_wrlock(&upstream->backend_set_lock);
    upstream->backend_set = backend_set;
    pthread_rwlock_unlock(&upstream->backend_set_lock);
    backend_set_destroy(before);
}

/* The control thread makes a backend unusable before it cuts, so a session that gets its slot has
 * read `cuts` before the cut. */
static bool take_slot(struct backend *backend, struct backend_slot *slot)
{
    uint32_t cuts = backend->cuts;

    if (!backend_add_session(backend))
        return false;
    *slot = (struct backend_slot){backend, cuts};
    return true;
}

/* A listed backend that is unusable means a new backend set is on its way, so the client waits
 * too. */
static enum pick_outcome pick_in_level(struct upstream *upstream,
                                       const struct priority_level *level,
                                       const struct request *request, bool may_take_slot,
                                       struct backend_slot *slot)
{
    _Atomic uint64_t *turns = &upstream->turns[request->is_retry];
    ssize_t choice =
        may_take_slot ? upstream->backend_set->balancer->pick(level, request, turns) : -1;
    enum pick_outcome outcome = PICK_ALL_TRIED;
    size_t first = choice >= 0 ? (size_t)choice : *turns;

    for (size_t step = 0; step < level->count; step++) {
        struct backend *backend = level->entries[(first + step) % level->count].backend;

        if (request_has_tried(request, backend))
            continue;
        if (!may_take_slot)
            return PICK_WAIT;
        if (take_slot(backend, slot))
            return PICK_DONE;
        outcome = PICK_WAIT;
    }
    return outcome;
}

enum pick_outcome upstream_pick(struct upstream *upstream, const struct request *request,
                                struct pick_rules rules, struct backend_slot *slot)
{
    bool may_take_slot = rules.first_in_line || upstream->waiting == 0;
    enum pick_outcome outcome = PICK_NONE;

    pthread_rwlock_rdlock(&upstream->backend_set_lock);
    const struct backend_set *backend_set = upstream->backend_set;
    /* For a moment in a reload, the set and the caller may go by different configs. */
    may_take_slot &= backend_set && backend_set->opening == rules.opening;
    if (backend_set && backend_set->is_last_resort == rules.last_resort) {
        for (size_t level = 0; level < backend_set->level_count && outcome > PICK_WAIT; level++)
            outcome =
                pick_in_level(upstream, &backend_set->levels[level], request, may_take_slot, slot);
        if (backend_set->is_pending && outcome == PICK_NONE)
            outcome = PICK_WAIT;
    }
    pthread_rwlock_unlock(&upstream->backend_set_lock);
    return outcome;
}

static struct pick pick_along_fallbacks(const struct pool *pool, const struct request *request,
                                        const struct upstream *served_queue, bool last_resort)
{
    struct pick pick = {.outcome = PICK_NONE};

    for (; pool; pool = pool->fallback) {
        struct pick_rules rules = {last_resort, pool->upstream == served_queue, pool->opening};
        enum pick_outcome outcome = upstream_pick(pool->upstream, request, rules, &pick.slot);

        pick.pool = pool;
        pick.outcome = MIN(pick.outcome, outcome);
        if (outcome <= PICK_WAIT || (outcome == PICK_ALL_TRIED && pool->balancer->one_at_a_time))
            break;
    }
    return pick;
}

struct pick pool_pick(const struct pool *pool, const struct request *request,
                      const struct upstream *served_queue)
{
    struct pick pick = pick_along_fallbacks(pool, request, served_queue, false);

    if (pick.outcome == PICK_NONE)
        pick = pick_along_fallbacks(pool, request, served_queue, true);
    if (pick.outcome == PICK_NONE && pool->when_all_down != ALL_DOWN_REFUSE &&
        !pool->upstream->is_closed)
        return (struct pick){.outcome = PICK_WAIT, .pool = pool};
    return pick;
}

bool source_is_absent(const struct peer *source)
{
    union address address = peer_to_address(source);
    int fd = socket_open(&address);

    if (fd < 0)
        return false;
    int error = socket_bind_source(fd, source, false);
    close(fd);
    return error == -EADDRNOTAVAIL;
}

const char *pool_find_probe_source(const struct pool *pool, const struct backend *backend,
                                   const struct peer **source)
{
    enum peer_kind kind = peer_from_address(&backend->address).kind;
    const char *problem = "the pool's source has no address of its family";

    *source = NULL;
    if (pool->source_count == 0 || kind == PEER_UNIX)
        return NULL;
    for (const struct peer *next = pool->sources; next < pool->sources + pool->source_count;
         next++) {
        if (next->kind != kind)
            continue;
        if (!source_is_absent(next)) {
            *source = next;
            return NULL;
        }
        problem = "the pool's source is not an address of this host";
    }
    return problem;
}

const struct peer *pool_next_source(const struct pool *pool, struct backend *backend)
{
    enum peer_kind kind = peer_from_address(&backend->address).kind;
    size_t count = 0;

    for (size_t index = 0; index < pool->source_count; index++)
        count += pool->sources[index].kind == kind;
    if (count == 0)
        return NULL;
    const struct peer *source = pool->sources;
    for (uint64_t skip = backend->source_turn++ % count; source->kind != kind || skip-- > 0;)
        source++;
    return source;
}
