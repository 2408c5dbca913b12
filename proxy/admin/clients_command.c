/* ctl clients: each worker sums up its open sessions by client, and adds what its table of top
 * clients has. The control thread merges the sums, and picks the leaders. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

#include "admin/networks.h"
#include "admin/values.h"
#include "admin/worker_query.h"
#include "base/clock.h"

#define USUAL_LIMIT 20
#define HIGHEST_LIMIT 1000
#define FIRST_CAPACITY 64

/* What clients are ranked by. */
enum measure { BY_SESSIONS, BY_NEW, BY_BYTES, BY_REFUSED, MEASURES };

/* All that is known of one client. */
struct client_row {
    struct client_key key;
    struct client_activity activity;
    uint32_t sessions;
    bool is_listed;
};

/* Rows in a hash table with linear probing, within the memory budget. */
struct client_sums {
    struct client_row *rows;
    size_t capacity; /* a power of two, or 0 */
    size_t count;
    uint64_t seed;
    bool lacks_memory;
};

/* The command's arguments. */
struct clients_query {
    struct worker_query query;
    enum measure sort; /* MEASURES for all of them in turn */
    size_t limit;
    struct prefix within;
};

/* One worker's results. */
struct clients_part {
    struct subquery subquery;
    struct client_sums sums;
    bool is_exact;
};

static void clear_sums(struct client_sums *sums)
{
    free(sums->rows);
    worker_query_release((int64_t)(sums->capacity * sizeof(struct client_row)));
    *sums = (struct client_sums){0};
}

/* The client's row, or else the empty one where it belongs. */
static struct client_row *probe(const struct client_sums *sums, struct client_key key)
{
    for (size_t index = XXH3_64bits_withSeed(&key.bits, sizeof(key.bits), sums->seed);; index++) {
        struct client_row *row = &sums->rows[index & (sums->capacity - 1)];

        if (row->key.kind == PEER_ANY || (row->key.bits == key.bits && row->key.kind == key.kind))
            return row;
    }
}

/* Each table has a seed of its own: rows that come in the order of the same hash would pile up. */
static bool grow(struct client_sums *sums)
{
    struct client_sums larger = {.capacity = MAX(2 * sums->capacity, FIRST_CAPACITY),
                                 .count = sums->count};

    if (!worker_query_reserve((int64_t)(larger.capacity * sizeof(struct client_row))))
        return false;
    larger.rows = calloc(larger.capacity, sizeof(struct client_row));
    if (!larger.rows || getrandom(&larger.seed, sizeof(larger.seed), 0) < 0) {
        clear_sums(&larger);
        return false;
    }
    for (size_t index = 0; index < sums->capacity; index++)
        if (sums->rows[index].key.kind != PEER_ANY)
            *probe(&larger, sums->rows[index].key) = sums->rows[index];
    clear_sums(sums);
    *sums = larger;
    return true;
}

static void add_row(struct client_sums *sums, const struct client_row *more)
{
    if (sums->lacks_memory || (4 * sums->count >= 3 * sums->capacity && !grow(sums))) {
        sums->lacks_memory = true;
        return;
    }
    struct client_row *row = probe(sums, more->key);
    sums->count += row->key.kind == PEER_ANY;
    row->key = more->key;
    row->sessions += more->sessions;
    client_activity_add(&row->activity, &more->activity);
}

static void add_if_wanted(struct clients_part *part, const struct client_row *row)
{
    struct peer start = {.kind = row->key.kind};

    memcpy(start.ip, &row->key.bits, sizeof(row->key.bits));
    if (prefix_contains(&((struct clients_query *)part->subquery.query)->within, &start))
        add_row(&part->sums, row);
}

static enum close_reason count_session(struct session_visitor *visitor,
                                       const struct session_record *record,
                                       const struct backend *backend)
{
    (void)backend;
    add_if_wanted((struct clients_part *)visitor,
                  &(struct client_row){client_key_of(&record->client), .sessions = 1});
    return VISITOR_KEEP;
}

static void take_activity(void *part, struct client_key key, const struct client_activity *activity)
{
    add_if_wanted(part, &(struct client_row){key, .activity = *activity});
}

static void read_top_clients(struct session_visitor *visitor, const struct session_loop *loop)
{
    struct clients_part *part = (struct clients_part *)visitor;

    part->is_exact = top_clients_read(loop->top_clients, loop->now, take_activity, part);
}

static void clear_part(struct subquery *part)
{
    clear_sums(&((struct clients_part *)part)->sums);
}

static int64_t value_of(const struct client_row *row, enum measure measure)
{
    const struct client_activity *activity = &row->activity;

    return (int64_t[]){row->sessions, activity->opened,
                       activity->bytes[CLIENT] + activity->bytes[BACKEND],
                       activity->refused}[measure];
}

/* Fills `leaders`, which starts zeroed and has one spare place, with the rows that have the most of
 * that measure, in order. Rows that have none of it are left out. */
static void find_leaders(const struct client_sums *sums, enum measure measure,
                         struct client_row **leaders, size_t limit)
{
    size_t count = 0;

    for (size_t index = 0; index < sums->capacity; index++) {
        int64_t value = value_of(&sums->rows[index], measure);
        size_t place = count;

        if (value == 0)
            continue;
        for (; place > 0 && value_of(leaders[place - 1], measure) < value; place--)
            leaders[place] = leaders[place - 1];
        leaders[place] = &sums->rows[index];
        count = MIN(count + 1, limit);
    }
}

/* The reply, with a copy of the rows that it shows. */
struct client_list {
    struct admin_reply reply;
    const struct bans *bans;
    json_t *head; /* the members before `clients`, until they are written */
    size_t count;
    size_t written;
    struct client_row rows[];
};

static json_t *report_client(const struct client_row *row, const struct bans *bans)
{
    struct prefix network = client_key_prefix(row->key);
    json_t *report = json_object();
    char text[NETWORK_TEXT_SIZE];

    set_text(report, "client", network_format(&network, text));
    set_number(report, "sessions", row->sessions);
    set_number(report, "new_sessions", row->activity.opened);
    set_number(report, "refused", row->activity.refused);
    set_number(report, "bytes_in", row->activity.bytes[CLIENT]);
    set_number(report, "bytes_out", row->activity.bytes[BACKEND]);
    set_value(report, "banned", json_boolean(bans_covering(bans, &network, clock_now())));
    return report;
}

static enum reply_progress write_client(struct admin_reply *reply, struct evbuffer *output)
{
    struct client_list *list = (struct client_list *)reply;

    if (list->head)
        return reply_open_array_once(output, &list->head, "clients");
    return list->written == list->count
               ? reply_close(output)
               : reply_add_element(output, report_client(&list->rows[list->written], list->bans),
                                   &list->written);
}

static void destroy_list(struct admin_reply *reply)
{
    json_decref(((struct client_list *)reply)->head);
    free(reply);
}

/* Without a measure to sort by, the list has the first by each measure, then the second by each,
 * and so on. NULL if out of memory. */
static struct client_list *list_leaders(const struct clients_query *query,
                                        const struct client_sums *sums)
{
    size_t room = query->limit + 1;
    struct client_row **leaders = calloc(MEASURES * room, sizeof(struct client_row *));
    struct client_list *list =
        leaders ? calloc(1, sizeof(*list) + query->limit * sizeof(struct client_row)) : NULL;

    for (enum measure measure = 0; list && measure < MEASURES; measure++)
        if (query->sort == measure || query->sort == MEASURES)
            find_leaders(sums, measure, leaders + measure * room, query->limit);
    for (size_t turn = 0; list && turn < MEASURES * query->limit; turn++) {
        struct client_row *row = leaders[turn % MEASURES * room + turn / MEASURES];

        if (!row || row->is_listed || list->count == query->limit)
            continue;
        row->is_listed = true;
        list->rows[list->count++] = *row;
    }
    free(leaders);
    return list;
}

/* Moves the results of the workers that are done into `all`. Returns whether they are exact. */
static bool merge_parts(const struct worker_query *query, struct client_sums *all)
{
    bool is_exact = true;

    for (size_t worker = 0; worker < query->part_count; worker++) {
        struct clients_part *part = worker_query_result(query, worker);

        if (!part)
            continue;
        is_exact &= part->is_exact;
        if (!all->rows && !all->lacks_memory) {
            *all = part->sums;
            part->sums = (struct client_sums){0};
        }
        all->lacks_memory |= part->sums.lacks_memory;
        for (size_t index = 0; index < part->sums.capacity; index++)
            if (part->sums.rows[index].key.kind != PEER_ANY)
                add_row(all, &part->sums.rows[index]);
        clear_sums(&part->sums);
    }
    return is_exact;
}

static struct admin_reply *list_clients(struct worker_query *query, json_t *head)
{
    const struct instance *instance = query->request->instance;
    struct client_sums all = {0};
    bool is_exact = merge_parts(query, &all);
    struct client_list *list =
        head && !all.lacks_memory ? list_leaders((struct clients_query *)query, &all) : NULL;
    int64_t now = clock_now();

    clear_sums(&all);
    if (!list) {
        json_decref(head);
        return reply_from_json(admin_error(
            "there is not enough memory to sum up the clients; narrow it with client=NETWORK"));
    }
    set_seconds(head, "window_seconds",
                (now - MAX(top_clients_since(now), instance->started_at)) * 1000);
    set_value(head, "estimated", json_boolean(!is_exact));
    list->reply = (struct admin_reply){write_client, destroy_list};
    list->bans = &instance->shared.bans;
    list->head = head;
    return &list->reply;
}

static const char *value_for(const char *word, const char *key)
{
    return strncmp(word, key, strlen(key)) == 0 ? word + strlen(key) : NULL;
}

/* Returns NULL, or advice on what to write instead. A bare word is a network. */
static const char *parse_argument(struct clients_query *query, const char *word)
{
    static const char *const measures[] = {"sessions", "new", "bytes", "refused", NULL};
    const char *value;

    if ((value = value_for(word, "sort="))) {
        int measure = admin_find_word(value, measures);

        query->sort = (enum measure)MAX(measure, 0);
        return measure >= 0 ? NULL : "write sessions, new, bytes or refused";
    }
    if ((value = value_for(word, "limit="))) {
        query->limit = (size_t)MAX(admin_parse_below(value, HIGHEST_LIMIT + 1), 0);
        return query->limit > 0 ? NULL : "write a number from 1 to 1000";
    }
    if (!(value = value_for(word, "client=")) && strchr(word, '='))
        return "clients takes sort, limit and client";
    const char *remedy = prefix_parse(&query->within, value ?: word);
    query->within.length = MIN(query->within.length, 64); /* no client is narrower */
    return remedy;
}

json_t *admin_clients(struct admin_request *request, const char *const *words)
{
    static const struct worker_query_kind kind = {
        sizeof(struct clients_query),
        sizeof(struct clients_part),
        {.visit = count_session, .finish = read_top_clients},
        list_clients,
        clear_part};
    json_t *refusal;
    struct clients_query *query =
        (struct clients_query *)worker_query_create(request, &kind, &refusal);

    if (!query)
        return refusal;
    query->sort = MEASURES;
    query->limit = USUAL_LIMIT;
    for (; *words; words++) {
        const char *remedy = parse_argument(query, *words);

        if (remedy) {
            worker_query_free(&query->query);
            return admin_error("%s: %s", *words, remedy);
        }
    }
    return worker_query_start(&query->query);
}
