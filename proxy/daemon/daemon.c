/* Wires a process together: sizes it, opens the control loop, starts the threads, serves the first
 * config, and takes all that down again. */
#include "daemon/daemon.h"

#include <inttypes.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory_budget.h"
#include "control/generation.h"
#include "control/listening.h"
#include "control/loop_detection.h"
#include "control/memory.h"
#include "control/reload.h"
#include "control/stealing.h"
#include "daemon/fast_path.h"
#include "daemon/features.h"
#include "daemon/shutdown.h"
#include "daemon/signals.h"
#include "daemon/systemd.h"
#include "host/privileges.h"
#include "host/sandbox.h"
#include "membership/ejection.h"
#include "takeover/receive.h"
#include "telemetry/access_log.h"
#include "worker/orders.h"

static void apply_sizing(struct instance *instance, const struct config *config)
{
    const struct sizing *sizing = &instance->sizing;

    host_inspect(&instance->host);
    instance->sizing = sizing_choose(config, &instance->host);
    host_grow_descriptor_table(sizing->descriptors);
    instance->shared.zero_copy = (enum zero_copy)config->zero_copy;
    instance->workers.sqpoll = config->sqpoll;
    instance->shared.max_connections = sizing->max_connections;
    instance->workers.pipes_per_worker = sizing->pipes_per_worker;
    instance->workers.pipe_size = sizing->pipe_size;
    instance->shared.has_memory_limit = instance->host.memory_limit > 0;
    memory_budget_set(
        sizing_memory_budget(&instance->host, (struct own_memory){.workers = sizing->workers}));
    instance->shared.preread_budget = sizing->preread_budget;
    if (getrandom(&instance->shared.process_id, sizeof(uint64_t), 0) < 0)
        instance->shared.process_id = (uint64_t)time(NULL) << 32 | (uint64_t)getpid();
}

static void log_libevent(int severity, const char *message)
{
    log_write(severity >= EVENT_LOG_WARN ? LOG_LEVEL_WARN : LOG_LEVEL_DEBUG, "%s", message);
}

static void on_mail(int fd, short events, void *argument)
{
    struct instance *instance = argument;

    (void)fd, (void)events;
    mailbox_deliver(&instance->mailbox, instance);
}

static bool open_mailbox(struct instance *instance)
{
    instance->shared.control = &instance->mailbox;
    instance->shared.on_failing = ejection_consider;
    if (mailbox_open(&instance->mailbox) == 0)
        instance->mail = event_new(instance->base, instance->mailbox.fd, EV_READ | EV_PERSIST,
                                   on_mail, instance);
    return instance->mail && event_add(instance->mail, NULL) == 0;
}

static void sweep(struct memberships *memberships)
{
    workers_sweep(&CONTAINER_OF(memberships, struct instance, memberships)->workers);
}

static bool leads_back(struct memberships *memberships, const struct pool *pool,
                       const union address *address)
{
    const struct instance *instance = CONTAINER_OF(memberships, struct instance, memberships);
    struct loop_scope scope = {&instance->bindings, instance->snapshot, instance->config,
                               memberships};

    return loop_detected(&scope, pool, address, &pool->upstream->loop_log);
}

static bool make_timers(struct instance *instance)
{
    static const event_callback_fn callbacks[TIMER_COUNT] = {
        reload_watch, shutdown_poll, systemd_tick, listening_steer, memory_tick, fast_path_tick};

    for (size_t index = 0; index < TIMER_COUNT; index++) {
        instance->timers[index] =
            event_new(instance->base, -1, EV_PERSIST, callbacks[index], instance);
        if (!instance->timers[index])
            return false;
    }
    return true;
}

static bool open_loop(struct instance *instance)
{
    struct event_config *settings = event_config_new();

    event_set_log_callback(log_libevent);
    /* By default its clock is a coarse one, and timers would fire before clock_now() agrees. */
    if (settings && event_config_set_flag(settings, EVENT_BASE_FLAG_PRECISE_TIMER) == 0)
        instance->base = event_base_new_with_config(settings);
    if (settings)
        event_config_free(settings);
    instance->memberships =
        (struct memberships){.base = instance->base, .sweep = sweep, .leads_back = leads_back};
    if (instance->base && make_timers(instance) && signals_watch(instance) &&
        open_mailbox(instance) && memberships_open(&instance->memberships))
        return true;
    log_error("cannot set up the control loop: out of descriptors or memory");
    return false;
}

static void begin(struct instance *instance, const struct config *config)
{
    instance->mailbox.fd = -1;
    instance->workers.shared = &instance->shared;
    instance->started_at = clock_now();
    bindings_init(&instance->bindings);
    log_configure((enum log_level)config->log_level, (enum log_format)config->log_format);
    apply_sizing(instance, config);
}

static bool start_threads(struct instance *instance)
{
    return choose_steering(instance) &&
           privileges_drop_rest(instance->config, &instance->files, instance->workers.steering) &&
           instance_check_thread("log", log_start()) &&
           instance_start_access_log(instance->config) && choose_zero_copy(instance) &&
           choose_engine_and_start_workers(instance);
}

bool daemon_dry_run(struct instance *instance, struct config *config)
{
    begin(instance, config);
    instance->config = config;
    return try_fast_path(instance) && privileges_switch_user(config, false) &&
           privileges_suffice(config) && start_threads(instance);
}

/* A takeover is a reload, with the other process's sockets and backends as the config before. */
static bool start_serving(struct instance *instance, struct config *config,
                          struct takeover_receiver *receiver)
{
    struct generation generation;
    bool is_open = generation_prepare(&generation, instance, config);

    if (is_open)
        generation_commit(&generation, instance);
    is_open = is_open && choose_fast_path(instance) && start_threads(instance) &&
              (!config->sandbox || sandbox_enter()) && (!receiver || takeover_commit(receiver));
    if (is_open) {
        fast_path_begin(instance);
        generation_publish(&generation, instance);
        if (receiver)
            takeover_resume(receiver);
        generation_listen(&generation, instance);
    }
    generation_free(&generation);
    return is_open;
}

bool daemon_open(struct instance *instance, struct config *config, const char *take_over_from)
{
    begin(instance, config);
    /* As root, if it is: the user may change from one process to the next. */
    struct takeover_receiver *receiver = take_over_from ? takeover_connect(take_over_from) : NULL;
    bool is_open = (receiver || !take_over_from) && privileges_switch_user(config, receiver) &&
                   open_loop(instance) && (!receiver || takeover_receive_offer(receiver, instance));

    if (is_open)
        is_open = start_serving(instance, config, receiver);
    else
        config_free(config);
    takeover_close(receiver);
    return is_open;
}

#define FEATURE_FORMAT "%s%s%s%s"
#define FEATURE(feature)                                                                           \
    (feature).name, *(feature).why ? " (" : "", (feature).why, *(feature).why ? ")" : ""

void daemon_run(struct instance *instance)
{
    bool names_fast_path = instance->shared.fast_path || *instance->fast_path.why;
    struct feature fast_path = names_fast_path ? instance->fast_path : (struct feature){.name = ""};

    instance->stealing = stealing_start(instance->base, &instance->workers);
    reload_apply_watch_setting(instance);
    memory_update_budget(instance);
    clock_arm(instance->timers[TIMER_MEMORY], MEMORY_UPDATE_MS);
    log_milestone("millrace " MILLRACE_VERSION " ready: engine " FEATURE_FORMAT
                  ", steering " FEATURE_FORMAT ", zero-copy " FEATURE_FORMAT "%s" FEATURE_FORMAT
                  ", workers %zu%s, max_connections %" PRId64,
                  FEATURE(instance->engine), FEATURE(instance->steering),
                  FEATURE(instance->zero_copy), *fast_path.name ? ", fast path " : "",
                  FEATURE(fast_path), instance->workers.count,
                  instance->sizing.pin_workers ? " pinned" : "", instance->shared.max_connections);
    systemd_tick(-1, 0, instance);
    event_base_dispatch(instance->base);
}

void daemon_linger(struct instance *instance)
{
    if (instance->state != INSTANCE_TAKEN_OVER || instance->shared.sessions == 0)
        return;
    for (size_t index = 0; index < TIMER_COUNT; index++)
        if (index != TIMER_MEMORY)
            event_del(instance->timers[index]);
    stealing_stop(instance->stealing);
    instance->stealing = NULL;
    memberships_close(&instance->memberships);
    instance->memberships = (struct memberships){0};
    bindings_close(&instance->bindings);
    fast_path_let_go(instance);
    shutdown_linger(instance);
    event_base_dispatch(instance->base);
}

void daemon_close(struct instance *instance)
{
    stealing_stop(instance->stealing);
    workers_stop(&instance->workers);
    if (instance->mail) {
        mailbox_deliver(&instance->mailbox, instance);
        event_free(instance->mail);
    }
    mailbox_close(&instance->mailbox);
    memberships_close(&instance->memberships);
    bindings_close(&instance->bindings);
    steering_close(instance->workers.steering);
    fast_path_end(instance);
    snapshot_release(instance->snapshot);
    signals_forget(instance);
    for (size_t index = 0; index < TIMER_COUNT; index++)
        if (instance->timers[index])
            event_free(instance->timers[index]);
    if (instance->base) {
        /* A freed TLS stream lives on until its deferred callback has run. */
        event_base_loop(instance->base, EVLOOP_NONBLOCK);
        event_base_free(instance->base);
    }
    config_free(instance->config);
    file_list_clear(&instance->files);
    access_log_stop();
    log_stop();
}
