/* A reload loads the file, prepares a generation and commits it: see prepare_and_commit(). Whatever
 * fails before generation_commit() leaves the old config serving, and nothing after it can fail. */
#include "control/reload.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "base/text.h"
#include "control/generation.h"
#include "control/memory.h"
#include "control/snapshot_builder.h"
#include "host/notify.h"

#define WATCH_MS 250
#define LATE_MEASURE_MS 250
#define BARE_PROCESS_MEMORY (3 * MIB) /* with a tiny config, and no library pages */

/* The stream is buffered by lines, so it passes on whole ones. */
static ssize_t log_lines(void *unused, const char *text, size_t length)
{
    (void)unused;
    for (const char *line = text, *end; line < text + length; line = end + 1) {
        end = memchr(line, '\n', (size_t)(text + length - line)) ?: text + length;
        if (strncmp(line, TEXT_COMPLAINT, strlen(TEXT_COMPLAINT)) == 0) /* it names no file */
            line += strlen(TEXT_COMPLAINT);
        log_error("%.*s", (int)(end - line), line);
    }
    return (ssize_t)length;
}

static struct config *load(struct instance *instance)
{
    struct config_words words = implemented_words();
    struct file_list files = {0};
    char buffer[4 * TEXT_LINE_SIZE];
    FILE *errors = fopencookie(NULL, "w", (cookie_io_functions_t){.write = log_lines});

    if (!errors) {
        log_error("out of memory");
        return NULL;
    }
    setvbuf(errors, buffer, _IOLBF, sizeof(buffer));
    struct config *config = config_from_file(instance->config_path, &words, errors, &files);
    fclose(errors);
    /* A list that lacks a file would never notice its next change. */
    file_list_clear(files.is_incomplete ? &files : &instance->files);
    if (files.paths.length > 0)
        instance->files = files;
    return config;
}

static const char *why_no_reload(const struct instance *instance)
{
    struct stat status;

    if (instance->state != INSTANCE_SERVING)
        return "it is shutting down";
    if (!instance->config_path)
        return "it was started without a config file";
    if (stat(instance->config_path, &status) == 0 && !S_ISREG(status.st_mode))
        return "its config did not come from a regular file";
    return NULL;
}

/* Takes ownership of the config. False, with the cause logged, if it was not committed. */
static bool prepare_and_commit(struct instance *instance, struct config *config)
{
    const char *fixed = config_find_fixed_change(instance->config, config);
    struct generation generation;

    if (fixed) {
        log_error("%s has changed, which takes a new process: run millrace -c %s --takeover", fixed,
                  instance->config_path);
        config_free(config);
        return false;
    }
    bool is_ready =
        generation_prepare(&generation, instance, config) && instance_start_access_log(config);
    if (is_ready) {
        generation_commit(&generation, instance);
        generation_publish(&generation, instance);
        generation_listen(&generation, instance);
    }
    generation_free(&generation);
    return is_ready;
}

static void measure(int fd, short events, void *instance)
{
    (void)fd, (void)events;
    malloc_trim(0);
    memory_update_budget(instance);
}

/* The workers release the old snapshot only a moment after the reload. */
static void measure_now_and_later(struct instance *instance)
{
    struct timeval delay = clock_timeval(LATE_MEASURE_MS);

    measure(-1, 0, instance);
    event_base_once(instance->base, -1, EV_TIMEOUT, measure, instance, &delay);
}

void reload_begin_first_load(void)
{
    struct host host;

    host_inspect(&host);
    reservation_begin_start(host.memory_limit > 0 ? MAX(host.memory_limit - BARE_PROCESS_MEMORY, 1)
                                                  : 0);
}

bool reload_now(struct instance *instance, FILE *reasons)
{
    const char *why = why_no_reload(instance);

    if (why) {
        log_copy_errors(reasons);
        log_error("cannot reload: %s", why);
        log_copy_errors(NULL);
        return false;
    }
    if (instance->has_been_ready)
        systemd_notify("RELOADING=1\nMONOTONIC_USEC=%ld", (long)(clock_nanoseconds() / 1000));
    log_copy_errors(reasons);
    reservation_begin_reload();
    struct config *config = load(instance);
    bool is_done = config && prepare_and_commit(instance, config);
    if (!is_done)
        memberships_refresh(&instance->memberships); /* frees the pools that it added */
    measure_now_and_later(instance);
    reservation_end();
    log_copy_errors(NULL);
    instance->reloads += is_done;
    instance->failed_reloads += !is_done;
    instance->reload_failed_at = is_done ? 0 : clock_now();
    if (is_done)
        log_milestone("reloaded %s", instance->config_path);
    else
        log_error("the reload failed; the config from before serves on");
    if (instance->has_been_ready)
        systemd_notify("READY=1");
    reload_apply_watch_setting(instance);
    return is_done;
}

void reload_apply_watch_setting(struct instance *instance)
{
    if (instance->config->watch_config)
        clock_arm(instance->timers[TIMER_WATCH], WATCH_MS);
    else
        event_del(instance->timers[TIMER_WATCH]);
}

/* Polling is the one way that works on every file system and through every symlink. A change must
 * be stable for a period first, so that a file is not read while it is being written. */
void reload_watch(int fd, short events, void *argument)
{
    struct instance *instance = argument;
    uint64_t stamp = file_list_stamp(&instance->files);
    bool is_stable = stamp == instance->last_stamp;

    (void)fd, (void)events;
    instance->last_stamp = stamp;
    if (is_stable && stamp != instance->files.stamp && !why_no_reload(instance))
        reload_now(instance, NULL);
}
