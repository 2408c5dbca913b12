/* When a check runs, and against which address and name. runner.c plays each run. */
#include "check/check.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "check/types.h"

/* 2^32 over the golden ratio. Its multiples spread evenly over the range of 32 bits, however many
 * there are. */
#define GOLDEN_STEP 2654435769U

static int64_t present_interval(const struct check *check)
{
    const struct check_config *config = check->runner.config;
    bool is_between_states = check->streak > 0 || *check->owner.health == HEALTH_UNCHECKED;

    return is_between_states ? config->fast_interval : config->interval;
}

static void schedule(struct check *check, int64_t due)
{
    check->due = due;
    clock_arm(check->timer, due - clock_now());
}

static void on_finish(struct runner *runner, enum check_outcome outcome, const char *why)
{
    struct check *check = CONTAINER_OF(runner, struct check, runner);

    check->owner.report(check, outcome, why);
    int64_t interval = present_interval(check);
    schedule(check, check->started + interval - (interval * check->stagger >> 32));
    check->stagger = 0;
}

static void on_timer(int fd, short events, void *argument)
{
    struct check *check = argument;
    const char *problem = check->owner.before_run(check);

    (void)fd, (void)events;
    check->started = clock_now();
    if (problem)
        on_finish(&check->runner, CHECK_FAILED, problem);
    else
        runner_start(&check->runner);
}

/* CONFIG_AUTO for the backend's own. */
static int64_t port_to_check(const struct check_config *config,
                             const struct backend_config *backend)
{
    return backend->check_port == CONFIG_AUTO ? config->port : backend->check_port;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return XXH3_64bits_withSeed(text, text ? strlen(text) : 0, hash);
}

uint64_t check_question(const struct check_config *config, const struct backend_config *backend)
{
    if (!config)
        return QUESTION_DOUBTFUL + 1;
    int64_t numbers[] = {config->role, port_to_check(config, backend)};
    const char *texts[] = {check_type_at((size_t)config->type)->name,
                           config->host.text,
                           config->method.text,
                           config->path.text,
                           config->expect.text,
                           config->user.text,
                           config->database.text};
    uint64_t hash = XXH3_64bits(numbers, sizeof(numbers));

    for (size_t index = 0; index < ARRAY_SIZE(texts); index++)
        hash = hash_text(hash, texts[index]);
    for (size_t index = 0; index < config->status.count; index++)
        hash = hash_text(hash, config->status.items[index].text);
    for (size_t index = 0; index < config->steps.count; index++) {
        const struct step_config *step = &config->steps.items[index];

        hash = XXH3_64bits_withSeed(step->sent.data, step->sent.length, hash);
        hash = XXH3_64bits_withSeed(step->expected.data, step->expected.length, hash);
    }
    return MAX(hash, QUESTION_DOUBTFUL + 1);
}

static union address address_to_check(const struct check_target *target,
                                      const struct check_config *config)
{
    union address address = target->address;
    int64_t port = port_to_check(config, target->backend);

    if (port != CONFIG_AUTO)
        address_set_port(&address, (uint16_t)port);
    return address;
}

/* Writes the backend's name as for a Host header, with the port unless that is the default. */
static void name_host(const struct check_config *config, const struct backend_config *backend,
                      const char *name, const union address *address, char host[HOST_TEXT_SIZE])
{
    struct endpoint written;

    if (config->host.text || address->any.sa_family == AF_UNIX) {
        snprintf(host, HOST_TEXT_SIZE, "%s", config->host.text ? config->host.text : "localhost");
        return;
    }
    if (!name) {
        written = config_endpoint(&backend->address);
        name = written.host;
    }
    snprintf(host, HOST_TEXT_SIZE, strchr(name, ':') ? "[%s]:%u" : "%s:%u", name,
             address_port(address));
    if (address_port(address) == (config->tls_context ? 443 : 80))
        *strrchr(host, ':') = '\0';
}

static const struct check_config *config_for(const struct check *check,
                                             const struct check_config *config)
{
    return check->is_on_own_port && config->on_own_port ? config->on_own_port : config;
}

void check_destroy(struct check *check)
{
    if (!check)
        return;
    runner_stop(&check->runner);
    script_free(&check->runner.script);
    if (check->timer)
        event_free(check->timer);
    free(check);
}

struct check *check_create(struct event_base *base, const struct check_config *config,
                           const struct check_target *target, struct check_owner owner)
{
    struct check *check = reservation_allocate(USE_POOLS, 1, sizeof(*check));
    union address address = address_to_check(target, config);
    char host[HOST_TEXT_SIZE];

    if (!check)
        return NULL;
    *check = (struct check){
        .runner = {.base = base,
                   .address = address,
                   .tls_name = check->tls_name,
                   .finish = on_finish},
        .owner = owner,
        .timer = reservation_new_timer(base, on_timer, check),
        .is_on_own_port = address_equal(&address, &target->address),
    };
    config = config_for(check, config);
    name_host(config, target->backend, target->found_host, &address, host);
    host_strip(host, check->tls_name, sizeof(check->tls_name));
    int64_t send_proxy = config->send_proxy;
    if (send_proxy == CONFIG_AUTO)
        send_proxy = check->is_on_own_port ? target->send_proxy : SEND_PROXY_OFF;
    /* Setting a timer can need memory, unless it is set already. */
    if (check->timer && clock_arm(check->timer, 0) &&
        check_write_script(&check->runner.script, config, (enum send_proxy)send_proxy, host))
        return check;
    check_destroy(check);
    return NULL;
}

struct check *check_start(struct check *created, struct check *running,
                          const struct check_config *config)
{
    static uint32_t checks_started;
    bool asks_the_same = running &&
                         address_equal(&running->runner.address, &created->runner.address) &&
                         script_equal(&running->runner.script, &created->runner.script);
    struct check *check = asks_the_same ? running : created;

    check->is_on_own_port = created->is_on_own_port;
    if (asks_the_same)
        memcpy(running->tls_name, created->tls_name, sizeof(running->tls_name));
    else
        created->stagger = checks_started++ * GOLDEN_STEP;
    check_destroy(asks_the_same ? created : running);
    check->runner.config = config_for(check, config);
    /* The interval may have become shorter. */
    if (!check->runner.event || check->runner.phase == RUNNER_CLOSING)
        schedule(check, MIN(check->due, check->started + present_interval(check)));
    return check;
}
