/* The fast path's part in start-up, and its upkeep: new devices, changed routes, and ended pairs.
 */
#include "daemon/fast_path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory_budget.h"
#include "net/route.h"
#include "session/arming.h"

#define REAP_MS 1000

_Static_assert(CONFIG_MAX_FAST_SESSIONS <= FAST_MOST_PAIRS, "the maps can hold what a config asks");

static const char *advice_for(int error, const char *step)
{
    if (error == -EPERM)
        return "; it needs CAP_BPF and CAP_NET_ADMIN";
    if (error == -EACCES) /* from the verifier, which is stricter without that capability */
        return "; it needs Linux 6.6, and on some kernels CAP_PERFMON";
    if (error == -ENETDOWN)
        return "; it needs the loopback device up";
    return error == -EINVAL && !strstr(step, "maps") ? "; it needs Linux 6.6" : "";
}

/* Workers see the new epoch at their next tick. */
static void on_network_change(int fd, short events, void *argument)
{
    static struct log_limit attach_log;
    struct instance *instance = argument;

    (void)events;
    route_socket_drain(fd);
    int error = fast_path_follow_devices(instance->shared.fast_path);
    if (error && log_limit_allows(&attach_log))
        log_warn("the fast path cannot attach to every device: %s", strerror(-error));
    instance->shared.route_epoch++;
}

static int64_t memory_of(const struct instance *instance)
{
    return (int64_t)(fast_path_holdings(instance->shared.fast_path)->capacity * FAST_PAIR_MEMORY +
                     (size_t)instance->sizing.workers * FAST_RING_SIZE);
}

/* The socket comes first, so that no device can appear unnoticed. */
static int open_fast_path(struct instance *instance, const char **step)
{
    struct session_shared *shared = &instance->shared;
    int64_t capacity = instance->config->fast_path_sessions;
    int fd = route_socket_open(true);

    *step = "watch the routes";
    if (fd < 0)
        return fd;
    if (capacity == CONFIG_AUTO)
        capacity = MIN(shared->max_connections, FAST_MOST_PAIRS);
    instance->network_changes =
        event_new(instance->base, fd, EV_READ | EV_PERSIST, on_network_change, instance);
    if (!instance->network_changes) {
        close(fd);
        return -ENOMEM;
    }
    int error = fast_path_open(&shared->fast_path, &instance->inherited_fast_path,
                               (uint32_t)capacity, (unsigned)instance->sizing.workers, step);
    if (error)
        return error;
    memory_budget_charge(memory_of(instance));
    shared->route_epoch = 1; /* unlike that of any owner, so inherited routes are looked up */
    shared->fast_owners =
        calloc(fast_path_holdings(shared->fast_path)->capacity, sizeof(*shared->fast_owners));
    return shared->fast_owners ? 0 : -ENOMEM;
}

static void note_why(struct feature *feature, int error, const char *step)
{
    snprintf(feature->why, sizeof(feature->why), "cannot %s: %s%s", step, strerror(-error),
             advice_for(error, step));
}

bool try_fast_path(struct instance *instance)
{
    struct feature *feature = &instance->fast_path;
    int64_t wish = config_fast_path_wish(instance->config);
    const char *step = "";
    int error = fast_path_probe(&step);

    if (!error) {
        feature->name = wish ? "on" : "allowed";
        return true;
    }
    feature->name = wish ? "off" : "not allowed";
    note_why(feature, error, step);
    if (wish == true)
        log_error("fast_path = true: %s", feature->why);
    return wish != true;
}

bool choose_fast_path(struct instance *instance)
{
    struct feature *feature = &instance->fast_path;
    int64_t wish = config_fast_path_wish(instance->config);
    const char *step = "";

    feature->name = "off";
    if (!wish && !instance->inherits_fast_sessions) {
        fast_holdings_close(&instance->inherited_fast_path);
        return true;
    }
    int error = open_fast_path(instance, &step);
    if (!error) {
        feature->name = "on";
        return true;
    }
    fast_path_end(instance);
    note_why(feature, error, step);
    if (instance->inherits_fast_sessions)
        log_error("cannot take over the sessions that are on the fast path: %s", feature->why);
    else if (wish != CONFIG_AUTO)
        log_error("fast_path = true: %s", feature->why);
    return wish == CONFIG_AUTO && !instance->inherits_fast_sessions;
}

void fast_path_begin(struct instance *instance)
{
    if (!instance->shared.fast_path)
        return;
    int error = fast_path_take_charge(instance->shared.fast_path);
    if (error)
        log_error("cannot follow the fast path's sessions: %s", strerror(-error));
    if (event_add(instance->network_changes, NULL) < 0 ||
        !clock_arm(instance->timers[TIMER_FAST_PATH], REAP_MS))
        log_error("cannot tend the fast path: out of memory");
    event_active(instance->network_changes, EV_READ, 0); /* for what came during a takeover */
}

void fast_path_tick(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    fast_path_reap(((struct instance *)argument)->shared.fast_path);
}

void fast_path_let_go(struct instance *instance)
{
    if (!instance->shared.fast_path)
        return;
    event_del(instance->network_changes);
    fast_path_close_holdings(instance->shared.fast_path);
}

void fast_path_end(struct instance *instance)
{
    struct session_shared *shared = &instance->shared;

    if (instance->network_changes) {
        int fd = event_get_fd(instance->network_changes);

        event_free(instance->network_changes);
        close(fd);
    }
    if (shared->fast_path)
        memory_budget_charge(-memory_of(instance));
    fast_path_close(shared->fast_path);
    fast_holdings_close(&instance->inherited_fast_path);
    free(shared->fast_owners);
    instance->network_changes = NULL;
    shared->fast_path = NULL;
    shared->fast_owners = NULL;
}
