/* How much of the host to use. */
#pragma once

#include "base/util.h"
#include "config/config.h"
#include "host/host.h"

/* The most connections at a time to the admin socket, and to the status port. */
#define ADMIN_CLIENTS 16
#define STATUS_CLIENTS 40

/* The sizes of socket buffers that the memory budget reckons with. */
#define SMALLEST_BUFFER (8 * KIB)
#define LARGEST_BUFFER (64 * MIB)
/* A session's two sockets, with the smallest receive buffer and send queue in each direction. */
#define SMALLEST_SHARE (8 * KIB + 4 * SMALLEST_BUFFER)
/* For a TLS leg: OpenSSL's state and a record that has partly come; and for its handshake. */
#define TLS_LEG_MEMORY (32 * KIB)
#define TLS_HANDSHAKE_MEMORY (64 * KIB)
#define USUAL_FIRST_WINDOW (128 * KIB) /* the kernel's default receive buffer */
#define FAIR_FIRST_WINDOW (32 * KIB)   /* takes the ten segments that a sender starts with */

/* The sizes that the process runs with, with every "auto" resolved. */
struct sizing {
    int64_t workers;
    bool pin_workers;
    int64_t max_connections;
    int64_t descriptors; /* the most that the process can need with these sizes */
    int64_t pipes_per_worker;
    int pipe_size;         /* bytes */
    size_t preread_budget; /* the bytes that each worker may hold for sessions in preread */
    int receive_buffer;    /* of a listening socket, until a worker has it; 0 for the default */
};

/* What the process needs for itself. */
struct own_memory {
    int64_t workers;
    int64_t heap; /* resident bytes, if known */
    int64_t listening_sockets;
};

/* The bytes that the host's memory limit leaves for sessions. */
int64_t sizing_memory_budget(const struct host *host, struct own_memory own);
/* Chooses the sizes for a config on a host. `max_connections` never exceeds what the descriptor
 * limit can serve, whatever the config says. */
struct sizing sizing_choose(const struct config *config, const struct host *host);
