/* A hash table of clients, in shards with a lock each. The rate limit is a token bucket, kept as
 * one time for each client. */
#include "routing/client_limits.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "base/util.h"

#define SHARDS 16
#define BUCKETS_PER_SHARD 4096
#define KEY_SIZE 9 /* the kind, and the first 64 bits */
#define MILLISECOND_NS 1000000

/* One IPv4 address or IPv6 /64. */
struct client {
    uint8_t key[KEY_SIZE];
    int64_t sessions;
    /* Each connection moves this on by the interval, and it may lead the clock by the window at
     * most. So a client may spend a window's worth at once. */
    int64_t paid_until_ns;
    int64_t interval_ns; /* at which that was counted */
    struct shard *shard;
    LIST_ENTRY(client) bucket_link;
    TAILQ_ENTRY(client) idle_link;
};

LIST_HEAD(bucket, client);

/* The part of a table that one lock guards. */
struct shard {
    pthread_mutex_t lock;
    TAILQ_HEAD(, client) idle; /* those without a session, longest first */
    size_t idle_count;
    struct bucket buckets[BUCKETS_PER_SHARD];
};

/* The clients of one listener. */
struct client_table {
    _Atomic int64_t max_connections;
    _Atomic int64_t interval_ns;          /* 1/rate; 0 for no limit */
    _Atomic int64_t window_ns;            /* the interval times the burst */
    uint8_t secret[XXH3_SECRET_SIZE_MIN]; /* so that nobody can choose addresses that collide */
    struct shard shards[SHARDS];
};

struct client_table *clients_create(void)
{
    struct client_table *table = reservation_allocate(USE_LISTENERS, 1, sizeof(*table));

    if (!table || getrandom(table->secret, sizeof(table->secret), 0) != sizeof(table->secret)) {
        free(table);
        return NULL;
    }

    for (struct shard *shard = table->shards; shard < table->shards + SHARDS; shard++) {
        pthread_mutex_init(&shard->lock, NULL);
        TAILQ_INIT(&shard->idle);
    }
    return table;
}

void clients_configure(struct client_table *table, const struct per_client_config *config)
{
    struct rate rate =
        config->rate == NEVER ? (struct rate){.count = 1} : config_rate(config->rate);
    int64_t interval_ns = rate.period * MILLISECOND_NS / rate.count;

    table->max_connections = config->max_connections;
    table->interval_ns = interval_ns;
    table->window_ns = interval_ns * (config->burst == CONFIG_AUTO ? rate.count : config->burst);
}

static void forget_idle(struct shard *shard, size_t most_kept, int64_t now_ns)
{
    struct client *next = TAILQ_FIRST(&shard->idle);

    while (next && (shard->idle_count > most_kept || next->paid_until_ns <= now_ns)) {
        struct client *client = next;

        next = TAILQ_NEXT(client, idle_link);
        TAILQ_REMOVE(&shard->idle, client, idle_link);
        shard->idle_count--;
        LIST_REMOVE(client, bucket_link);
        free(client);
    }
}

void clients_destroy(struct client_table *table)
{
    for (size_t index = 0; table && index < SHARDS; index++)
        forget_idle(&table->shards[index], 0, 0);
    free(table);
}

static void make_idle(struct client *client)
{
    TAILQ_INSERT_TAIL(&client->shard->idle, client, idle_link);
    client->shard->idle_count++;
}

static struct client *find_or_add(struct shard *shard, struct bucket *bucket, const uint8_t *key)
{
    struct client *client;

    LIST_FOREACH (client, bucket, bucket_link)
        if (memcmp(client->key, key, KEY_SIZE) == 0)
            return client;
    client = calloc(1, sizeof(*client));
    if (!client)
        return NULL;
    memcpy(client->key, key, KEY_SIZE);
    client->shard = shard;
    LIST_INSERT_HEAD(bucket, client, bucket_link);
    make_idle(client);
    return client;
}

/* The limits as read for one admission. */
struct limits {
    int64_t max_connections;
    int64_t interval_ns;
    int64_t window_ns;
};

/* After a change of the rate, the client owes as many connections as before, up to a burst. Its
 * debt in time could otherwise shut it out for hours under a faster rate. */
static void convert_debt(const struct limits *limits, struct client *client, int64_t now_ns)
{
    if (client->paid_until_ns > now_ns && client->interval_ns > 0) {
        double owed = (double)(client->paid_until_ns - now_ns) / (double)client->interval_ns;

        client->paid_until_ns =
            now_ns + (int64_t)MIN(owed * (double)limits->interval_ns, (double)limits->window_ns);
    }
    client->interval_ns = limits->interval_ns;
}

static enum client_verdict judge(const struct limits *limits, struct client *client, int64_t now_ns)
{
    if (limits->interval_ns > 0 && client->interval_ns != limits->interval_ns)
        convert_debt(limits, client, now_ns);
    int64_t paid_until_ns = MAX(client->paid_until_ns, now_ns) + limits->interval_ns;

    if (client->sessions >= limits->max_connections)
        return CLIENT_AT_CAP;
    if (limits->interval_ns > 0 && paid_until_ns - now_ns > limits->window_ns)
        return CLIENT_TOO_FAST;
    client->paid_until_ns = paid_until_ns;
    if (client->sessions++ == 0) {
        TAILQ_REMOVE(&client->shard->idle, client, idle_link);
        client->shard->idle_count--;
    }
    return CLIENT_ADMITTED;
}

static enum client_verdict admit(struct client_table *table, const struct limits *limits,
                                 const struct peer *peer, int64_t now, struct client **client)
{
    uint8_t key[KEY_SIZE] = {peer->kind};
    int64_t now_ns = now * MILLISECOND_NS;

    memcpy(key + 1, peer->ip, KEY_SIZE - 1);
    uint64_t hash = XXH3_64bits_withSecret(key, KEY_SIZE, table->secret, sizeof(table->secret));
    struct shard *shard = &table->shards[hash % SHARDS];

    pthread_mutex_lock(&shard->lock);
    forget_idle(shard, CLIENTS_REMEMBERED / SHARDS, now_ns);
    struct client *found =
        find_or_add(shard, &shard->buckets[hash / SHARDS % BUCKETS_PER_SHARD], key);
    enum client_verdict verdict = found ? judge(limits, found, now_ns) : CLIENT_NO_MEMORY;
    pthread_mutex_unlock(&shard->lock);
    if (verdict == CLIENT_ADMITTED)
        *client = found;
    return verdict;
}

enum client_verdict clients_admit(struct client_table *table, const struct peer *peer, int64_t now,
                                  struct client **client)
{
    return admit(table,
                 &(struct limits){table->max_connections, table->interval_ns, table->window_ns},
                 peer, now, client);
}

struct client *clients_inherit(struct client_table *table, const struct peer *peer)
{
    struct client *client = NULL;

    admit(table, &(struct limits){.max_connections = NEVER}, peer, 0, &client);
    return client;
}

void clients_leave(struct client *client)
{
    struct shard *shard = client->shard;

    pthread_mutex_lock(&shard->lock);
    if (--client->sessions == 0)
        make_idle(client);
    pthread_mutex_unlock(&shard->lock);
}
