/*
 * ctl sessions and ctl kill: each worker looks through its own sessions, and the results are
 * merged. A listing is sorted, so it holds a record of each session that it shows, within the
 * memory budget.
 */
#include <stdlib.h>
#include <string.h>

#include "admin/filter.h"
#include "admin/networks.h"
#include "admin/values.h"
#include "admin/worker_query.h"
#include "base/array.h"
#include "net/socket.h"

#define RESERVE_STEP (4 * KIB)
#define ROW_OVERHEAD 48     /* malloc's, and pointers to it while arrays grow and are sorted */
#define LARGEST_PRUNED 1000 /* a worker sorts twice that many without a noticeable pause */

/* A session in a listing, with as much of its record as is in use. */
struct row {
    int64_t sort_value;
    struct socket_figures legs[2]; /* by side */
    struct peer outgoing;          /* our end of the backend's connection */
    _Alignas(struct session_record) char record[];
};

/* Rows, and what is reserved for them. */
struct rows {
    struct row **items;
    size_t count;
    int64_t used;     /* bytes */
    int64_t reserved; /* bytes, from the memory budget */
};

/* A ctl sessions or a ctl kill. */
struct session_query {
    struct worker_query query;
    struct filter filter;
    char unknown_name[TEXT_LINE_SIZE]; /* what to say if nothing matches; or empty */
};

/* One worker's results. */
struct session_part {
    struct subquery subquery;
    struct rows rows;
    int64_t matched;
    bool is_pruned;
    int64_t lowest_kept; /* the sort value of the last row at the latest pruning */
    bool lacks_memory;
};

/* The reply of ctl sessions. */
struct listing {
    struct admin_reply reply;
    json_t *head; /* the members before `sessions`, until they are written */
    struct rows rows;
    size_t written;
};

static const struct session_record *record_of(const struct row *row)
{
    return (const void *)row->record;
}

static int64_t cost_of(const struct session_record *record)
{
    return (int64_t)sizeof(struct row) + record->size + ROW_OVERHEAD;
}

static bool reserve(struct rows *rows, int64_t bytes)
{
    if (rows->used + bytes > rows->reserved) {
        int64_t more = roundup(bytes, RESERVE_STEP);

        if (!worker_query_reserve(more))
            return false;
        rows->reserved += more;
    }
    rows->used += bytes;
    return true;
}

static void truncate_rows(struct rows *rows, size_t count)
{
    while (rows->count > count) {
        struct row *row = rows->items[--rows->count];

        rows->used -= cost_of(record_of(row));
        free(row);
    }
}

static void clear_rows(struct rows *rows)
{
    truncate_rows(rows, 0);
    free(rows->items);
    worker_query_release(rows->reserved);
    *rows = (struct rows){0};
}

static int compare_rows(const void *first, const void *second)
{
    int64_t left = (*(struct row *const *)first)->sort_value;
    int64_t right = (*(struct row *const *)second)->sort_value;

    return (left < right) - (left > right);
}

/* Sorts the rows, and keeps as many as the filter allows. */
static void sort_and_limit(struct rows *rows, const struct filter *filter)
{
    if (rows->count > 1)
        qsort(rows->items, rows->count, sizeof(struct row *), compare_rows);
    truncate_rows(rows, filter->limit < 0 ? MOST_LISTED : (size_t)filter->limit);
}

/* The sockets of a fast session stopped at the switch, and know nothing of what came after. */
static void inspect_legs(struct row *row, const struct session_record *record)
{
    for (enum side side = CLIENT; side <= BACKEND; side++)
        row->legs[side] =
            socket_figures(record->fast_status == FAST_STATUS_ON ? -1 : record->fds[side]);
}

static int64_t sort_value(const struct row *row, const struct session_record *record,
                          enum sort_key key)
{
    int64_t queued = 0;

    if (key == SORT_AGE)
        return record->duration_ms - record->taken_at;
    if (key != SORT_QUEUED)
        return key == SORT_RATE ? record->rate : record->bytes[CLIENT] + record->bytes[BACKEND];
    for (enum side side = CLIENT; side <= BACKEND; side++)
        queued +=
            (int64_t)MAX(row->legs[side].send_queue, 0) + MAX(row->legs[side].receive_queue, 0);
    return queued;
}

/* Adds a copy of the row and its record. False if there is no memory for it. */
static bool append(struct rows *rows, const struct row *row, const struct session_record *record)
{
    struct row **items = reserve(rows, cost_of(record))
                             ? array_grow(rows->items, rows->count, sizeof(struct row *))
                             : NULL;

    if (!items)
        return false;
    rows->items = items;
    struct row *copy = malloc(sizeof(*copy) + record->size);
    if (!copy)
        return false;
    *copy = *row;
    memcpy(copy->record, record, record->size);
    items[rows->count++] = copy;
    return true;
}

/* Pruning keeps a short listing, such as top's, cheap with any number of sessions: the kernel is
 * not asked about one that has no chance of being shown. */
static void keep(struct session_part *part, const struct session_record *record,
                 const struct filter *filter)
{
    struct rows *rows = &part->rows;
    struct row row = {0};

    if (filter->limit <= LARGEST_PRUNED && filter->limit > 0 &&
        rows->count > 2 * (size_t)filter->limit) {
        sort_and_limit(rows, filter);
        part->is_pruned = true;
        part->lowest_kept = rows->items[rows->count - 1]->sort_value;
    }
    if (filter->sort == SORT_QUEUED)
        inspect_legs(&row, record);
    row.sort_value = sort_value(&row, record, filter->sort);
    if (part->is_pruned && row.sort_value <= part->lowest_kept)
        return;
    if (filter->sort != SORT_QUEUED)
        inspect_legs(&row, record);
    if (record->fds[BACKEND] >= 0)
        row.outgoing = socket_local(record->fds[BACKEND]);
    part->lacks_memory = !append(rows, &row, record);
}

static const struct filter *filter_of(const struct session_part *part)
{
    return &((struct session_query *)part->subquery.query)->filter;
}

static enum close_reason kill_if_matching(struct session_visitor *visitor,
                                          const struct session_record *record,
                                          const struct backend *backend)
{
    struct session_part *part = (struct session_part *)visitor;
    bool matches = filter_matches(filter_of(part), record, backend);

    part->matched += matches;
    return matches ? CLOSE_KILLED : VISITOR_KEEP;
}

static enum close_reason list_if_matching(struct session_visitor *visitor,
                                          const struct session_record *record,
                                          const struct backend *backend)
{
    struct session_part *part = (struct session_part *)visitor;
    const struct filter *filter = filter_of(part);

    if (!filter_matches(filter, record, backend))
        return VISITOR_KEEP;
    part->matched++;
    if (!part->lacks_memory && filter->limit != 0 && part->rows.count < MOST_LISTED)
        keep(part, record, filter);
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

static json_t *report_figure(int figure)
{
    return figure < 0 ? json_null() : json_integer(figure);
}

static json_t *report_leg(const struct socket_figures *leg)
{
    if (leg->receive_queue < 0)
        return json_null();
    json_t *report = json_object();
    set_value(report, "rtt_seconds",
              leg->round_trip_us < 0 ? json_null() : json_real(leg->round_trip_us / 1e6));
    set_value(report, "retransmissions", report_figure(leg->retransmissions));
    set_value(report, "send_queue", report_figure(leg->send_queue));
    set_value(report, "receive_queue", report_figure(leg->receive_queue));
    return report;
}

static json_t *report_row(const struct row *row)
{
    json_t *report = report_session(record_of(row));
    size_t ip_size = peer_ip_size(row->outgoing.kind);
    struct prefix host = prefix_around(&row->outgoing, (uint8_t)(8 * ip_size));
    char text[NETWORK_TEXT_SIZE];

    set_text(report, "outgoing_address", ip_size ? network_format(&host, text) : NULL);
    set_value(report, "outgoing_port", report_figure(row->outgoing.port ?: -1));
    set_value(report, "client_leg", report_leg(&row->legs[CLIENT]));
    set_value(report, "backend_leg", report_leg(&row->legs[BACKEND]));
    return report;
}

static enum reply_progress write_session(struct admin_reply *reply, struct evbuffer *output)
{
    struct listing *listing = (struct listing *)reply;

    if (listing->head)
        return reply_open_array_once(output, &listing->head, "sessions");
    if (listing->written == listing->rows.count)
        return reply_close(output);
    return reply_add_element(output, report_row(listing->rows.items[listing->written]),
                             &listing->written);
}

static void destroy_listing(struct admin_reply *reply)
{
    struct listing *listing = (struct listing *)reply;

    json_decref(listing->head);
    clear_rows(&listing->rows);
    free(listing);
}

static void clear_part(struct subquery *part)
{
    clear_rows(&((struct session_part *)part)->rows);
}

/* Moves the rows of the parts that are done into `all`. False if memory was short. */
static bool merge_parts(const struct worker_query *query, struct rows *all)
{
    size_t count = 0;

    for (size_t worker = 0; worker < query->part_count; worker++) {
        const struct session_part *part = worker_query_result(query, worker);

        if (part && part->lacks_memory)
            return false;
        count += part ? part->rows.count : 0;
    }
    if (!(all->items = calloc(count + 1, sizeof(struct row *))))
        return false;
    for (size_t worker = 0; worker < query->part_count; worker++) {
        struct session_part *part = worker_query_result(query, worker);

        if (!part)
            continue;
        for (size_t index = 0; index < part->rows.count; index++)
            all->items[all->count++] = part->rows.items[index];
        all->used += part->rows.used;
        all->reserved += part->rows.reserved;
        free(part->rows.items);
        part->rows = (struct rows){0};
    }
    return true;
}

static int64_t count_matches(const struct worker_query *query)
{
    int64_t matched = 0;

    for (size_t worker = 0; worker < query->part_count; worker++) {
        const struct session_part *part = worker_query_result(query, worker);

        matched += part ? part->matched : 0;
    }
    return matched;
}

/* A name that is gone is no error here: a script may wait for its last session to end. */
static struct admin_reply *list_sessions(struct worker_query *query, json_t *head)
{
    const struct session_query *asked = (struct session_query *)query;
    struct listing *listing = head ? calloc(1, sizeof(*listing)) : NULL;
    int64_t matched = count_matches(query);

    if (!listing || !merge_parts(query, &listing->rows)) {
        free(listing);
        json_decref(head);
        return reply_from_json(admin_error(
            "there is not enough memory to list %ld sessions; add a filter, or limit=100",
            (long)matched));
    }
    set_number(head, "matched", matched);
    if (matched == 0 && *asked->unknown_name)
        set_text(head, "warning", asked->unknown_name);
    listing->reply = (struct admin_reply){write_session, destroy_listing};
    listing->head = head;
    sort_and_limit(&listing->rows, &asked->filter);
    return &listing->reply;
}

/* Sessions may outlive their listener, pool or backend, so a name is unknown only if none has it.
 */
static struct admin_reply *report_kill(struct worker_query *query, json_t *head)
{
    const struct session_query *asked = (struct session_query *)query;
    int64_t killed = count_matches(query);

    set_number(head, "killed", killed);
    if (killed > 0)
        log_info("an operator has killed sessions: %ld", (long)killed);
    else if (*asked->unknown_name)
        set_text(head, "error", asked->unknown_name);
    else if (*asked->filter.id && query->pending == 0)
        set_text(head, "error", "there is no session with that id");
    return reply_from_json(head);
}

static json_t *start(struct admin_request *request, const char *const *words, bool kills)
{
    static const struct worker_query_kind kinds[] = {{sizeof(struct session_query),
                                                      sizeof(struct session_part),
                                                      {.visit = list_if_matching},
                                                      list_sessions,
                                                      clear_part},
                                                     {sizeof(struct session_query),
                                                      sizeof(struct session_part),
                                                      {.visit = kill_if_matching},
                                                      report_kill,
                                                      NULL}};
    char problem[TEXT_LINE_SIZE];
    struct filter filter;
    json_t *refusal;

    if (!filter_parse(&filter, request->instance, words, problem))
        return admin_error("%s", problem);
    if (kills && (!filter.is_selective || filter.limit >= 0))
        return admin_error("kill takes an id, a backend or other filters, and no limit");
    struct session_query *query =
        (struct session_query *)worker_query_create(request, &kinds[kills], &refusal);
    if (!query)
        return refusal;
    query->filter = filter;
    filter_names_exist(&filter, request->instance, query->unknown_name);
    return worker_query_start(&query->query);
}

json_t *admin_sessions(struct admin_request *request, const char *const *words)
{
    return start(request, words, false);
}

json_t *admin_kill(struct admin_request *request, const char *const *words)
{
    return start(request, words, true);
}
