/* A sorted array that changes in place, so that one more ban costs no rebuild. Bans that have run
 * out are passed over by look-ups, and removed at the next change. */
#include "routing/bans.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/memory_budget.h"
#include "base/util.h"

void bans_open(struct bans *bans)
{
    *bans = (struct bans){.first_until = NEVER, .lock = PTHREAD_RWLOCK_INITIALIZER};
}

void bans_close(struct bans *bans)
{
    free(bans->items);
}

/* How many bans sort before the prefix. */
static size_t position_of(const struct bans *bans, const struct prefix *prefix)
{
    size_t first = 0;

    for (size_t left = bans->count; left > 0;) {
        bool is_later = prefix_compare(&bans->items[first + left / 2].prefix, prefix) < 0;

        first += is_later ? left / 2 + 1 : 0;
        left = (left - is_later) / 2;
    }
    return first;
}

static struct ban *find(const struct bans *bans, const struct prefix *prefix)
{
    size_t index = position_of(bans, prefix);

    return index < bans->count && prefix_compare(&bans->items[index].prefix, prefix) == 0
               ? &bans->items[index]
               : NULL;
}

static uint32_t *count_with_length(struct bans *bans, const struct prefix *prefix)
{
    return &bans->with_length[prefix->kind == PEER_IPV6][prefix->length];
}

/* Needs the write lock. */
static void remove_expired(struct bans *bans, int64_t now)
{
    int64_t last_until = 0;
    size_t kept = 0;

    if (now < bans->first_until)
        return;
    bans->first_until = NEVER;
    for (size_t index = 0; index < bans->count; index++) {
        struct ban ban = bans->items[index];

        if (ban.until <= now) {
            --*count_with_length(bans, &ban.prefix);
            continue;
        }
        bans->items[kept++] = ban;
        bans->first_until = MIN(bans->first_until, ban.until);
        last_until = MAX(last_until, ban.until);
    }
    bans->count = kept;
    bans->last_until = last_until;
}

/* Needs the write lock. The array may double, which must fit in the memory budget. */
static int insert(struct bans *bans, const struct ban *ban)
{
    size_t index = position_of(bans, &ban->prefix);

    if (bans->count == MOST_BANS)
        return -ENOSPC;
    struct ban *items = (int64_t)(bans->count * sizeof(*ban)) <= memory_budget_available()
                            ? array_grow(bans->items, bans->count, sizeof(*ban))
                            : NULL;
    if (!items)
        return -ENOMEM;
    memmove(items + index + 1, items + index, (bans->count++ - index) * sizeof(*ban));
    items[index] = *ban;
    bans->items = items;
    ++*count_with_length(bans, &ban->prefix);
    return 0;
}

int bans_add(struct bans *bans, const struct ban *ban, int64_t now)
{
    pthread_rwlock_wrlock(&bans->lock);
    remove_expired(bans, now);
    struct ban *known = find(bans, &ban->prefix);
    int error = known ? 0 : insert(bans, ban);
    if (known)
        known->until = ban->until;
    if (!error) {
        bans->first_until = MIN(bans->first_until, ban->until);
        bans->last_until = MAX(bans->last_until, ban->until);
    }
    if (known) { /* it may have been the one that lasted longest */
        bans->first_until = now;
        remove_expired(bans, now);
    }
    pthread_rwlock_unlock(&bans->lock);
    return error;
}

bool bans_remove(struct bans *bans, const struct prefix *prefix, int64_t now)
{
    const struct ban *ban = find(bans, prefix);

    return ban && now < ban->until && bans_add(bans, &(struct ban){*prefix, now, now}, now) == 0;
}

const struct ban *bans_after(const struct bans *bans, const struct prefix *prefix, int64_t now)
{
    for (size_t index = position_of(bans, prefix); index < bans->count; index++) {
        const struct ban *ban = &bans->items[index];

        if (now < ban->until && prefix_compare(&ban->prefix, prefix) > 0)
            return ban;
    }
    return NULL;
}

const struct ban *bans_covering(const struct bans *bans, const struct prefix *network, int64_t now)
{
    struct peer start = {.kind = network->kind};

    memcpy(start.ip, network->ip, sizeof(start.ip));
    for (unsigned length = 0; length <= network->length; length++) {
        if (bans->with_length[network->kind == PEER_IPV6][length] == 0)
            continue;
        struct prefix wider = prefix_around(&start, (uint8_t)length);
        const struct ban *ban = find(bans, &wider);
        if (ban && now < ban->until)
            return ban;
    }
    return NULL;
}

bool bans_contain(struct bans *bans, const struct peer *client, int64_t now)
{
    struct prefix host = prefix_around(client, (uint8_t)(8 * peer_ip_size(client->kind)));

    pthread_rwlock_rdlock(&bans->lock);
    bool is_banned = bans_covering(bans, &host, now);
    pthread_rwlock_unlock(&bans->lock);
    return is_banned;
}
