/*
 * What the busiest clients have done lately, in a table of fixed size that one worker owns. A
 * client is an IPv4 address, an IPv6 /64, or all Unix peers together, as for per-client limits.
 *
 * Time is cut into periods, and the table covers the present one and the one before it.
 */
#pragma once

#include "net/peer.h"

#define TOP_CLIENTS_PERIOD_MS 30000

/* Which client. */
struct client_key {
    uint64_t bits; /* the first bytes of its address */
    uint8_t kind;  /* enum peer_kind; PEER_ANY for none */
};

/* What a client has done. */
struct client_activity {
    uint32_t opened; /* connections, including those that were refused */
    uint32_t refused;
    int64_t bytes[2]; /* by the side that sent them */
};

struct top_clients;

/* The client that the peer belongs to. */
struct client_key client_key_of(const struct peer *peer);
/* The client's network. */
struct prefix client_key_prefix(struct client_key key);
/* Adds `more` to `total`. */
void client_activity_add(struct client_activity *total, const struct client_activity *more);

/* Makes an empty table, which free() frees. NULL if out of memory. */
struct top_clients *top_clients_create(void);
/* Counts what a client has just done. In a full table, it takes the place of a quiet one. */
void top_clients_add(struct top_clients *table, const struct peer *client,
                     const struct client_activity *activity, int64_t now);
/* For a new session whose address takes a system call to learn: how many sessions it stands for.
 * That is 1 up to a rate at which the calls would begin to matter. Beyond it, a random sample gets
 * more, and the others get 0. */
uint8_t top_clients_sample(struct top_clients *table, int64_t now);

/* Calls `take` for each client of each period, so twice for some. Returns whether the counts are
 * exact: no client has lost its place, and nothing was sampled. */
bool top_clients_read(const struct top_clients *table, int64_t now,
                      void (*take)(void *context, struct client_key key,
                                   const struct client_activity *activity),
                      void *context);
/* When the time that top_clients_read() covers began. */
int64_t top_clients_since(int64_t now);
