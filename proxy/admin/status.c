#include "admin/status.h"

#include <string.h>
#include <unistd.h>

#include "admin/values.h"
#include "base/access_log.h"
#include "base/clock.h"
#include "base/ledger.h"
#include "base/text.h"
#include "health/entry.h"

static json_t *report_choice(const struct choice *choice)
{
    json_t *report = json_object();

    set_text(report, "name", choice->name);
    set_text(report, "why", choice->why);
    return report;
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

static void add_tally(json_t *report, const struct tally *tally, bool with_zeroes)
{
    set_number(report, "sessions_total", counter_get(&tally->sessions_total));
    set_number(report, "retries", counter_get(&tally->retries));
    set_value(report, "bytes_in", report_bytes(tally->bytes[CLIENT]));
    set_value(report, "bytes_out", report_bytes(tally->bytes[BACKEND]));
    set_value(report, "endings", report_endings(tally->closed, with_zeroes));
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
    add_tally(report, status->tally, false);
    set_number(report, "adopted", status->adopted);
    set_number(report, "pipes_open", status->pipes_open);
    set_number(report, "pipes_lent", status->pipes_lent);
    set_number(report, "buffers_lent", status->buffers_lent);
    return report;
}

static void add_workers(json_t *report, const struct instance *instance)
{
    struct counter closed[CLOSE_REASON_COUNT] = {0};
    json_t *workers = json_array();

    for (size_t index = 0; index < instance->shared.worker_count; index++) {
        struct worker_status status = worker_status(instance->shared.workers[index]);

        json_array_append_new(workers, report_worker(index, &status));
        for (size_t reason = 0; reason < CLOSE_REASON_COUNT; reason++)
            counter_add(&closed[reason], counter_get(&status.tally->closed[reason]));
    }
    set_value(report, "endings", report_endings(closed, true));
    set_value(report, "workers", workers);
}

static json_t *report_listener(const struct policy *policy, const struct listener_config *config)
{
    json_t *report = json_object();
    json_t *binds = json_array();

    set_text(report, "name", policy->listener->name);
    for (size_t index = 0; index < config->binds.count; index++)
        json_array_append_new(binds, safe_string(config->binds.items[index].text));
    set_value(report, "bind", binds);
    set_text(report, "pool", policy->pool ? policy->pool->name : NULL);
    set_number(report, "sessions", policy->listener->sessions);
    add_tally(report, &policy->listener->tally, true);
    return report;
}

static void add_last_failure(json_t *report, const struct member *member)
{
    const struct backend *backend = member->backend;
    bool connects_fail = backend->failures_in_a_row > 0 && member->health == HEALTH_UP;
    char why[TEXT_LINE_SIZE];

    if (backend->last_connect_error && (connects_fail || !member->last_failure)) {
        text_print(why, "a connect failed: %s", strerror(-backend->last_connect_error));
        set_text(report, "last_failure", why);
    } else {
        set_text(report, "last_failure", member->last_failure);
    }
}

void status_describe_member(json_t *report, const struct member *member)
{
    const struct backend *backend = member->backend;
    char address[ADDRESS_TEXT_SIZE];

    set_text(report, "name", backend->name);
    set_text(report, "address", address_format(&backend->address, address));
    set_text(report, "state", member_state(member));
    set_value(report, "serving", json_boolean(backend->is_usable));
    set_number(report, "weight", member_weight(member));
    set_number(report, "sessions", backend->sessions);
    set_number(report, "connect_failures", backend->connect_failures);
    add_last_failure(report, member);
}

/* Each bucket counts all that are at most its bound. */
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

static void add_members(json_t *report, const struct fleet *fleet)
{
    struct member_walk walk = {.fleet = fleet};
    json_t *backends = json_array();
    json_t *unresolved = json_array();
    int64_t serving = 0;

    for (const struct member *member; (member = member_walk_next(&walk));) {
        json_t *backend = json_object();

        status_describe_member(backend, member);
        add_tally(backend, &member->backend->tally, false);
        json_array_append_new(backends, backend);
        serving += member->backend->is_usable;
    }
    for (size_t index = 0; index < fleet->entry_count; index++) {
        const struct entry *entry = fleet->entries[index];

        if (entry->problem)
            json_array_append_new(unresolved,
                                  json_pack("{so so}", "name", safe_string(entry->config->label),
                                            "problem", safe_string(entry->problem)));
    }
    set_number(report, "serving", serving);
    set_value(report, "unresolved", unresolved);
    set_value(report, "backends", backends);
}

static json_t *report_pool(const struct fleet *fleet)
{
    const struct roster *roster = fleet->roster;
    json_t *report = json_object();

    set_text(report, "name", roster->name);
    set_text(report, "balance", fleet->pool->balancer->name);
    set_number(report, "sessions", roster->sessions);
    set_number(report, "queued", roster->waiting);
    add_tally(report, &roster->tally, false);
    set_value(report, "connect_seconds", report_histogram(&roster->connect_times, connect_bounds));
    set_value(report, "duration_seconds", report_histogram(&roster->durations, duration_bounds));
    add_members(report, fleet);
    return report;
}

static void add_routing(json_t *report, const struct instance *instance)
{
    const struct snapshot *snapshot = instance->snapshot;
    json_t *listeners = json_array();
    json_t *pools = json_array();

    for (size_t index = 0; index < snapshot->policy_count; index++)
        json_array_append_new(
            listeners,
            report_listener(&snapshot->policies[index], &instance->config->listeners.items[index]));
    for (size_t index = 0; index < fleets_count(&instance->fleets); index++)
        json_array_append_new(pools, report_pool(fleets_at(&instance->fleets, index)));
    set_value(report, "listeners", listeners);
    set_value(report, "pools", pools);
}

json_t *status_report(struct instance *instance)
{
    json_t *report = json_object();

    fleets_refresh(&instance->fleets); /* so that what it shows is in force */
    set_text(report, "version", MILLRACE_VERSION);
    set_number(report, "pid", getpid());
    set_text(report, "state", instance->state == INSTANCE_SERVING ? "serving" : "draining");
    set_value(report, "ready", json_boolean(!instance_why_unready(instance)));
    set_seconds(report, "uptime_seconds", (clock_now() - instance->started_at) * 1000);
    set_value(report, "engine", report_choice(&instance->engine));
    set_value(report, "steering", report_choice(&instance->steering));
    set_value(report, "zero_copy", report_choice(&instance->zero_copy));
    set_number(report, "sessions", instance->shared.sessions);
    set_number(report, "max_connections", instance->shared.max_connections);
    set_number(report, "queued_bytes", instance->shared.queued_bytes);
    set_number(report, "memory_budget", ledger_budget());
    set_number(report, "memory_reserved", ledger_used());
    set_number(report, "reloads", instance->reloads);
    set_number(report, "failed_reloads", instance->failed_reloads);
    set_value(report, "last_reload_failed", json_boolean(instance->last_reload_failed));
    set_number(report, "takeovers", instance->takeovers);
    set_number(report, "log_dropped_lines", log_dropped_lines());
    set_number(report, "access_log_dropped_lines", access_log_dropped_lines());
    add_workers(report, instance);
    add_routing(report, instance);
    return report;
}
