/* How much of the host to use. */
#pragma once

#include "config/config.h"
#include "control/host.h"

#define ADMIN_CLIENTS 16
#define STATUS_CLIENTS 40

struct sizing {
    int64_t workers;
    bool pin_workers;
    int64_t max_connections;
    int64_t descriptors; /* what all of that can need */
    int64_t pipes_per_worker;
    int pipe_size;
    int64_t memory_budget;
    size_t preread_budget;
    int receive_buffer; /* 0 to let the kernel tune it */
};

/* `max_connections` never exceeds what the descriptor limit can serve, whatever the config says. */
struct sizing sizing_choose(const struct config *config, const struct host *host);
