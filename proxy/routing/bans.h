/* The networks that an operator has banned. They apply to all listeners, and are no part of the
 * config. Only the control thread changes them. Times are from clock_now(). */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "net/peer.h"

#define MOST_BANS 100000

/* One banned network. */
struct ban {
    struct prefix prefix; /* IPv4 or IPv6 */
    int64_t since;
    int64_t until; /* or NEVER */
};

/* All the bans, and some that have run out and were not removed yet. */
struct bans {
    _Atomic int64_t last_until; /* no ban lasts longer */
    int64_t first_until;        /* none runs out sooner */
    pthread_rwlock_t lock;      /* the control thread reads without it */
    struct ban *items;          /* in the order of prefix_compare() */
    size_t count;
    uint32_t with_length[2][129]; /* how many there are, by "is IPv6" and by prefix length */
};

/* Makes an empty list. */
void bans_open(struct bans *bans);
/* Frees the list, once no other thread uses it. */
void bans_close(struct bans *bans);

/* Adds a ban, or changes the end of the one with that very prefix. Returns 0, -ENOSPC if there are
 * MOST_BANS already, or -ENOMEM. */
int bans_add(struct bans *bans, const struct ban *ban, int64_t now);
/* Lifts the ban with that very prefix. False if none is in force. */
bool bans_remove(struct bans *bans, const struct prefix *prefix, int64_t now);
/* The first ban in force that sorts after the prefix, or NULL. The prefix of all zeroes gives the
 * first of all. This and the next are for the control thread, and last until the next change. */
const struct ban *bans_after(const struct bans *bans, const struct prefix *prefix, int64_t now);
/* The widest ban in force that contains the whole network, or NULL. */
const struct ban *bans_covering(const struct bans *bans, const struct prefix *network, int64_t now);

/* Whether any ban may be in force. For any thread; it takes no lock. */
static inline bool bans_exist(const struct bans *bans, int64_t now)
{
    return now < bans->last_until;
}

/* Whether a ban in force contains the client. For any thread. */
bool bans_contain(struct bans *bans, const struct peer *client, int64_t now);
