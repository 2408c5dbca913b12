/* A command that every worker answers for its own sessions. It is answered when all have, or at a
 * deadline, so that a stalled worker holds nothing up. */
#pragma once

#include "admin/request.h"
#include "worker/listing.h"

/* One worker's part of a query: the first member of the command's own struct, which starts zeroed.
 * Only that worker touches it until `is_done`. */
struct subquery {
    struct session_visitor visitor;
    struct worker_query *query;
    bool is_done;
};

/* What one kind of query does. */
struct worker_query_kind {
    size_t size;      /* of the struct that begins with `struct worker_query` */
    size_t part_size; /* of the struct that begins with `struct subquery` */
    /* The pattern for each worker's visitor. */
    struct session_visitor visitor;
    /* Makes the reply from the parts that are done. Takes ownership of `head`, which has the count
     * of stalled workers if there are any. */
    struct admin_reply *(*answer)(struct worker_query *query, json_t *head);
    /* Frees what a finished part holds. It may be called twice. NULL if there is nothing. */
    void (*clear)(struct subquery *part);
};

/* The first member of the command's own struct, whose other members start zeroed. Workers may read
 * those. It is freed when all workers are done. */
struct worker_query {
    const struct worker_query_kind *kind;
    struct admin_request *request; /* NULL once it has been answered, or its client is gone */
    struct event *deadline;
    size_t pending; /* parts that are not done */
    size_t part_count;
    bool is_answered;
    char *parts;
};

/* Makes a query for worker_query_start() or worker_query_free(). On failure it returns NULL, and
 * sets `refusal` to what the handler is to return. */
struct worker_query *worker_query_create(struct admin_request *request,
                                         const struct worker_query_kind *kind, json_t **refusal);
/* Sends the query to the workers, and returns ADMIN_LATER. */
json_t *worker_query_start(struct worker_query *query);
/* Frees a query that has not been started. */
void worker_query_free(struct worker_query *query);
/* The part of that worker if it is done, or else NULL. */
void *worker_query_result(const struct worker_query *query, size_t worker);

/* Reserves memory for the results of queries; for any thread. Together they take half of what is
 * available at most, so that unread ones leave room for a reload. False if that is too much. */
bool worker_query_reserve(int64_t bytes);
/* Gives back what worker_query_reserve() granted. */
void worker_query_release(int64_t bytes);
