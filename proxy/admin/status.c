/* Turns the state of the process, workers, listeners, pools, backends and certificates into JSON
 * members. */
#include "admin/status.h"

#include <string.h>
#include <unistd.h>

#include "admin/values.h"
#include "base/clock.h"
#include "base/memory_budget.h"
#include "base/text.h"
#include "telemetry/access_log.h"

#define LONGEST_EXPIRY_WARNING (INT64_C(14) * 24 * 3600) /* seconds */

/* An item being described: all of its members, or the value of one. */
struct description {
    const char *only; /* NULL for all */
    json_t *result;   /* an object, or that value */
};

static bool wants(const struct description *description, const char *name)
{
    return !description->only ||
           (*description->only == *name && strcmp(description->only, name) == 0);
}

static void store(struct description *description, const char *name, json_t *value)
{
    if (description->only)
        description->result = value;
    else
        set_value(description->result, name, value);
}

/* A macro, so that a value that is not wanted is not made. */
#define DESCRIBE(description, name, value)                                                         \
    (wants(description, name) ? store(description, name, value) : (void)0)

static json_t *report_feature(const struct feature *feature)
{
    json_t *report = json_object();

    set_text(report, "name", feature->name);
    set_text(report, "why", feature->why);
    return report;
}

static json_t *report_fast_outcomes(const struct session_shared *shared)
{
    json_t *report = json_object();

    for (size_t status = FAST_STATUS_ON; status < FAST_STATUS_COUNT; status++)
        set_number(report, fast_statuses[status].name, shared->fast_outcomes[status]);
    return report;
}

static int64_t count_fast_bytes(const struct instance *instance)
{
    int64_t bytes = 0;

    for (size_t index = 0; index < instance->workers.count; index++) {
        const struct counters *counters = worker_status(instance->workers.all[index]).counters;

        for (enum side side = CLIENT; side <= BACKEND; side++)
            bytes += counter_get(&counters->bytes[side][PATH_FAST]);
    }
    return bytes;
}

static json_t *report_bytes(const struct counter bytes[PATH_COUNT])
{
    json_t *report = json_object();

    for (size_t path = 0; path < PATH_COUNT; path++)
        set_number(report, path_names[path], counter_get(&bytes[path]));
    return report;
}

static json_t *report_endings(const struct counter closed[CLOSE_REASON_COUNT], bool with_zeroes)
{
    json_t *report = json_object();

    for (size_t reason = 0; reason < CLOSE_REASON_COUNT; reason++)
        if (with_zeroes || counter_get(&closed[reason]) > 0)
            set_number(report, close_reasons[reason].name, counter_get(&closed[reason]));
    return report;
}

static void describe_counters(struct description *out, const struct counters *counters,
                              bool with_zeroes)
{
    DESCRIBE(out, "sessions_total", json_integer(counter_get(&counters->sessions_total)));
    DESCRIBE(out, "retries", json_integer(counter_get(&counters->retries)));
    DESCRIBE(out, "bytes_in", report_bytes(counters->bytes[CLIENT]));
    DESCRIBE(out, "bytes_out", report_bytes(counters->bytes[BACKEND]));
    DESCRIBE(out, "endings", report_endings(counters->closed, with_zeroes));
}

static json_t *report_worker(size_t index, const struct worker_status *status)
{
    json_t *report = json_object();

    set_number(report, "id", (int64_t)index);
    set_number(report, "thread", status->thread_id);
    set_value(report, "cpu", status->cpu < 0 ? json_null() : json_integer(status->cpu));
    set_value(report, "advancing", json_boolean(status->is_advancing));
    set_seconds(report, "cpu_seconds", status->cpu_us);
    set_seconds(report, "lag_seconds", status->lag_us);
    set_number(report, "sessions", status->sessions);
    describe_counters(&(struct description){.result = report}, status->counters, false);
    set_number(report, "adopted", status->adopted);
    set_number(report, "pipes_open", status->pipes_open);
    set_number(report, "pipes_lent", status->pipes_lent);
    set_number(report, "buffers_lent", status->buffers_lent);
    return report;
}

static json_t *report_all_endings(const struct instance *instance)
{
    struct counter closed[CLOSE_REASON_COUNT] = {0};

    for (size_t index = 0; index < instance->workers.count; index++) {
        const struct counters *counters = worker_status(instance->workers.all[index]).counters;

        for (size_t reason = 0; reason < CLOSE_REASON_COUNT; reason++)
            counter_add(&closed[reason], counter_get(&counters->closed[reason]));
    }
    return report_endings(closed, true);
}

/* The seconds since a moment of clock_now(); null if that is 0. */
static json_t *report_age(int64_t moment)
{
    return moment ? json_real((double)MAX(clock_now() - moment, 0) / 1000) : json_null();
}

static void describe_listener(struct description *out, const struct policy *policy)
{
    const struct listener *listener = policy->listener;

    DESCRIBE(out, "name", safe_string(listener->name));
    DESCRIBE(out, "pool", safe_string(policy->pool ? policy->pool->name : NULL));
    DESCRIBE(out, "sessions", json_integer(listener->sessions));
    DESCRIBE(out, "full", json_boolean(listener->admitted >= listener->max_connections));
    describe_counters(out, &listener->counters, true);
}

/* Whether the failure to show is a session's connect, and not a check's or an ejection's. A backend
 * that is down shows what took it down. */
static bool shows_failed_connect(const struct member *member)
{
    return member->backend->connect_failed_at > member->failed_at &&
           (member->health != HEALTH_DOWN || !member->last_failure);
}

static json_t *report_last_failure(const struct member *member)
{
    char why[TEXT_LINE_SIZE];

    if (!shows_failed_connect(member))
        return safe_string(member->last_failure);
    text_print(why, "a connect failed: %s",
               backend_error_text(member->backend->last_connect_error));
    return safe_string(why);
}

static json_t *report_weight(const struct member *member)
{
    double weight = member_weight(member);
    json_int_t whole = (json_int_t)weight;

    return (double)whole == weight ? json_integer(whole) : json_real(weight);
}

static void describe_backend(struct description *out, const struct member *member)
{
    const struct backend *backend = member->backend;
    char address[ADDRESS_TEXT_SIZE];

    DESCRIBE(out, "name", safe_string(backend->name));
    DESCRIBE(out, "address", safe_string(address_format(&backend->address, address)));
    DESCRIBE(out, "state", safe_string(member_state(member)));
    DESCRIBE(out, "serving", json_boolean(backend->is_usable));
    DESCRIBE(out, "weight", report_weight(member));
    DESCRIBE(out, "sessions", json_integer(backend->sessions));
    DESCRIBE(out, "connect_failures", json_integer(backend->connect_failures));
    DESCRIBE(out, "weight_is_set", json_boolean(member->admin_weight));
    DESCRIBE(out, "state_seconds", report_age(member->state_since));
    DESCRIBE(out, "last_failure", report_last_failure(member));
    DESCRIBE(
        out, "last_failure_seconds",
        report_age(shows_failed_connect(member) ? backend->connect_failed_at : member->failed_at));
}

/* What the status has of a backend beyond `ctl backend`. */
static void describe_backend_details(struct description *out, const struct member *member)
{
    const struct backend *backend = member->backend;

    DESCRIBE(out, "backup", json_boolean(member->source->config->backup));
    DESCRIBE(out, "standby", json_boolean(member->is_standby));
    DESCRIBE(out, "failing_seconds",
             report_age(backend->failures_in_a_row > 0 ? backend->failing_since : 0));
    describe_counters(out, &backend->counters, false);
}

void status_add_backend(json_t *object, const struct member *member)
{
    describe_backend(&(struct description){.result = object}, member);
}

/* The buckets are cumulative: each counts all values up to its bound. */
static json_t *report_histogram(const struct histogram *histogram, const int64_t *bounds)
{
    json_t *report = json_object();
    json_t *buckets = json_object();
    int64_t count = 0;

    for (size_t bucket = 0; bucket <= HISTOGRAM_BOUNDS; bucket++) {
        char bound[32] = "+Inf";

        if (bucket < HISTOGRAM_BOUNDS)
            snprintf(bound, sizeof(bound), "%g", (double)bounds[bucket] / 1e6);
        count += counter_get(&histogram->counts[bucket]);
        set_number(buckets, bound, count);
    }
    set_value(report, "buckets", buckets);
    set_seconds(report, "sum", counter_get(&histogram->sum));
    set_number(report, "count", count);
    return report;
}

static int64_t count_backends(const struct membership *membership, bool only_serving)
{
    struct member_walk walk = {.membership = membership};
    int64_t count = 0;

    for (const struct member *member; (member = member_walk_next(&walk));)
        count += !only_serving || member->backend->is_usable;
    return count;
}

static int64_t count_unresolved(const struct membership *membership)
{
    int64_t count = 0;

    for (size_t index = 0; index < membership->source_count; index++)
        count += membership->sources[index]->problem != NULL;
    return count;
}

static void describe_pool(struct description *out, const struct membership *membership)
{
    const struct upstream *upstream = membership->upstream;
    const struct pool *fallback = membership->pool->fallback;

    DESCRIBE(out, "name", safe_string(upstream->name));
    DESCRIBE(out, "balance", safe_string(membership->pool->balancer->name));
    DESCRIBE(out, "sessions", json_integer(upstream->sessions));
    DESCRIBE(out, "queued", json_integer(upstream->waiting));
    describe_counters(out, &upstream->counters, false);
    DESCRIBE(out, "connect_seconds", report_histogram(&upstream->connect_times, connect_bounds));
    DESCRIBE(out, "duration_seconds", report_histogram(&upstream->durations, duration_bounds));
    DESCRIBE(out, "serving", json_integer(count_backends(membership, true)));
    DESCRIBE(out, "unavailable_seconds", report_age(membership->unavailable_since));
    DESCRIBE(out, "fallback", safe_string(fallback ? fallback->name : NULL));
    DESCRIBE(out, "original_destination", json_boolean(membership->config->for_intercepted));
    if (!out->only)
        return;
    DESCRIBE(out, "unresolved", json_integer(count_unresolved(membership)));
    DESCRIBE(out, "backends", json_integer(count_backends(membership, false)));
}

/* A certificate's state is "expiring" for the last 14 days or the last fifth of its life, whichever
 * is shorter. */
static void describe_certificate(struct description *out,
                                 const struct config_certificate *certificate)
{
    int64_t now = clock_wall() / 1000;
    int64_t margin =
        MIN(LONGEST_EXPIRY_WARNING, (certificate->expires_at - certificate->begins_at) / 5);
    const char *state = "not_yet_valid";
    int64_t since = now;

    if (now > certificate->expires_at) {
        state = "expired";
        since = certificate->expires_at;
    } else if (now > certificate->expires_at - margin) {
        state = "expiring";
        since = certificate->expires_at - margin;
    } else if (now >= certificate->begins_at) {
        state = "valid";
        since = certificate->begins_at;
    }
    DESCRIBE(out, "name", safe_string(certificate->name));
    DESCRIBE(out, "kind", safe_string(certificate->kind));
    DESCRIBE(out, "file", safe_string(certificate->file));
    DESCRIBE(out, "state", safe_string(state));
    DESCRIBE(out, "state_seconds", json_integer(now - since));
    DESCRIBE(out, "begins_at", json_integer(certificate->begins_at));
    DESCRIBE(out, "expires_at", json_integer(certificate->expires_at));
}

static json_t *report_crowding(const struct session_shared *shared)
{
    return report_age(clock_now() < shared->crowded_until + CROWDING_GAP_MS ? shared->crowded_since
                                                                            : 0);
}

static json_t *report_process(struct instance *instance)
{
    json_t *report = json_object();

    set_text(report, "version", MILLRACE_VERSION);
    set_number(report, "pid", getpid());
    set_text(report, "state", instance->state == INSTANCE_SERVING ? "serving" : "draining");
    set_value(report, "ready", json_boolean(!instance_why_unready(instance)));
    set_seconds(report, "uptime_seconds", (clock_now() - instance->started_at) * 1000);
    set_value(report, "engine", report_feature(&instance->engine));
    set_value(report, "steering", report_feature(&instance->steering));
    set_value(report, "zero_copy", report_feature(&instance->zero_copy));
    set_value(report, "fast_path", report_feature(&instance->fast_path));
    set_number(report, "fast_sessions", instance->shared.fast_sessions);
    set_number(report, "fast_bytes", count_fast_bytes(instance));
    set_value(report, "fast_outcomes", report_fast_outcomes(&instance->shared));
    set_number(report, "sessions", instance->shared.sessions);
    set_number(report, "max_connections", instance->shared.max_connections);
    set_value(report, "crowded_seconds", report_crowding(&instance->shared));
    set_number(report, "queued_bytes", instance->shared.queued_bytes);
    set_number(report, "memory_budget", memory_budget_total());
    set_number(report, "memory_reserved", memory_budget_used());
    set_number(report, "reloads", instance->reloads);
    set_number(report, "failed_reloads", instance->failed_reloads);
    set_value(report, "last_reload_failed", json_boolean(instance->reload_failed_at));
    set_value(report, "failed_reload_seconds", report_age(instance->reload_failed_at));
    set_number(report, "takeovers", instance->takeovers);
    set_number(report, "log_dropped_lines", log_dropped_lines());
    set_number(report, "access_log_dropped_lines", access_log_dropped_lines());
    set_value(report, "endings", report_all_endings(instance));
    return report;
}

/* Describes any item but the process or a worker: those that there can be many of. */
static json_t *describe(const struct instance *instance, const struct item *item, const char *only)
{
    struct description out = {only, only ? NULL : json_object()};

    if (item->scope == SCOPE_LISTENER) {
        describe_listener(&out, &instance->snapshot->policies[item->index]);
    } else if (item->scope == SCOPE_POOL) {
        describe_pool(&out, item->membership);
    } else if (item->scope == SCOPE_BACKEND) {
        describe_backend(&out, item->member);
        describe_backend_details(&out, item->member);
    } else if (item->scope == SCOPE_CERTIFICATE) {
        describe_certificate(&out, item->certificate);
    } else {
        DESCRIBE(&out, "name", safe_string(item->source->config->label));
        DESCRIBE(&out, "problem", safe_string(item->source->problem));
        DESCRIBE(&out, "problem_seconds", report_age(item->source->problem_since));
    }
    return out.result;
}

json_t *status_describe(struct instance *instance, const struct item *item)
{
    if (item->scope == SCOPE_PROCESS)
        return report_process(instance);
    if (item->scope != SCOPE_WORKER)
        return describe(instance, item, NULL);
    struct worker_status status = worker_status(instance->workers.all[item->index]);
    return report_worker(item->index, &status);
}

json_t *status_member(struct instance *instance, const struct item *item, const char *name)
{
    if (item->scope >= SCOPE_LISTENER)
        return describe(instance, item, name);
    json_t *all = status_describe(instance, item);
    json_t *value = json_incref(json_object_get(all, name));
    json_decref(all);
    return value;
}
