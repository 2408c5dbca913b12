#include "health/checker.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "health/probe.h"
#include "health/verdict.h"

struct checker {
    struct probe probe;
    const struct probe_kind *kind;
    const struct pool *pool;
    struct backend *backend;
    struct event *timer;
    int64_t started;
    int64_t stagger; /* shortens the first interval, to spread the later checks of a pool */
    int64_t streak;
    SLIST_ENTRY(checker) link;
};

static void record(struct checker *checker, bool passed, const char *why)
{
    struct backend *backend = checker->backend;
    enum backend_state before = backend->state;
    enum backend_state after =
        health_verdict(before, passed, &checker->streak, checker->probe.config);

    if (!passed)
        snprintf(backend->last_failure, sizeof(backend->last_failure), "%s", why);
    if (after == before)
        return;
    backend->state = after;
    if (passed)
        log_info("backend %s of pool %s is up", backend->name, checker->pool->name);
    else
        log_warn("backend %s of pool %s is down: %s", backend->name, checker->pool->name, why);
}

static void schedule(struct checker *checker, int64_t delay)
{
    struct timeval timeout = clock_timeval(MAX(delay, 0));

    evtimer_add(checker->timer, &timeout);
}

static void on_finish(struct probe *probe, enum probe_outcome outcome, const char *why)
{
    static struct log_limit not_run_log;
    struct checker *checker = CONTAINER_OF(probe, struct checker, probe);

    if (outcome != PROBE_NOT_RUN)
        record(checker, outcome == PROBE_PASSED, why);
    else if (log_limit_allows(&not_run_log))
        log_warn("cannot check backend %s of pool %s, which keeps its state: %s",
                 checker->backend->name, checker->pool->name, why);
    schedule(checker, checker->started + probe->config->interval - checker->stagger - clock_now());
    checker->stagger = 0;
}

static void on_timer(int fd, short events, void *argument)
{
    struct checker *checker = argument;

    (void)fd, (void)events;
    checker->started = clock_now();
    checker->kind->start(&checker->probe);
}

int checkers_add_pool(struct checkers *checkers, struct event_base *base, const struct pool *pool,
                      const struct check_config *config)
{
    for (size_t index = 0; index < pool->member_count; index++) {
        struct backend *backend = pool->members[index].backend;
        struct checker *checker = malloc(sizeof(*checker));
        struct event *timer = checker ? evtimer_new(base, on_timer, checker) : NULL;

        if (!timer) {
            free(checker);
            return -ENOMEM;
        }
        *checker = (struct checker){
            .probe = {base, config, backend->address, pool_next_source(pool, backend), on_finish,
                      NULL},
            .kind = probe_kind_at((size_t)config->type),
            .pool = pool,
            .backend = backend,
            .timer = timer,
            .stagger = config->interval * (int64_t)index / (int64_t)pool->member_count,
        };
        if (config->port != CONFIG_AUTO)
            address_set_port(&checker->probe.address, (uint16_t)config->port);
        SLIST_INSERT_HEAD(checkers, checker, link);
        schedule(checker, 0);
    }
    return 0;
}

void checkers_stop(struct checkers *checkers)
{
    while (!SLIST_EMPTY(checkers)) {
        struct checker *checker = SLIST_FIRST(checkers);

        SLIST_REMOVE_HEAD(checkers, link);
        if (checker->probe.running)
            checker->kind->cancel(&checker->probe);
        event_free(checker->timer);
        free(checker);
    }
}
