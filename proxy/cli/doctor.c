/* millrace doctor: runs start-up as far as feature detection, and reports what it found. */
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "admin/values.h"
#include "cli/command.h"
#include "cli/report.h"
#include "control/instance.h"
#include "control/snapshot_builder.h"
#include "control/socket_path.h"
#include "daemon/daemon.h"
#include "host/privileges.h"
#include "net/listen.h"

#define FEW_SESSIONS 4000
#define SEND_ZC_MEMORY MIB

/* Appends a row to the report. `advice` is NULL if there is nothing to gain. */
PRINTF_LIKE(4)
static void add_finding(json_t *findings, const char *subject, const char *advice,
                        const char *format, ...)
{
    json_t *finding = json_object();
    char found[TEXT_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    text_format(found, format, arguments);
    va_end(arguments);
    set_text(finding, "subject", subject);
    set_text(finding, "found", found);
    set_text(finding, "advice", advice);
    json_array_append_new(findings, finding);
}

static void examine_features(json_t *findings, const struct instance *instance)
{
    const struct host *host = &instance->host;
    struct utsname system;

    uname(&system);
    add_finding(findings, "kernel", NULL, "%s %s", system.release, system.machine);
    add_finding(findings, "engine", instance->engine.why, "%s", instance->engine.name);
    add_finding(findings, "steering", instance->steering.why, "%s", instance->steering.name);
    add_finding(findings, "zero_copy", instance->zero_copy.why, "%s", instance->zero_copy.name);
    add_finding(findings, "workers", NULL,
                host->cgroup.cpus > 0 ? "%ld%s, on %d CPUs with a quota of %.2f"
                                      : "%ld%s, on %d CPUs",
                (long)instance->sizing.workers, instance->sizing.pin_workers ? " pinned" : "",
                CPU_COUNT(&host->cpus), host->cgroup.cpus);
}

static void examine_fast_path(json_t *findings, const struct feature *feature, bool skips_barriers)
{
    const char *advice = skips_barriers ? NULL : "its programs run faster with CAP_PERFMON";

    if (*feature->why)
        advice = feature->why;
    else if (strcmp(feature->name, "on") != 0)
        advice = "set fast_path on a listener; its sessions then bypass this host's firewall";
    add_finding(findings, "fast_path", advice, "%s", feature->name);
}

static void examine_limits(json_t *findings, const struct instance *instance)
{
    const struct host *host = &instance->host;
    const struct sizing *sizing = &instance->sizing;
    int64_t backlog = host_read_sysctl("/proc/sys/net/core/somaxconn", LISTEN_BACKLOG);
    struct rlimit locked = {0};

    add_finding(findings, "descriptors",
                host->descriptors < 2 * FEW_SESSIONS ? "a session takes two; raise ulimit -Hn"
                                                     : NULL,
                "%ld", (long)host->descriptors);
    add_finding(findings, "memory", NULL, host->cgroup.memory ? "%ld MiB" : "no cgroup limit",
                (long)(host->cgroup.memory / MIB));
    add_finding(findings, "max_connections", NULL, "%ld", (long)sizing->max_connections);
    add_finding(findings, "pipes",
                sizing->pipe_size < MIB ? "bulk is cheaper with 1 MiB; raise fs.pipe-max-size, "
                                          "fs.pipe-user-pages-soft or the memory limit"
                                        : NULL,
                "%ld of %d KiB for each worker", (long)sizing->pipes_per_worker,
                sizing->pipe_size / KIB);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    add_finding(
        findings, "locked memory",
        locked.rlim_cur < (rlim_t)sizing->workers * 2 * SEND_ZC_MEMORY
            ? "rings may shrink and send_zc may be refused; raise ulimit -l to 2 MiB a worker"
            : NULL,
        locked.rlim_cur == RLIM_INFINITY ? "no limit" : "%lu KiB",
        (unsigned long)locked.rlim_cur / KIB);
    add_finding(findings, "accept queue",
                backlog < LISTEN_BACKLOG ? "bursts may be dropped; set net.core.somaxconn to 4096"
                                         : NULL,
                "%ld for each worker", (long)MIN(backlog, LISTEN_BACKLOG));
}

static void examine_rights(json_t *findings, const struct config *config, bool may_bind_low,
                           bool may_be_transparent)
{
    int64_t lowest_port = may_bind_low
                              ? 1
                              : host_read_sysctl("/proc/sys/net/ipv4/ip_unprivileged_port_start",
                                                 FIRST_UNPRIVILEGED_PORT);
    union address address;
    bool is_default = strcmp(config->admin_location, "auto") == 0;
    bool has_default = is_default && admin_find_default(&address);

    add_finding(findings, "ports", lowest_port > 1 ? "lower ones need CAP_NET_BIND_SERVICE" : NULL,
                "from %ld", (long)MAX(lowest_port, 1));
    add_finding(findings, "transparent modes", may_be_transparent ? NULL : "they need CAP_NET_RAW",
                may_be_transparent ? "allowed" : "not allowed");
    add_finding(findings, "admin socket",
                is_default && !has_default ? "make /run/millrace writable, or set admin_socket"
                                           : NULL,
                "%s",
                has_default  ? address_file(&address)
                : is_default ? "none"
                             : config->admin_location);
}

int command_doctor(const struct options *options)
{
    struct config_words words = implemented_words();
    struct instance instance = {0};
    struct config_flags any = {.binds = ":1024", .backends = "127.0.0.1:1"};
    struct config *config = options->config_path
                                ? config_from_file(options->config_path, &words, stderr, NULL)
                                : config_from_flags(&any, &words, stderr);
    bool may_bind_low = privileges_may_bind_low_ports();
    bool may_be_transparent = privileges_may_use_foreign_addresses();
    bool skips_barriers = privileges_may_skip_bpf_barriers();

    if (!config)
        return EXIT_FAILURE;
    command_make_admin_folder(config);
    bool works = daemon_dry_run(&instance, config);
    if (works) {
        json_t *findings = json_array();

        examine_features(findings, &instance);
        examine_fast_path(findings, &instance.fast_path, skips_barriers);
        examine_limits(findings, &instance);
        examine_rights(findings, config, may_bind_low, may_be_transparent);
        json_t *report = json_pack("{so}", "findings", findings);
        report_show(report, options->json);
        json_decref(report);
    }
    daemon_close(&instance);
    return works ? EXIT_SUCCESS : EXIT_FAILURE;
}
