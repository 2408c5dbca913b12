/* Picks top's columns from the status, and computes rates from the difference between two. */
#include "cli/top_view.h"

#include <string.h>

#include "admin/values.h"
#include "base/util.h"
#include "cli/report.h"

/* What the tables of one screen share. */
struct view {
    FILE *output;
    double seconds; /* between the two statuses */
    size_t most_rows;
};

static void copy_members(json_t *row, const json_t *item, const char *const *names)
{
    for (; *names; names++)
        json_object_set(row, *names, json_object_get(item, *names));
}

static double rate_of(const struct view *view, json_t *item, json_t *earlier, const char *name)
{
    double growth =
        report_sum(json_object_get(item, name)) - report_sum(json_object_get(earlier, name));

    return earlier && view->seconds > 0 ? MAX(growth, 0) / view->seconds : 0;
}

static void add_rates(const struct view *view, json_t *row, json_t *item, json_t *earlier)
{
    set_number(row, "new/s", (int64_t)(rate_of(view, item, earlier, "sessions_total") + 0.5));
    set_number(row, "bytes_in/s", (int64_t)rate_of(view, item, earlier, "bytes_in"));
    set_number(row, "bytes_out/s", (int64_t)rate_of(view, item, earlier, "bytes_out"));
}

/* Prints up to `most_rows` of the rows as a table, and frees them. */
static void print_rows(const struct view *view, const char *name, json_t *rows)
{
    size_t count = json_array_size(rows);
    char title[TEXT_LINE_SIZE];

    while (json_array_size(rows) > view->most_rows)
        json_array_remove(rows, json_array_size(rows) - 1);
    snprintf(title, sizeof(title), count > view->most_rows ? "%s (%zu of %zu)" : "%s", name,
             view->most_rows, count);
    if (count > 0)
        report_print_table(view->output, title, rows);
    json_decref(rows);
}

static json_t *worker_rows(const struct view *view, json_t *workers, json_t *earlier)
{
    json_t *rows = json_array();
    json_t *worker;
    size_t index;

    json_array_foreach (workers, index, worker) {
        json_t *before = json_array_get(earlier, index);
        json_t *row = json_object();

        copy_members(row, worker, (const char *[]){"id", "advancing", "sessions", NULL});
        set_number(row, "cpu%", (int64_t)(100 * rate_of(view, worker, before, "cpu_seconds")));
        add_rates(view, row, worker, before);
        copy_members(row, worker, (const char *[]){"lag_seconds", NULL});
        json_array_append_new(rows, row);
    }
    return rows;
}

/* Pools with sessions or queued clients come first. */
static json_t *pool_rows(const struct view *view, json_t *pools, json_t *earlier)
{
    json_t *busy = json_array();
    json_t *idle = json_array();
    json_t *pool;
    size_t index;

    json_array_foreach (pools, index, pool) {
        json_t *before = json_array_get(earlier, index);
        json_t *row = json_object();
        bool is_same = json_equal(json_object_get(before, "name"), json_object_get(pool, "name"));

        copy_members(row, pool, (const char *[]){"name", "serving", NULL});
        set_number(row, "of", (int64_t)json_array_size(json_object_get(pool, "backends")));
        copy_members(row, pool, (const char *[]){"sessions", "queued", NULL});
        add_rates(view, row, pool, is_same ? before : NULL);
        double load = report_sum(json_object_get(row, "sessions")) +
                      report_sum(json_object_get(row, "queued"));
        json_array_append_new(load > 0 ? busy : idle, row);
    }
    json_array_extend(busy, idle);
    json_decref(idle);
    return busy;
}

static json_t *backend_row(json_t *pool, const json_t *backend)
{
    json_t *row = json_pack("{sO sO}", "pool", pool, "backend", json_object_get(backend, "name"));

    copy_members(row, backend,
                 (const char *[]){"state", "state_seconds", "weight", "weight_is_set",
                                  "last_failure", "last_failure_seconds", NULL});
    return row;
}

static json_t *trouble_rows(json_t *pools)
{
    json_t *rows = json_array();
    json_t *pool;
    json_t *item;
    size_t index;
    size_t inner;

    json_array_foreach (pools, index, pool) {
        json_t *name = json_object_get(pool, "name");

        json_array_foreach (json_object_get(pool, "unresolved"), inner, item)
            json_array_append_new(rows, json_pack("{sO sO ss sn sO}", "pool", name, "backend",
                                                  json_object_get(item, "name"), "state",
                                                  "unresolved", "weight", "last_failure",
                                                  json_object_get(item, "problem")));
        json_array_foreach (json_object_get(pool, "backends"), inner, item)
            if (strcmp(json_string_value(json_object_get(item, "state")) ?: "", "up") != 0)
                json_array_append_new(rows, backend_row(name, item));
    }
    return rows;
}

static json_t *session_rows(json_t *sessions)
{
    json_t *rows = json_array();
    json_t *session;
    size_t index;

    json_array_foreach (sessions, index, session) {
        json_t *row = json_object();

        json_object_set(row, "bytes/s", json_object_get(session, "bytes_per_second"));
        copy_members(
            row, session,
            (const char *[]){"client", "backend", "sni", "fast_path", "age_seconds", "id", NULL});
        json_array_append_new(rows, row);
    }
    return rows;
}

static void print_clients(const struct view *view, const json_t *reply)
{
    char title[TEXT_LINE_SIZE];

    text_print(title, "top clients, last %.0f s%s",
               report_sum(json_object_get(reply, "window_seconds")),
               json_is_true(json_object_get(reply, "estimated")) ? ", estimated" : "");
    print_rows(view, title, json_copy(json_object_get(reply, "clients")));
}

static void print_fast_path(const struct view *view, json_t *status, json_t *earlier)
{
    json_t *feature = json_object_get(status, "fast_path");
    json_t *rate = json_real(rate_of(view, status, earlier, "fast_bytes"));
    char state[TEXT_LINE_SIZE];
    char bytes[TEXT_LINE_SIZE];
    char outcomes[TEXT_LINE_SIZE];

    report_format(feature, "", state);
    report_format(rate, "bytes", bytes);
    report_format(json_object_get(status, "fast_outcomes"), "", outcomes);
    json_decref(rate);
    if (json_is_string(json_object_get(feature, "why")))
        fprintf(view->output, "fast path %s\n", state);
    else
        fprintf(view->output, "fast path %s, sessions %.0f, bytes/s %s, outcomes %s\n", state,
                report_sum(json_object_get(status, "fast_sessions")), bytes, outcomes);
}

void top_view_print(FILE *output, const struct top_replies *replies, size_t most_rows)
{
    json_t *status = replies->status;
    json_t *earlier = replies->earlier;
    double uptime = report_sum(json_object_get(status, "uptime_seconds"));
    struct view view = {output, uptime - report_sum(json_object_get(earlier, "uptime_seconds")),
                        most_rows};
    json_t *pools = json_object_get(status, "pools");
    char state[TEXT_LINE_SIZE];
    char engine[TEXT_LINE_SIZE];

    report_format(json_object_get(status, "state"), "", state);
    report_format(json_object_get(json_object_get(status, "engine"), "name"), "", engine);
    fprintf(output, "millrace: %s on %s, up %.0f s, sessions %.0f of %.0f\n", state, engine, uptime,
            report_sum(json_object_get(status, "sessions")),
            report_sum(json_object_get(status, "max_connections")));
    if (report_mentions_fast_path(status))
        print_fast_path(&view, status, earlier);
    print_rows(&view, "not up", trouble_rows(pools));
    print_rows(&view, "workers",
               worker_rows(&view, json_object_get(status, "workers"),
                           json_object_get(earlier, "workers")));
    print_rows(&view, "pools", pool_rows(&view, pools, json_object_get(earlier, "pools")));
    print_clients(&view, replies->clients);
    view.most_rows = SIZE_MAX;
    print_rows(&view, "busiest sessions",
               session_rows(json_object_get(replies->sessions, "sessions")));
}
