/* Takes the instance through its states from serving to aborting, and polls the workers
 * meanwhile. */
#include "daemon/shutdown.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/notify.h"
#include "worker/orders.h"

#define POLL_MS 10
#define LINGERING_POLL_MS 100
#define STUCK_WORKER_MS 2000

/* Sockets first: while a worker has one, the count of sessions can still rise. */
static bool is_drained(const struct instance *instance)
{
    for (size_t index = 0; index < instance->workers.count; index++)
        if (worker_status(instance->workers.all[index]).listening)
            return false;
    return instance->shared.sessions == 0;
}

static int64_t count_cut(const struct instance *instance)
{
    int64_t cut = 0;

    for (size_t index = 0; index < instance->workers.count; index++)
        cut += counter_get(
            &worker_status(instance->workers.all[index]).counters->closed[CLOSE_SHUTDOWN]);
    return cut;
}

static void begin_drain(struct instance *instance, int64_t timeout)
{
    struct binding *binding;

    log_info("draining: %" PRId64 " sessions have %.1f s to end; signal again to stop at once",
             instance->shared.sessions, (double)timeout / 1000);
    STAILQ_FOREACH (binding, &instance->bindings.all, link)
        if (binding->role == BINDING_LISTENER)
            binding_remove_file(binding);
    instance->state = INSTANCE_DRAINING;
    instance->drain_deadline = clock_now() + timeout;
    for (size_t index = 0; index < instance->workers.count; index++)
        worker_drain(instance->workers.all[index], instance->drain_deadline - timeout / 5,
                     instance->drain_deadline);
}

void shutdown_poll(int fd, short events, void *argument)
{
    struct instance *instance = argument;

    (void)fd, (void)events;
    if (instance->state == INSTANCE_DELAYING) {
        if (clock_now() >= instance->drain_deadline)
            begin_drain(instance, instance->config->drain_timeout);
    } else if (is_drained(instance)) {
        log_info("stopped; sessions reset: %" PRId64, count_cut(instance));
        event_base_loopbreak(instance->base);
    } else if (clock_now() > instance->drain_deadline + STUCK_WORKER_MS) {
        log_error("a worker does not respond; exiting resets its sessions");
        log_stop();
        _exit(EXIT_FAILURE);
    }
}

void shutdown_linger(struct instance *instance)
{
    instance->is_lingering = true;
    instance->drain_deadline = NEVER;
    clock_arm(instance->timers[TIMER_DRAIN], LINGERING_POLL_MS);
    log_milestone("staying to cipher TLS connections: %" PRId64, instance->shared.sessions);
}

void shutdown_advance(struct instance *instance)
{
    int64_t delay = instance->config->shutdown_delay;
    enum instance_state state = instance->state;

    if (!instance->is_lingering) /* the service is the new process's */
        systemd_notify("STOPPING=1");
    clock_arm(instance->timers[TIMER_DRAIN], POLL_MS);
    if (state == INSTANCE_SERVING && delay > 0) {
        log_info("no longer ready; accepting for %.1f s more", (double)delay / 1000);
        instance->state = INSTANCE_DELAYING;
        instance->drain_deadline = clock_now() + delay;
    } else if (state <= INSTANCE_DELAYING) {
        begin_drain(instance, state == INSTANCE_SERVING ? instance->config->drain_timeout : 0);
    } else if (state == INSTANCE_TAKEN_OVER) { /* it must outlast the new process's own drain */
        begin_drain(instance, delay + instance->config->drain_timeout);
    } else if (state == INSTANCE_DRAINING) {
        instance->state = INSTANCE_ABORTING;
        instance->drain_deadline = clock_now();
        for (size_t index = 0; index < instance->workers.count; index++)
            worker_abort(instance->workers.all[index]);
    }
}
