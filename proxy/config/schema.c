#include "config/schema.h"

#include <string.h>

#include "base/log.h"
#include "base/util.h"

#define SECOND 1000LL
#define HOUR (3600 * SECOND)
#define YEAR (HOUR * 24 * 365)

#define SCHEMA(rows, type)                                                                         \
    {                                                                                              \
        rows, ARRAY_SIZE(rows), sizeof(type)                                                       \
    }
#define AT(type, member) .offset = offsetof(struct type, member)

static const char *const engines[] = {"auto", "io_uring", "epoll", NULL};
static const char *const steerings[] = {"auto", "bpf", "hash", NULL};
static const char *const zero_copies[] = {"auto", "splice", "send_zc", "off", NULL};

/* clang-format off */
static const struct setting bind_settings[] = {
    {"address", SETTING_BIND, AT(bind_config, address), .example = "\":8080\"",
     .help = "`host:port`, `[v6]:port`, or `:port` for all addresses of both families"},
};
static const struct schema bind_schema = SCHEMA(bind_settings, struct bind_config);

static const struct setting listener_settings[] = {
    {"bind", SETTING_LIST, AT(listener_config, binds), .schema = &bind_schema,
     .example = "\":8080\"", .help = "One address to listen on, or several"},
    {"pool", SETTING_TEXT, AT(listener_config, pool), .example = "\"web\"",
     .help = "The pool that serves its sessions"},
    {"idle_timeout", SETTING_DURATION, AT(listener_config, idle_timeout), .fallback = "1h",
     .min = 1, .max = YEAR, .may_be_off = true,
     .help = "Reset a session in which no bytes moved for this long"},
    {"half_close_timeout", SETTING_DURATION, AT(listener_config, half_close_timeout),
     .fallback = "auto", .min = 1, .max = YEAR, .may_be_auto = true, .may_be_off = true,
     .help = "The same, once one direction has ended; `auto` is `idle_timeout`, at most 1h"},
    {"dead_peer_timeout", SETTING_DURATION, AT(listener_config, dead_peer_timeout),
     .fallback = "2m", .min = 2 * SECOND, .max = YEAR, .may_be_off = true,
     .help = "Drop a vanished client or backend within this time; a slow reader stays"},
};
static const struct schema listener_schema = SCHEMA(listener_settings, struct listener_config);

static const struct setting backend_settings[] = {
    {"address", SETTING_ADDRESS, AT(backend_config, address), .example = "\"127.0.0.1:8080\"",
     .help = "`host:port` or `[v6]:port`; a name is resolved at start, to a backend per address"},
    {"name", SETTING_TEXT, AT(backend_config, name),
     .help = "What the log and the status call it, instead of its address"},
    {"weight", SETTING_NUMBER, AT(backend_config, weight), .fallback = "1", .min = 1, .max = 1000,
     .help = "Its share of new sessions"},
};
static const struct schema backend_schema = SCHEMA(backend_settings, struct backend_config);

static const struct setting check_settings[] = {
    {"type", SETTING_CHOICE, AT(check_config, type), .fallback = "tcp",
     .words_offset = offsetof(struct config_words, probes),
     .help = "`tcp` passes if the backend accepts a connection"},
    {"interval", SETTING_DURATION, AT(check_config, interval), .fallback = "2s",
     .min = 10, .max = 24 * HOUR, .help = "From the start of one check to the next"},
    {"timeout", SETTING_DURATION, AT(check_config, timeout), .fallback = "auto",
     .min = 1, .max = 24 * HOUR, .may_be_auto = true,
     .help = "How long a check may take; `auto` is the interval"},
    {"rise", SETTING_NUMBER, AT(check_config, rise), .fallback = "2", .min = 1, .max = 1000,
     .help = "Passes in a row that bring a backend up"},
    {"fall", SETTING_NUMBER, AT(check_config, fall), .fallback = "3", .min = 1, .max = 1000,
     .help = "Failures in a row that take it down"},
    {"port", SETTING_NUMBER, AT(check_config, port), .fallback = "auto",
     .min = 1, .max = UINT16_MAX, .may_be_auto = true,
     .help = "The port to check; `auto` is the backend's"},
};
static const struct schema check_schema = SCHEMA(check_settings, struct check_config);

static const struct setting pool_settings[] = {
    {"backends", SETTING_LIST, AT(pool_config, backends), .schema = &backend_schema,
     .example = "[\"127.0.0.1:8080\"]", .help = "Addresses, or groups of the settings below"},
    {"balance", SETTING_CHOICE, AT(pool_config, balance), .fallback = "round_robin",
     .words_offset = offsetof(struct config_words, balancers),
     .help = "How a backend is chosen"},
    {"connect_timeout", SETTING_DURATION, AT(pool_config, connect_timeout), .fallback = "3s",
     .min = 1, .max = HOUR,
     .help = "For each connect attempt, and for waiting while no backend is up"},
    {"retries", SETTING_NUMBER, AT(pool_config, retries), .fallback = "3", .max = 100,
     .help = "Further attempts after a failed connect, on another backend if there is one"},
    {"check", SETTING_GROUP, AT(pool_config, check), .schema = &check_schema,
     .help = "A health check; without one, every backend counts as up"},
};
static const struct schema pool_schema = SCHEMA(pool_settings, struct pool_config);

static const struct setting top_settings[] = {
    {"workers", SETTING_NUMBER, AT(config, workers), .fallback = "auto",
     .min = 1, .max = CONFIG_MAX_WORKERS, .may_be_auto = true,
     .help = "Worker threads; `auto` is the allowed CPUs, or the cgroup quota rounded up if less"},
    {"engine", SETTING_CHOICE, AT(config, engine), .fallback = "auto", .words = engines,
     .help = "How workers wait for sockets"},
    {"steering", SETTING_CHOICE, AT(config, steering), .fallback = "auto", .words = steerings,
     .help = "How connections are spread over workers"},
    {"zero_copy", SETTING_CHOICE, AT(config, zero_copy), .fallback = "auto", .words = zero_copies,
     .help = "`auto` suits the path to the traffic; the others force one for messages of any size"},
    {"pin_workers", SETTING_BOOLEAN, AT(config, pin_workers), .fallback = "auto",
     .may_be_auto = true,
     .help = "Keep each worker on one CPU; `auto` does with one worker for each CPU and no quota"},
    {"max_connections", SETTING_NUMBER, AT(config, max_connections), .fallback = "auto",
     .min = 1, .max = 1000000000, .may_be_auto = true,
     .help = "Sessions at which accepting pauses; `auto` follows descriptor and memory limits"},
    {"user", SETTING_TEXT, AT(config, user), .help = "The user to run as, by name or number"},
    {"admin_socket", SETTING_TEXT, AT(config, admin_socket), .fallback = "auto",
     .help = "The path of the socket for `millrace ctl`, or `off`"},
    {"log_level", SETTING_CHOICE, AT(config, log_level), .fallback = "info",
     .words = log_level_names, .help = "`debug` adds a line for each session that ends"},
    {"log_format", SETTING_CHOICE, AT(config, log_format), .fallback = "text",
     .words = log_format_names, .help = "Of the log on stderr"},
    {"drain_timeout", SETTING_DURATION, AT(config, drain_timeout), .fallback = "25s", .max = YEAR,
     .help = "How long SIGTERM waits for sessions; the rest are reset over its last fifth"},
    {"listeners", SETTING_NAMED, AT(config, listeners), .schema = &listener_schema,
     .example = "{ web = { bind = \":8080\"; pool = \"web\"; }; }", .help = "Listeners, by name"},
    {"pools", SETTING_NAMED, AT(config, pools), .schema = &pool_schema,
     .example = "{ web = { backends = [\"127.0.0.1:8081\"]; }; }", .help = "Pools, by name"},
};
/* clang-format on */

const struct schema config_schema = SCHEMA(top_settings, struct config);

const struct setting *schema_find(const struct schema *schema, const char *name)
{
    for (size_t index = 0; index < schema->count; index++)
        if (strcmp(schema->settings[index].name, name) == 0)
            return &schema->settings[index];
    return NULL;
}

const char *const *setting_words(const struct setting *setting, const struct config_words *words)
{
    if (setting->words)
        return setting->words;
    return (const void *)((const char *)words + setting->words_offset);
}
