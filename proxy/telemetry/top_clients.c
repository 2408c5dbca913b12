/*
 * A keyed hash gives each client a set of a few places, and each set runs the Space-Saving
 * algorithm: a newcomer replaces the client of the lowest rank, and starts from that rank. So a
 * client with more than one place's share of its set's activity is never replaced, however many
 * addresses pass through. Only the rank is inherited: the counts start at zero, so that nobody is
 * charged with what another did.
 */
#include "telemetry/top_clients.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

#include "base/util.h"

#define SETS 128
#define PLACES 8                   /* in a set */
#define CONNECTION_RANK (64 * KIB) /* a connection or a refusal ranks as this many bytes */
#define EXACT_PER_SECOND 2000
#define SAMPLE_ONE_IN 16

/* The arrays are apart so that a search reads few cache lines. */
struct client_set {
    uint64_t bits[PLACES];
    uint8_t kinds[PLACES];
    int64_t ranks[PLACES];
    struct client_activity activities[PLACES];
};

/* The counts of one period. */
struct period {
    int64_t number;
    bool is_used; /* until then it needs no clearing, and its pages take no memory */
    bool is_estimated;
    struct client_set sets[SETS];
};

struct top_clients {
    uint64_t seed;  /* so that nobody can choose addresses that share a set */
    int64_t second; /* in which `asked` was counted */
    int64_t asked;  /* calls of top_clients_sample() */
    struct period periods[2];
};

struct client_key client_key_of(const struct peer *peer)
{
    struct client_key key = {.kind = peer->kind};

    memcpy(&key.bits, peer->ip, sizeof(key.bits));
    return key;
}

struct prefix client_key_prefix(struct client_key key)
{
    struct prefix prefix = {.kind = key.kind,
                            .length = (uint8_t)(8 * MIN(peer_ip_size(key.kind), sizeof(key.bits)))};

    memcpy(prefix.ip, &key.bits, sizeof(key.bits));
    return prefix;
}

void client_activity_add(struct client_activity *total, const struct client_activity *more)
{
    total->opened += more->opened;
    total->refused += more->refused;
    total->bytes[0] += more->bytes[0];
    total->bytes[1] += more->bytes[1];
}

struct top_clients *top_clients_create(void)
{
    struct top_clients *table = calloc(1, sizeof(*table));

    if (table && getrandom(&table->seed, sizeof(table->seed), 0) == sizeof(table->seed))
        return table;
    free(table);
    return NULL;
}

static struct period *present_period(struct top_clients *table, int64_t now)
{
    int64_t number = now / TOP_CLIENTS_PERIOD_MS;
    struct period *period = &table->periods[number % 2];

    if (period->is_used && period->number != number)
        memset(period, 0, sizeof(*period));
    period->is_used = true;
    period->number = number;
    return period;
}

static size_t take_place(struct period *period, struct client_set *set, struct client_key key)
{
    size_t lowest = 0;

    for (size_t place = 0; place < PLACES; place++) {
        if (set->bits[place] == key.bits && set->kinds[place] == key.kind)
            return place;
        if (set->ranks[place] < set->ranks[lowest])
            lowest = place;
    }
    period->is_estimated |= set->kinds[lowest] != PEER_ANY;
    set->bits[lowest] = key.bits;
    set->kinds[lowest] = key.kind;
    set->activities[lowest] = (struct client_activity){0};
    return lowest;
}

void top_clients_add(struct top_clients *table, const struct peer *client,
                     const struct client_activity *activity, int64_t now)
{
    struct period *period = present_period(table, now);
    struct client_key key = client_key_of(client);
    struct client_set *set =
        &period->sets[XXH3_64bits_withSeed(&key.bits, sizeof(key.bits), table->seed) % SETS];
    size_t place = take_place(period, set, key);

    client_activity_add(&set->activities[place], activity);
    set->ranks[place] += (int64_t)(activity->opened + activity->refused) * CONNECTION_RANK +
                         activity->bytes[0] + activity->bytes[1];
}

/* The choice is random, since every sixteenth could always be the same one of clients that take
 * turns. */
uint8_t top_clients_sample(struct top_clients *table, int64_t now)
{
    if (table->second != now / 1000)
        table->asked = 0;
    table->second = now / 1000;
    if (++table->asked <= EXACT_PER_SECOND)
        return 1;
    present_period(table, now)->is_estimated = true;
    int64_t draw[] = {table->second, table->asked};
    return XXH3_64bits_withSeed(draw, sizeof(draw), table->seed) % SAMPLE_ONE_IN ? 0
                                                                                 : SAMPLE_ONE_IN;
}

bool top_clients_read(const struct top_clients *table, int64_t now,
                      void (*take)(void *context, struct client_key key,
                                   const struct client_activity *activity),
                      void *context)
{
    bool is_exact = true;

    for (const struct period *period = table->periods; period < table->periods + 2; period++) {
        if (period->number * TOP_CLIENTS_PERIOD_MS < top_clients_since(now))
            continue;
        is_exact &= !period->is_estimated;
        for (const struct client_set *set = period->sets; set < period->sets + SETS; set++)
            for (size_t place = 0; place < PLACES; place++)
                if (set->kinds[place] != PEER_ANY)
                    take(context, (struct client_key){set->bits[place], set->kinds[place]},
                         &set->activities[place]);
    }
    return is_exact;
}

int64_t top_clients_since(int64_t now)
{
    return (now / TOP_CLIENTS_PERIOD_MS - 1) * TOP_CLIENTS_PERIOD_MS;
}
