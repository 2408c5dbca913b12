#include "worker/deal.h"

#include <stdlib.h>

struct dealt {
    struct message message;
    struct listener *listener;
    struct entrance entrance; /* its policy is of the dealer's snapshot, and must not be read */
    int fd;
};

static void on_arrival(struct message *message, void *receiver)
{
    struct dealt *dealt = CONTAINER_OF(message, struct dealt, message);
    struct worker *worker = receiver;

    dealt->entrance.policy = snapshot_find(worker->snapshot, dealt->listener);
    if (dealt->entrance.policy) {
        session_open(worker, &dealt->entrance, dealt->fd);
    } else {
        session_refuse(worker, dealt->fd, CLOSE_NO_ROUTE);
        worker->shared->sessions--;
    }
    listener_release(dealt->listener);
    free(dealt);
}

void deal_connection(struct worker *worker, const struct entrance *entrance, int fd)
{
    const struct worker_shared *shared = worker->shared;
    struct worker *target = shared->workers[worker->deal_turn++ % shared->worker_count];
    struct dealt *dealt = target == worker ? NULL : malloc(sizeof(*dealt));

    if (!dealt) {
        session_open(worker, entrance, fd);
        return;
    }
    *dealt = (struct dealt){
        {.deliver = on_arrival}, listener_retain(entrance->policy->listener), *entrance, fd};
    mailbox_post(&target->mailbox, &dealt->message);
}
