/*
 * Shares a worker's turns among its flows by bytes. Small messages are relayed as their events
 * come. Bulk flows that are ready wait here, and a turn serves only a few of them before the loop
 * looks for events again, so a light session never waits for a whole round of heavy ones.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "base/util.h"

/* What a turn moves for each queue, give or take a read. */
#define SCHEDULER_TURN_BYTES (256 * KIB)

struct flow;

/* Flows of middling messages do not wait behind streams, and neither kind can starve the other. */
enum run_queue { RUN_MESSAGES, RUN_STREAMS, RUN_QUEUE_COUNT };

struct scheduler {
    TAILQ_HEAD(, flow) queues[RUN_QUEUE_COUNT];
};

void scheduler_init(struct scheduler *scheduler);
bool scheduler_is_empty(const struct scheduler *scheduler);
bool scheduler_has(const struct flow *flow);
/* Puts the flow last in the queue for its kind. It must not be in one. */
void scheduler_add(struct scheduler *scheduler, struct flow *flow);
/* Does nothing to a flow that is in no queue. */
void scheduler_remove(struct scheduler *scheduler, struct flow *flow);
/* Takes this turn's flows out, and calls `serve` for each, which returns how many bytes it read. */
void scheduler_run(struct scheduler *scheduler, size_t (*serve)(struct flow *flow));
