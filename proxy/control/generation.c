/* The steps that put a config in force. Whatever can fail belongs in generation_prepare(). */
#include "control/generation.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/syslog.h"
#include "base/text.h"
#include "check/types.h"
#include "control/listening.h"
#include "control/loop_detection.h"
#include "control/snapshot_builder.h"
#include "host/privileges.h"
#include "telemetry/access_log.h"
#include "tls/pem.h"
#include "worker/orders.h"

static void choose_sizing(struct generation *next, const struct instance *instance)
{
    next->sizing = sizing_choose(next->config, &instance->host);
    if (instance->workers.count > 0)
        next->sizing.workers = (int64_t)instance->workers.count;
    if (next->config->max_connections > next->sizing.max_connections)
        log_warn(
            "max_connections = %ld is lowered to %ld, all that %ld descriptors can serve; raise "
            "the descriptor limit (ulimit -n)",
            (long)next->config->max_connections, (long)next->sizing.max_connections,
            (long)instance->host.descriptors);
}

/* Allocates what the commit needs, rejects forwarding loops, and readies the admin servers. */
static bool preallocate_and_validate(struct generation *next, struct instance *instance)
{
    if (memberships_prepare(&instance->memberships, next->config) &&
        worker_prealloc_publications(&next->publications, (size_t)next->sizing.workers) &&
        listening_prepare(instance, &next->bindings, &next->socket_orders) &&
        /* Setting a timer can need memory, unless it is set already. */
        (!next->config->watch_config || clock_arm(instance->timers[TIMER_WATCH], 0)))
        return config_is_loop_free(&(struct loop_scope){&next->bindings, next->snapshot,
                                                        next->config, &instance->memberships}) &&
               instance->hooks->prepare_bindings(instance, &next->bindings);
    log_error("out of memory");
    return false;
}

/* Loading takes privileges that a running process has given up. */
static bool can_have_fast_path(const struct instance *instance, const struct config *config)
{
    int64_t wish = config_fast_path_wish(config);
    const char *why = *instance->fast_path.why ? instance->fast_path.why
                                               : "it is loaded only at the start; use --takeover";

    if (!wish || instance->shared.fast_path || instance->workers.count == 0)
        return true;
    if (wish == CONFIG_AUTO)
        log_warn("the fast path stays off: %s", why);
    else
        log_error("fast_path = true: %s", why);
    return wish == CONFIG_AUTO;
}

/* A check that hashes a password starts OpenSSL too, when it first runs. */
static bool reserve_hashing(const struct config *config)
{
    bool hashes = false;

    for (size_t index = 0; index < config->all_pools.count; index++) {
        const struct check_config *check = config->all_pools.items[index]->check;

        hashes |= check && check->secret && check_type_at((size_t)check->type)->hashes_password;
    }
    if (!hashes || tls_reserve(0))
        return true;
    log_error("out of memory");
    return false;
}

bool generation_prepare(struct generation *next, struct instance *instance, struct config *config)
{
    *next = (struct generation){.instance = instance, .config = config, .access_log.fd = -1};
    bindings_init(&next->bindings);
    choose_sizing(next, instance);
    next->snapshot = snapshot_build(config, instance->snapshot, &instance->memberships);
    return next->snapshot && privileges_suffice(config) && can_have_fast_path(instance, config) &&
           reserve_hashing(config) && instance_open_access_log(config, &next->access_log) &&
           bindings_plan(&next->bindings, &instance->bindings, config, next->snapshot,
                         &next->sizing) &&
           preallocate_and_validate(next, instance);
}

/* Where a listener is removed and another takes its address, records that one as its successor. */
static void note_successors(const struct bindings *plan, const struct snapshot *snapshot)
{
    const struct binding *binding;

    STAILQ_FOREACH (binding, &plan->all, link) {
        const struct policy *before = binding->predecessor ? binding->predecessor->policy : NULL;

        if (before && before->listener != binding->policy->listener &&
            !snapshot_find(snapshot, before->listener))
            before->listener->successor = listener_retain(binding->policy->listener);
    }
}

/* No error, or the mere passing of time would keep every other listener from starting. */
static void warn_of_stale_certificates(const struct config *config)
{
    char line[TEXT_LINE_SIZE];

    for (size_t index = 0; index < config->certificates.count; index++)
        if (config_certificate_is_stale(&config->certificates.items[index], line, sizeof(line)))
            log_warn("%s", line);
}

void generation_commit(struct generation *next, struct instance *instance)
{
    struct config *config = next->config;
    struct snapshot *snapshot = next->snapshot;

    next->config = instance->config;
    next->snapshot = instance->snapshot;
    instance->config = config;
    instance->snapshot = snapshot;
    note_successors(&next->bindings, snapshot);
    bindings_inherit(&next->bindings);
    bindings_swap(&next->bindings, &instance->bindings);

    log_configure((enum log_level)config->log_level, (enum log_format)config->log_format);
    instance->shared.max_connections = next->sizing.max_connections;
    for (size_t index = 0; index < config->listeners.count; index++)
        next->changes_timeouts |=
            listener_configure(snapshot->policies[index].listener, &config->listeners.items[index]);
    memberships_configure(&instance->memberships, config, snapshot->pools);
    warn_of_stale_certificates(config);
}

/* Syslog may yet start, so its absence is no reason to keep the proxy from serving. */
static void switch_logs(const struct config *config, struct line_output access_log)
{
    bool uses_syslog = config->log == LOG_TO_SYSLOG;
    int error = uses_syslog || access_log.syslog_tag ? syslog_probe() : 0;

    syslog_set_facility((size_t)config->syslog_facility);
    log_use_syslog(uses_syslog);
    access_log_use(access_log);
    if (error)
        log_warn("cannot reach syslog at " SYSLOG_PATH ": %s; until it is there, the log goes to "
                 "stderr%s",
                 strerror(-error), access_log.syslog_tag ? ", and the access log is dropped" : "");
}

void generation_publish(struct generation *before, struct instance *instance)
{
    switch_logs(instance->config, before->access_log);
    before->access_log.fd = -1;
    memberships_refresh(&instance->memberships);
    for (size_t index = 0; index < instance->workers.count; index++)
        worker_publish(instance->workers.all[index], &before->publications, instance->snapshot,
                       before->changes_timeouts);
}

void generation_listen(struct generation *before, struct instance *instance)
{
    listening_start(instance, &before->bindings, &before->socket_orders);
    instance->hooks->finish_bindings(instance, true);
}

void generation_free(struct generation *generation)
{
    generation->instance->hooks->finish_bindings(generation->instance, false);
    memberships_cancel(&generation->instance->memberships);
    prealloc_clear(&generation->publications);
    prealloc_clear(&generation->socket_orders);
    bindings_close(&generation->bindings);
    snapshot_release(generation->snapshot);
    config_free(generation->config);
    if (generation->access_log.fd >= 0)
        close(generation->access_log.fd);
}
