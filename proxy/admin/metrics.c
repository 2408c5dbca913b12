/* The table of metrics, each taken from a member of the status, and the reply that writes them. */
#include "admin/metrics.h"

#include <stdlib.h>
#include <string.h>

#include "admin/status.h"
#include "admin/values.h"

#define PROCESS (1U << SCOPE_PROCESS)
#define WORKER (1U << SCOPE_WORKER)
#define LISTENER (1U << SCOPE_LISTENER)
#define POOL (1U << SCOPE_POOL)
#define BACKEND (1U << SCOPE_BACKEND)
#define CERTIFICATE (1U << SCOPE_CERTIFICATE)
#define WITH_COUNTERS (WORKER | LISTENER | POOL | BACKEND)

const struct scope_info scopes[SCOPE_COUNT] = {
    {"millrace_", NULL},
    {"millrace_worker_", "worker"},
    {"millrace_listener_", "listener"},
    {"millrace_pool_", "pool"},
    {"millrace_backend_", "pool, backend"},
    {"millrace_certificate_", "file, name, kind"},
};

/* clang-format off */
static const struct metric metrics[] = {
    {"build_info", PROCESS, "gauge", "version", SHAPE_WORD, "version", "The version that runs"},
    {"engine_info", PROCESS, "gauge", "engine", SHAPE_WORD, "engine", "The engine in use"},
    {"steering_info", PROCESS, "gauge", "steering", SHAPE_WORD, "steering", "The steering in use"},
    {"zero_copy_info", PROCESS, "gauge", "zero_copy", SHAPE_WORD, "zero_copy",
     "The path for bulk traffic"},
    {"fast_path_info", PROCESS, "gauge", "fast_path", SHAPE_WORD, "fast_path",
     "Whether the fast path is on or off"},
    {"fast_sessions", PROCESS, "gauge", "fast_sessions", SHAPE_NUMBER, NULL,
     "Sessions that the kernel carries now"},
    {"fast_outcomes_total", PROCESS, "counter", "fast_outcomes", SHAPE_NUMBERS, "status",
     "Sessions that have switched to the fast path, or stay on the relay for a reason"},
    {"ready", PROCESS, "gauge", "ready", SHAPE_NUMBER, NULL, "1 while /readyz passes"},
    {"uptime_seconds", PROCESS, "gauge", "uptime_seconds", SHAPE_NUMBER, NULL,
     "Time since this process started"},
    {"max_connections", PROCESS, "gauge", "max_connections", SHAPE_NUMBER, NULL,
     "Sessions at which accepting pauses"},
    {"queued_bytes", PROCESS, "gauge", "queued_bytes", SHAPE_NUMBER, NULL,
     "Memory in the sessions' queues; without a memory limit, only of those that have backed up"},
    {"memory_budget_bytes", PROCESS, "gauge", "memory_budget", SHAPE_NUMBER, NULL,
     "Memory for sessions and for the control thread's work"},
    {"memory_reserved_bytes", PROCESS, "gauge", "memory_reserved", SHAPE_NUMBER, NULL,
     "What they hold or could come to hold; accepting pauses when it reaches the budget"},
    {"reloads_total", PROCESS, "counter", "reloads", SHAPE_NUMBER, NULL, "Reloads that worked"},
    {"failed_reloads_total", PROCESS, "counter", "failed_reloads", SHAPE_NUMBER, NULL,
     "Reloads that changed nothing, for a mistake or a busy address"},
    {"last_reload_failed", PROCESS, "gauge", "last_reload_failed", SHAPE_NUMBER, NULL,
     "1 while the config in force is not the one in the file"},
    {"takeovers_total", PROCESS, "counter", "takeovers", SHAPE_NUMBER, NULL,
     "Takeovers that led to this process"},
    {"log_dropped_lines_total", PROCESS, "counter", "log_dropped_lines", SHAPE_NUMBER, NULL,
     "Lines of the process log that were not written"},
    {"access_log_dropped_lines_total", PROCESS, "counter", "access_log_dropped_lines", SHAPE_NUMBER,
     NULL, "Lines of the access log that were not written"},

    {"open_sessions", PROCESS | WITH_COUNTERS, "gauge", "sessions", SHAPE_NUMBER, NULL,
     "Sessions open now"},
    {"sessions_total", WORKER | LISTENER, "counter", "sessions_total", SHAPE_NUMBER, NULL,
     "Connections accepted"},
    {"sessions_total", POOL | BACKEND, "counter", "sessions_total", SHAPE_NUMBER, NULL,
     "Sessions that connected"},
    {"bytes_total", WITH_COUNTERS, "counter", "bytes_in", SHAPE_BYTES, "direction, path",
     "Bytes carried: in is from clients, out is from backends. The path is copy, splice, send_zc "
     "or fast"},
    {"endings_total", PROCESS | WITH_COUNTERS, "counter", "endings", SHAPE_NUMBERS, "reason",
     "Sessions that have ended"},
    {"retries_total", WITH_COUNTERS, "counter", "retries", SHAPE_NUMBER, NULL,
     "Failed connects that were followed by another attempt"},

    {"advancing", WORKER, "gauge", "advancing", SHAPE_NUMBER, NULL, "1 while its loop turns"},
    {"cpu_seconds_total", WORKER, "counter", "cpu_seconds", SHAPE_NUMBER, NULL,
     "CPU time of its thread"},
    {"loop_lag_seconds", WORKER, "gauge", "lag_seconds", SHAPE_NUMBER, NULL,
     "The longest turn of its loop, or lateness of its timer, in the last 15 to 30 s"},
    {"adopted_sessions_total", WORKER, "counter", "adopted", SHAPE_NUMBER, NULL,
     "Sessions that moved to it"},

    {"queued_sessions", POOL, "gauge", "queued", SHAPE_NUMBER, NULL, "Clients waiting now"},
    {"backends", POOL, "gauge", "backends", SHAPE_NUMBER, NULL, "Its backends, in any state"},
    {"serving_backends", POOL, "gauge", "serving", SHAPE_NUMBER, NULL,
     "Those that new sessions can go to, backups included"},
    {"unresolved_names", POOL, "gauge", "unresolved", SHAPE_NUMBER, NULL,
     "Its names whose last look-up failed"},
    {"original_destination", POOL, "gauge", "original_destination", SHAPE_NUMBER, NULL,
     "1 if it serves a listener with original_destination, and so needs no backends"},
    {"connect_seconds", POOL, "histogram", "connect_seconds", SHAPE_HISTOGRAM, NULL,
     "Time of the connects that succeeded"},
    {"session_duration_seconds", POOL, "histogram", "duration_seconds", SHAPE_HISTOGRAM, NULL,
     "Time from accept to end, of the sessions that connected"},

    {"up", BACKEND, "gauge", "state", SHAPE_IS_UP, NULL, "1 while its state is up"},
    {"state", BACKEND, "gauge", "state", SHAPE_WORD, "state", "Its present state"},
    {"state_seconds", BACKEND, "gauge", "state_seconds", SHAPE_NUMBER, NULL,
     "Time since its state last changed"},
    {"last_failure_seconds", BACKEND, "gauge", "last_failure_seconds", SHAPE_NUMBER, NULL,
     "Time since a check or a connect last failed; absent if none has"},
    {"standby", BACKEND, "gauge", "standby", SHAPE_NUMBER, NULL,
     "1 while it could serve, and other backends are preferred"},
    {"weight", BACKEND, "gauge", "weight", SHAPE_NUMBER, NULL, "Its weight, slow start apart"},
    {"weight_is_set", BACKEND, "gauge", "weight_is_set", SHAPE_NUMBER, NULL,
     "1 while a weight from ctl overrides the config's"},
    {"connect_failures_total", BACKEND, "counter", "connect_failures", SHAPE_NUMBER, NULL,
     "Connects that failed or timed out"},

    {"expiry_timestamp_seconds", CERTIFICATE, "gauge", "expires_at", SHAPE_NUMBER, NULL,
     "When it expires, or a revocation list is due to be replaced, in seconds since 1970"},
    {"start_timestamp_seconds", CERTIFICATE, "gauge", "begins_at", SHAPE_NUMBER, NULL,
     "When it became valid, or will, in seconds since 1970"},
};
/* clang-format on */

const struct metric *metric_at(size_t index)
{
    return index < ARRAY_SIZE(metrics) ? &metrics[index] : NULL;
}

/* Three escaped names, and our own words. */
#define LABELS_SIZE (6 * TEXT_LINE_SIZE + 64)
#define LINE_SIZE (LABELS_SIZE + 512)

/* A scrape in progress. Each line but the first begins with the newline of the one before. So a
 * reply that is cut between two chunks ends within a line, which Prometheus rejects even if the
 * transport cannot tell. */
struct metrics_reply {
    struct admin_reply reply;
    struct status_cursor items;
    const struct metric *metric; /* NULL before the first */
};

/* One item of the status, under one metric. */
struct series {
    struct evbuffer *output;
    const char *prefix;
    const char *name;
    const char *labels; /* each followed by a comma */
    bool has_failed;
};

/* Writes a label and a comma, and returns the end. A safe text is printable ASCII, so only quotes
 * and backslashes need escaping. */
static char *put_label(char *end, const char *name, const char *value)
{
    char line[TEXT_LINE_SIZE];

    end = stpcpy(stpcpy(end, name), "=\"");
    for (const char *next = safe_text(value, line); *next; next++) {
        if (*next == '"' || *next == '\\')
            *end++ = '\\';
        *end++ = *next;
    }
    return stpcpy(end, "\",");
}

static void put_certificate_labels(char *end, const struct config_certificate *certificate)
{
    end = put_label(end, "file", certificate->file);
    end = put_label(end, "name", certificate->name);
    put_label(end, "kind", certificate->kind);
}

static void put_item_labels(char labels[LABELS_SIZE], const struct instance *instance,
                            const struct item *item)
{
    *labels = '\0';
    if (item->scope == SCOPE_WORKER)
        snprintf(labels, LABELS_SIZE, "worker=\"%zu\",", item->index);
    else if (item->scope == SCOPE_LISTENER)
        put_label(labels, "listener", instance->snapshot->policies[item->index].listener->name);
    else if (item->scope == SCOPE_CERTIFICATE)
        put_certificate_labels(labels, item->certificate);
    else if (item->scope != SCOPE_PROCESS)
        labels = put_label(labels, "pool", item->membership->upstream->name);
    if (item->scope == SCOPE_BACKEND)
        put_label(labels, "backend", item->member->backend->name);
}

/* Writes one line. `label`, unless NULL, is added to the series' labels with `word` as its
 * value. */
static void put_sample(struct series *series, const char *suffix, const char *label,
                       const char *word, const json_t *value)
{
    json_int_t number = json_integer_value(value) + json_is_true(value);
    char line[LINE_SIZE];
    char *end = stpcpy(stpcpy(stpcpy(stpcpy(line, "\n"), series->prefix), series->name), suffix);

    if (*series->labels || label) {
        end = stpcpy(stpcpy(end, "{"), series->labels);
        end = label ? put_label(end, label, word) : end;
        end[-1] = '}';
    }
    end = stpcpy(end, number < 0 ? " -" : " ");
    if (json_is_real(value))
        end += sprintf(end, "%.15g", json_real_value(value));
    else
        end = text_put_number(end, (uint64_t)llabs(number));
    /* Without a value memory has run out, and a 0 would look like a restart. */
    series->has_failed |= !value || evbuffer_add(series->output, line, (size_t)(end - line)) < 0;
}

static void put_members(struct series *series, const char *suffix, const char *label,
                        json_t *numbers)
{
    const char *name;
    json_t *value;

    series->has_failed |= !numbers;
    json_object_foreach (numbers, name, value)
        put_sample(series, suffix, label, name, value);
}

static void put_series(struct series *series, const struct metric *metric,
                       struct instance *instance, const struct item *item)
{
    json_t *value = status_member(instance, item, metric->member);
    const char *word =
        json_string_value(json_is_object(value) ? json_object_get(value, "name") : value) ?: "";

    series->has_failed |= !value;
    switch (metric->shape) {
    case SHAPE_NUMBER:
        if (!json_is_null(value))
            put_sample(series, "", NULL, NULL, value);
        break;
    case SHAPE_NUMBERS:
        put_members(series, "", metric->labels, value);
        break;
    case SHAPE_WORD:
        put_sample(series, "", metric->labels, word, json_true());
        break;
    case SHAPE_IS_UP:
        put_sample(series, "", NULL, NULL, json_boolean(strcmp(word, "up") == 0));
        break;
    case SHAPE_BYTES:
        put_members(series, "", "direction=\"in\",path", value);
        json_decref(value);
        value = status_member(instance, item, "bytes_out");
        put_members(series, "", "direction=\"out\",path", value);
        break;
    case SHAPE_HISTOGRAM:
        put_members(series, "_bucket", "le", json_object_get(value, "buckets"));
        put_sample(series, "_sum", NULL, NULL, json_object_get(value, "sum"));
        put_sample(series, "_count", NULL, NULL, json_object_get(value, "count"));
        break;
    }
    json_decref(value);
}

/* Moves on to the scope's next metric, or to the first of the next scope. */
static enum reply_progress begin_metric(struct metrics_reply *scrape, struct evbuffer *output)
{
    const char *newline = scrape->metric ? "\n" : "";
    const struct metric *metric = scrape->metric ? scrape->metric + 1 : metrics;
    enum scope scope = scrape->items.scope;

    for (;; metric++) {
        if (metric == metrics + ARRAY_SIZE(metrics)) {
            if (++scope == SCOPE_COUNT)
                return reply_add_text(output, "\n") == REPLY_MORE ? REPLY_DONE : REPLY_FAILED;
            metric = metrics;
        }
        if (metric->scopes & 1U << scope)
            break;
    }
    scrape->metric = metric;
    cursor_start(&scrape->items, scope, NULL);
    return evbuffer_add_printf(output, "%s# HELP %s%s %s\n# TYPE %s%s %s", newline,
                               scopes[scope].prefix, metric->name, metric->help,
                               scopes[scope].prefix, metric->name, metric->type) < 0
               ? REPLY_FAILED
               : REPLY_MORE;
}

static enum reply_progress write_item(struct admin_reply *reply, struct evbuffer *output)
{
    struct metrics_reply *scrape = (struct metrics_reply *)reply;
    struct instance *instance = scrape->items.instance;
    char labels[LABELS_SIZE];
    struct item item;

    if (!scrape->metric || !cursor_next(&scrape->items, &item))
        return begin_metric(scrape, output);
    struct series series = {output, scopes[item.scope].prefix, scrape->metric->name, labels, false};
    put_item_labels(labels, instance, &item);
    put_series(&series, scrape->metric, instance, &item);
    return series.has_failed ? REPLY_FAILED : REPLY_MORE;
}

static void destroy(struct admin_reply *reply)
{
    cursor_close(&((struct metrics_reply *)reply)->items);
    free(reply);
}

struct admin_reply *metrics_reply(struct instance *instance)
{
    struct metrics_reply *scrape = calloc(1, sizeof(*scrape));

    if (!scrape || !cursor_open(&scrape->items, instance)) {
        free(scrape);
        return NULL;
    }
    scrape->reply = (struct admin_reply){write_item, destroy};
    return &scrape->reply;
}
