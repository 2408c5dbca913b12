/*
 * ctl sessions and ctl kill: each worker looks through its own sessions, and the results are
 * merged. A listing is sorted, so it holds a record of each session that it shows, within the
 * memory budget.
 */
#include <stdlib.h>
#include <string.h>

#include "admin/filter.h"
#include "admin/request.h"
#include "admin/values.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/memory_budget.h"
#include "worker/listing.h"

#define WORKER_TIMEOUT_MS 2000 /* for a stalled worker; less than a client waits */
#define RESERVE_STEP (4 * KIB)
#define RECORD_OVERHEAD 48  /* malloc's, and pointers to it while arrays grow and are sorted */
#define LARGEST_PRUNED 1000 /* a worker sorts twice that many without a noticeable pause */

/* Copies of records, and what is reserved for them. */
struct rows {
    struct session_record **records;
    size_t count;
    int64_t used;     /* bytes */
    int64_t reserved; /* bytes, from the memory budget */
};

/* One worker's part of a query. Only that worker touches its results until `is_done`. */
struct subquery {
    struct session_visitor visitor;
    struct query *query;
    struct rows rows;
    int64_t matched;
    bool lacks_memory;
    bool is_done;
};

/* A command that waits for the workers. It is answered when all are done or at the deadline, and
 * freed only when all are done. */
struct query {
    struct admin_request *request; /* NULL once it has been answered, or its client is gone */
    struct filter filter;
    bool kills;
    struct event *deadline;
    size_t pending; /* subqueries that are not done */
    size_t subquery_count;
    bool is_answered;
    struct subquery subqueries[];
};

/* The reply of ctl sessions. */
struct listing {
    struct admin_reply reply;
    json_t *head; /* the members before `sessions`, until they are written */
    struct rows rows;
    size_t written;
};

static _Atomic int64_t all_reserved;
static size_t unanswered;

/* Listings together take half of what is available at most, so that unread ones leave room for a
 * reload. */
static bool reserve(struct rows *rows, int64_t bytes)
{
    if (rows->used + bytes > rows->reserved) {
        int64_t more = roundup(bytes, RESERVE_STEP);

        if (all_reserved + more > memory_budget_available() || !memory_budget_reserve(more))
            return false;
        all_reserved += more;
        rows->reserved += more;
    }
    rows->used += bytes;
    return true;
}

static void truncate_rows(struct rows *rows, size_t count)
{
    while (rows->count > count) {
        struct session_record *record = rows->records[--rows->count];

        rows->used -= record->size + RECORD_OVERHEAD;
        free(record);
    }
}

static void clear_rows(struct rows *rows)
{
    truncate_rows(rows, 0);
    free(rows->records);
    memory_budget_release(rows->reserved);
    all_reserved -= rows->reserved;
    *rows = (struct rows){0};
}

static int64_t sort_value(const struct session_record *record, enum sort_key key)
{
    if (key == SORT_AGE)
        return record->duration_ms - record->taken_at;
    return key == SORT_RATE ? record->rate : record->bytes[CLIENT] + record->bytes[BACKEND];
}

static int compare_records(const void *first, const void *second, void *key)
{
    int64_t left = sort_value(*(struct session_record *const *)first, *(enum sort_key *)key);
    int64_t right = sort_value(*(struct session_record *const *)second, *(enum sort_key *)key);

    return (left < right) - (left > right);
}

/* Sorts the records, and keeps as many as the filter allows. */
static void sort_and_limit(struct rows *rows, struct filter *filter)
{
    if (rows->count > 1)
        qsort_r(rows->records, rows->count, sizeof(struct session_record *), compare_records,
                &filter->sort);
    truncate_rows(rows, filter->limit < 0 ? MOST_LISTED : (size_t)filter->limit);
}

/* Adds a copy of the record. False if there is no memory for it. */
static bool keep(struct rows *rows, const struct session_record *record, struct filter *filter)
{
    /* Pruning keeps a short listing, such as top's, cheap with any number of sessions. */
    if (filter->limit >= 0 && filter->limit <= LARGEST_PRUNED &&
        rows->count > 2 * (size_t)filter->limit)
        sort_and_limit(rows, filter);
    if (!reserve(rows, record->size + RECORD_OVERHEAD))
        return false;
    struct session_record **records =
        array_grow(rows->records, rows->count, sizeof(struct session_record *));
    if (!records)
        return false;
    rows->records = records;
    struct session_record *copy = malloc(record->size);
    if (copy)
        records[rows->count++] = memcpy(copy, record, record->size);
    return copy;
}

static enum close_reason visit(struct session_visitor *visitor, const struct session_record *record,
                               const struct backend *backend)
{
    struct subquery *subquery = CONTAINER_OF(visitor, struct subquery, visitor);
    struct query *query = subquery->query;

    if (!filter_matches(&query->filter, record, backend))
        return VISITOR_KEEP;
    subquery->matched++;
    if (query->kills)
        return CLOSE_KILLED;
    if (!subquery->lacks_memory && subquery->rows.count < MOST_LISTED)
        subquery->lacks_memory = !keep(&subquery->rows, record, &query->filter);
    return VISITOR_KEEP;
}

static json_t *report_session(const struct session_record *record)
{
    json_t *report = json_object();
    char id[SESSION_ID_SIZE];
    char client[PEER_TEXT_SIZE];

    set_text(report, "id", session_id_format(record->id, id));
    set_number(report, "worker", record->worker);
    set_text(report, "listener", record_name(record, RECORD_LISTENER));
    set_text(report, "client", peer_format(&record->client, client));
    set_text(report, "sni", record_name(record, RECORD_SNI));
    set_text(report, "tls_version", record_name(record, RECORD_TLS_VERSION));
    set_text(report, "tls_cipher", record_name(record, RECORD_TLS_CIPHER));
    set_text(report, "tls_client", record_name(record, RECORD_TLS_CLIENT));
    set_text(report, "pool", record_name(record, RECORD_POOL));
    set_text(report, "backend", record_name(record, RECORD_BACKEND));
    set_text(report, "state", record->state);
    set_text(report, "fast_path", fast_statuses[record->fast_status].name);
    set_seconds(report, "age_seconds", record->duration_ms * 1000);
    set_seconds(report, "idle_seconds", record->idle_ms * 1000);
    set_number(report, "bytes_in", record->bytes[CLIENT]);
    set_number(report, "bytes_out", record->bytes[BACKEND]);
    set_number(report, "bytes_per_second", record->rate);
    return report;
}

static enum reply_progress write_session(struct admin_reply *reply, struct evbuffer *output)
{
    struct listing *listing = (struct listing *)reply;
    json_t *head = listing->head;

    listing->head = NULL;
    if (head)
        return reply_open_array(output, head, "sessions");
    if (listing->written == listing->rows.count)
        return reply_close(output);
    return reply_add_element(output, report_session(listing->rows.records[listing->written]),
                             &listing->written);
}

static void destroy_listing(struct admin_reply *reply)
{
    struct listing *listing = (struct listing *)reply;

    json_decref(listing->head);
    clear_rows(&listing->rows);
    free(listing);
}

/* Moves the records of the subqueries that are done into `all`. False if memory was short. */
static bool merge_subqueries(struct query *query, struct rows *all)
{
    struct subquery *end = query->subqueries + query->subquery_count;
    size_t count = 0;

    for (const struct subquery *subquery = query->subqueries; subquery < end; subquery++) {
        if (subquery->is_done && subquery->lacks_memory)
            return false;
        count += subquery->is_done ? subquery->rows.count : 0;
    }
    if (!(all->records = calloc(count + 1, sizeof(struct session_record *))))
        return false;
    for (struct subquery *subquery = query->subqueries; subquery < end; subquery++) {
        if (!subquery->is_done)
            continue;
        for (size_t index = 0; index < subquery->rows.count; index++)
            all->records[all->count++] = subquery->rows.records[index];
        all->used += subquery->rows.used;
        all->reserved += subquery->rows.reserved;
        free(subquery->rows.records);
        subquery->rows = (struct rows){0};
    }
    return true;
}

/* Makes the reply of ctl sessions. Takes ownership of `head`. */
static struct admin_reply *list_sessions(struct query *query, json_t *head, int64_t matched)
{
    struct listing *listing = head ? calloc(1, sizeof(*listing)) : NULL;

    if (!listing || !merge_subqueries(query, &listing->rows)) {
        free(listing);
        json_decref(head);
        return reply_from_json(admin_error(
            "there is not enough memory to list %ld sessions; add a filter, or limit=100",
            (long)matched));
    }
    listing->reply = (struct admin_reply){write_session, destroy_listing};
    listing->head = head;
    sort_and_limit(&listing->rows, &query->filter);
    return &listing->reply;
}

static struct admin_reply *make_reply(struct query *query)
{
    json_t *head = json_object();
    int64_t matched = 0;

    for (size_t index = 0; index < query->subquery_count; index++)
        matched += query->subqueries[index].is_done ? query->subqueries[index].matched : 0;
    set_number(head, query->kills ? "killed" : "matched", matched);
    if (query->pending > 0)
        set_number(head, "stalled_workers", (int64_t)query->pending);
    if (!query->kills)
        return list_sessions(query, head, matched);
    if (matched > 0)
        log_info("an operator has killed sessions: %ld", (long)matched);
    else if (*query->filter.id && query->pending == 0)
        set_text(head, "error", "there is no session with that id");
    return reply_from_json(head);
}

/* Answers the query unless it has been, and frees the records of the subqueries that are done. */
static void answer(struct query *query)
{
    struct admin_request *request = query->request;

    unanswered -= !query->is_answered;
    query->is_answered = true;
    query->request = NULL;
    if (request) {
        request->backlink = NULL;
        request->reply(request, make_reply(query));
    }
    for (size_t index = 0; index < query->subquery_count; index++)
        if (query->subqueries[index].is_done)
            clear_rows(&query->subqueries[index].rows);
}

static void on_deadline(int fd, short events, void *query)
{
    (void)fd, (void)events;
    answer(query);
}

static void on_done(struct message *message, void *receiver)
{
    struct subquery *done = CONTAINER_OF(message, struct subquery, visitor.done);
    struct query *query = done->query;

    (void)receiver;
    done->is_done = true;
    if (--query->pending > 0)
        return;
    answer(query);
    event_free(query->deadline);
    free(query);
}

static json_t *start_query(struct admin_request *request, const char *const *words, bool kills)
{
    const struct workers *workers = &request->instance->workers;
    char problem[TEXT_LINE_SIZE];
    struct filter filter;

    if (!filter_parse(&filter, request->instance, words, problem))
        return admin_error("%s", problem);
    if (kills && (!filter.is_selective || filter.limit >= 0))
        return admin_error("kill takes an id, a backend or other filters, and no limit");
    if (unanswered == ADMIN_MOST_WAITING) {
        json_t *refusal = admin_error("too many commands wait for the workers; try again");

        set_value(refusal, "busy", json_true());
        return refusal;
    }
    struct query *query = malloc(sizeof(*query) + workers->count * sizeof(struct subquery));
    struct event *deadline =
        query ? evtimer_new(request->instance->base, on_deadline, query) : NULL;
    if (!deadline) {
        free(query);
        return NULL;
    }
    *query =
        (struct query){request, filter, kills, deadline, workers->count, workers->count, false};
    unanswered++;
    request->backlink = &query->request;
    clock_arm(deadline, WORKER_TIMEOUT_MS);
    for (size_t index = 0; index < workers->count; index++) {
        query->subqueries[index] = (struct subquery){
            .visitor = {.visit = visit, .done = {.deliver = on_done}}, .query = query};
        worker_list_sessions(workers->all[index], &query->subqueries[index].visitor);
    }
    return ADMIN_LATER;
}

json_t *admin_sessions(struct admin_request *request, const char *const *words)
{
    return start_query(request, words, false);
}

json_t *admin_kill(struct admin_request *request, const char *const *words)
{
    return start_query(request, words, true);
}
