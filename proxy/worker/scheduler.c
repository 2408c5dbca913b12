#include "worker/scheduler.h"

#include "worker/session.h"

#define READ_COST (4 * KIB) /* the calls of a read, as the bytes that take as long to move */

void scheduler_init(struct scheduler *scheduler)
{
    for (int queue = 0; queue < RUN_QUEUE_COUNT; queue++)
        TAILQ_INIT(&scheduler->queues[queue]);
}

bool scheduler_is_empty(const struct scheduler *scheduler)
{
    return TAILQ_EMPTY(&scheduler->queues[RUN_MESSAGES]) &&
           TAILQ_EMPTY(&scheduler->queues[RUN_STREAMS]);
}

bool scheduler_has(const struct flow *flow)
{
    return flow->ready_link.tqe_prev;
}

void scheduler_add(struct scheduler *scheduler, struct flow *flow)
{
    flow->run_queue = flow->is_stream ? RUN_STREAMS : RUN_MESSAGES;
    TAILQ_INSERT_TAIL(&scheduler->queues[flow->run_queue], flow, ready_link);
}

void scheduler_remove(struct scheduler *scheduler, struct flow *flow)
{
    if (!scheduler_has(flow))
        return;
    TAILQ_REMOVE(&scheduler->queues[flow->run_queue], flow, ready_link);
    flow->ready_link.tqe_prev = NULL;
}

void scheduler_run(struct scheduler *scheduler, size_t (*serve)(struct flow *flow))
{
    for (int queue = 0; queue < RUN_QUEUE_COUNT; queue++) {
        struct flow *flow;

        for (size_t spent = 0;
             spent < SCHEDULER_TURN_BYTES && (flow = TAILQ_FIRST(&scheduler->queues[queue]));) {
            scheduler_remove(scheduler, flow);
            spent += READ_COST + serve(flow);
        }
    }
}
