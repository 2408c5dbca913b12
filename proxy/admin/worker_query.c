/* Posts a listing to each worker, and counts them as they come back. */
#include "admin/worker_query.h"

#include <stdlib.h>

#include "admin/values.h"
#include "base/clock.h"
#include "base/memory_budget.h"

#define WORKER_TIMEOUT_MS 2000 /* for a stalled worker; less than a client waits */

static _Atomic int64_t all_reserved;
static size_t unanswered;

bool worker_query_reserve(int64_t bytes)
{
    if (all_reserved + bytes > memory_budget_available() || !memory_budget_reserve(bytes))
        return false;
    all_reserved += bytes;
    return true;
}

void worker_query_release(int64_t bytes)
{
    memory_budget_release(bytes);
    all_reserved -= bytes;
}

static struct subquery *part_at(const struct worker_query *query, size_t worker)
{
    return (void *)(query->parts + worker * query->kind->part_size);
}

void *worker_query_result(const struct worker_query *query, size_t worker)
{
    return part_at(query, worker)->is_done ? part_at(query, worker) : NULL;
}

/* Answers the query unless it has been, and frees the results of the parts that are done. */
static void answer(struct worker_query *query)
{
    struct admin_request *request = query->request;

    unanswered -= !query->is_answered;
    query->is_answered = true;
    if (request) {
        json_t *head = json_object();

        if (query->pending > 0)
            set_number(head, "stalled_workers", (int64_t)query->pending);
        request->backlink = NULL;
        request->reply(request, query->kind->answer(query, head));
    }
    query->request = NULL;
    for (size_t worker = 0; worker < query->part_count && query->kind->clear; worker++)
        if (worker_query_result(query, worker))
            query->kind->clear(part_at(query, worker));
}

static void on_deadline(int fd, short events, void *query)
{
    (void)fd, (void)events;
    answer(query);
}

static void on_done(struct message *message, void *receiver)
{
    struct subquery *part = CONTAINER_OF(message, struct subquery, visitor.done);
    struct worker_query *query = part->query;

    (void)receiver;
    part->is_done = true;
    if (--query->pending > 0)
        return;
    answer(query);
    worker_query_free(query);
}

struct worker_query *worker_query_create(struct admin_request *request,
                                         const struct worker_query_kind *kind, json_t **refusal)
{
    size_t count = request->instance->workers.count;

    *refusal = NULL;
    if (unanswered == ADMIN_MOST_WAITING) {
        *refusal = admin_error("too many commands wait for the workers; try again");
        set_value(*refusal, "busy", json_true());
        return NULL;
    }
    struct worker_query *query = calloc(1, kind->size);
    if (!query)
        return NULL;
    *query =
        (struct worker_query){.kind = kind,
                              .request = request,
                              .deadline = evtimer_new(request->instance->base, on_deadline, query),
                              .pending = count,
                              .part_count = count,
                              .parts = calloc(count, kind->part_size)};
    if (query->deadline && query->parts)
        return query;
    worker_query_free(query);
    return NULL;
}

json_t *worker_query_start(struct worker_query *query)
{
    struct admin_request *request = query->request;

    unanswered++;
    request->backlink = &query->request;
    clock_arm(query->deadline, WORKER_TIMEOUT_MS);
    for (size_t worker = 0; worker < query->part_count; worker++) {
        struct subquery *part = part_at(query, worker);

        *part = (struct subquery){.visitor = query->kind->visitor, .query = query};
        part->visitor.done.deliver = on_done;
        worker_list_sessions(request->instance->workers.all[worker], &part->visitor);
    }
    return ADMIN_LATER;
}

void worker_query_free(struct worker_query *query)
{
    if (query->deadline)
        event_free(query->deadline);
    free(query->parts);
    free(query);
}
