#include "routing/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "routing/balancer.h"

static bool copy_sources(struct pool *pool, const struct pool_config *config)
{
    pool->from_client = config->from_client;
    if (config->from_client || config->source.count == 0)
        return true;
    pool->sources = calloc(config->source.count, sizeof(*pool->sources));
    for (; pool->sources && pool->source_count < config->source.count; pool->source_count++)
        peer_parse(&pool->sources[pool->source_count],
                   config->source.items[pool->source_count].text);
    return pool->sources;
}

struct pool *pool_create(const struct pool_config *config)
{
    size_t name_size = strlen(config->name.text) + 1;
    struct pool *pool = calloc(1, sizeof(*pool) + name_size);

    if (!pool || !copy_sources(pool, config)) {
        free(pool);
        return NULL;
    }
    pool->balancer = balancer_at((size_t)config->balance);
    pool->connect_timeout = config->connect_timeout;
    pool->retries = config->retries;
    pool->send_proxy = (enum send_proxy)config->send_proxy;
    for (size_t index = 0; index < config->forward_tlvs.count; index++)
        pool->forwards_tlv[config->forward_tlvs.items[index]] = true;
    memcpy(pool->name, config->name.text, name_size);
    return pool;
}

int pool_add(struct pool *pool, struct backend *backend, int64_t weight)
{
    struct pool_member *members =
        reallocarray(pool->members, pool->member_count + 1, sizeof(*members));

    if (!members) {
        backend_release(backend);
        return -ENOMEM;
    }
    members[pool->member_count++] = (struct pool_member){backend, weight};
    pool->members = members;
    return 0;
}

int pool_seal(struct pool *pool)
{
    pool->balancer_state = pool->balancer->prepare(pool);
    return pool->balancer_state ? 0 : -ENOMEM;
}

void pool_destroy(struct pool *pool)
{
    for (size_t index = 0; index < pool->member_count; index++)
        backend_release(pool->members[index].backend);
    free(pool->members);
    free(pool->sources);
    free(pool->balancer_state);
    free(pool);
}

static uint64_t bit_of(size_t member)
{
    return UINT64_C(1) << member % 64;
}

bool pool_may_use(const struct pool *pool, size_t member, uint64_t avoid)
{
    return pool->members[member].backend->state == BACKEND_UP && !(avoid & bit_of(member));
}

static bool has_usable(const struct pool *pool, uint64_t avoid)
{
    for (size_t member = 0; member < pool->member_count; member++)
        if (pool_may_use(pool, member, avoid))
            return true;
    return false;
}

bool pool_has_untried(const struct pool *pool, const struct tried *tried)
{
    return has_usable(pool, tried->all);
}

struct backend *pool_pick(const struct pool *pool, struct tried *tried)
{
    uint64_t avoid = tried->all;

    if (avoid && !has_usable(pool, avoid))
        avoid = has_usable(pool, tried->last) ? tried->last : 0;
    ssize_t member = pool->balancer->pick(pool, avoid);
    if (member < 0)
        return NULL;
    tried->last = bit_of((size_t)member);
    tried->all = avoid | tried->last;
    return pool->members[member].backend;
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
