/* Moves sessions between the workers of one process. */
#include <errno.h>
#include <stdlib.h>

#include "worker/handover.h"

struct move_order {
    struct message message;
    struct worker *target;
    int64_t count;
};

struct transfer {
    struct handover handover;
    struct message message;
    struct worker *target;
};

static void on_arrival(struct message *message, void *worker)
{
    struct transfer *transfer = CONTAINER_OF(message, struct transfer, message);

    session_adopt(worker, &transfer->handover.session);
    free(transfer);
}

static void on_detached(struct handover *handover, bool detached)
{
    struct transfer *transfer = CONTAINER_OF(handover, struct transfer, handover);

    if (detached)
        mailbox_post(&transfer->target->mailbox, &transfer->message);
    else
        free(transfer);
}

static bool start_transfer(struct session *session, struct worker *target)
{
    struct transfer *transfer = malloc(sizeof(*transfer));

    if (!transfer)
        return false;
    *transfer = (struct transfer){{.finish = on_detached}, {.deliver = on_arrival}, target};
    session_detach(session, &transfer->handover);
    return true;
}

static void on_order(struct message *message, void *receiver)
{
    struct move_order *order = CONTAINER_OF(message, struct move_order, message);
    struct worker *worker = receiver;
    struct session *session = TAILQ_FIRST(&worker->sessions);

    for (; session && order->count > 0; session = TAILQ_NEXT(session, link))
        if (session->phase == PHASE_RELAYING && start_transfer(session, order->target))
            order->count--;
    free(order);
}

int worker_move(struct worker *worker, struct worker *target, int64_t count)
{
    struct move_order *order = malloc(sizeof(*order));

    if (!order)
        return -ENOMEM;
    *order = (struct move_order){{.deliver = on_order}, target, count};
    mailbox_post(&worker->mailbox, &order->message);
    return 0;
}
