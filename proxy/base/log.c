/* Callers format their own lines, and the log thread only writes them. Before that thread starts,
 * callers write directly. Warnings and info lines are limited in rate; errors and debug lines are
 * not. */
#include "base/log.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lines.h"
#include "base/syslog.h"
#include "base/text.h"
#include "base/thread.h"

#define BATCH_SIZE (64 * KIB)
#define LINE_SIZE (2 * TEXT_LINE_SIZE + 128) /* JSON escapes can double a message */
#define LIMIT_PERIOD_MS 10000
/* Warnings and info lines: 100 a second, after a burst that covers the first checks of a large
 * config. */
#define LINE_COST_MS 10
#define BURST_LINES 10000

const char *const log_level_names[] = {"error", "warn", "info", "debug", NULL};
const char *const log_format_names[] = {"text", "json", NULL};

/* Formatted lines that wait to be written. */
struct batch {
    size_t length;
    char text[BATCH_SIZE];
};

/* In a batch, a line for syslog begins with one more byte: its severity, which no line starts with.
 */
static const char severities[] = {SYSLOG_ERROR, SYSLOG_WARNING, SYSLOG_INFO, SYSLOG_DEBUG};

static _Atomic bool uses_syslog;
static _Atomic int syslog_fd = -1; /* stays open, since lines for it may be waiting */
static _Thread_local FILE *error_copy;
static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static _Atomic enum log_format line_format;
static _Atomic int64_t dropped_lines;
static struct batch batches[2];

/* Callers fill one batch while the thread writes the other. The lock is never held over a write. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    struct batch *filling; /* NULL until the thread starts */
    bool stopping;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void write_to_stderr(const char *text, size_t length)
{
    static struct line_output output = {.fd = STDERR_FILENO};

    dropped_lines += lines_write(&output, text, length);
}

/* Syslog has fields of its own for the time and the level that a line of text begins with. */
static bool send_to_syslog(enum syslog_severity severity, const char *line, const char *end)
{
    for (int words = *line == '{' ? 0 : 2; words > 0; words--)
        line = (const char *)rawmemchr(line, ' ') + 1;
    return syslog_send(syslog_fd, "millrace", severity, line, (size_t)(end - line)) == 0;
}

/* A line that syslog does not take goes to stderr. */
static void write_lines(const char *text, size_t length)
{
    const char *unwritten = text;

    for (const char *line = text, *end; line < text + length; line = end + 1) {
        end = rawmemchr(line, '\n');
        if (*line > SYSLOG_DEBUG)
            continue;
        write_to_stderr(unwritten, (size_t)(line - unwritten));
        unwritten =
            send_to_syslog((enum syslog_severity) * line, line + 1, end) ? end + 1 : line + 1;
    }
    write_to_stderr(unwritten, (size_t)(text + length - unwritten));
}

static void *write_batches(void *unused)
{
    pthread_mutex_lock(&queue.lock);
    while (queue.filling->length > 0 || !queue.stopping) {
        struct batch *full = queue.filling;

        if (full->length == 0) {
            pthread_cond_wait(&queue.changed, &queue.lock);
            continue;
        }
        queue.filling = &batches[full == &batches[0]];
        pthread_mutex_unlock(&queue.lock);
        write_lines(full->text, full->length);
        full->length = 0;
        pthread_mutex_lock(&queue.lock);
    }
    pthread_mutex_unlock(&queue.lock);
    return unused;
}

static void submit(const char *line, size_t length)
{
    pthread_mutex_lock(&queue.lock);
    struct batch *batch = queue.filling;
    if (batch && batch->length + length <= BATCH_SIZE) {
        memcpy(batch->text + batch->length, line, length);
        batch->length += length;
        pthread_cond_signal(&queue.changed);
    } else if (batch) {
        dropped_lines++;
    }
    pthread_mutex_unlock(&queue.lock);
    if (!batch)
        write_lines(line, length);
}

/* Returns the length, without a newline; 0 if out of memory. */
static size_t format_line(char line[LINE_SIZE], const char *level, const char *message)
{
    char time[CLOCK_TEXT_SIZE];

    clock_format(clock_wall(), time);
    if (line_format == LOG_FORMAT_TEXT)
        return (size_t)snprintf(line, LINE_SIZE, "%s %s %s", time, level, message);
    json_t *record = json_pack("{ss ss ss}", "time", time, "level", level, "message", message);
    size_t length = json_dumpb(record, line, LINE_SIZE, JSON_COMPACT);
    json_decref(record);
    return length;
}

static void write_message(enum log_level level, const char *message)
{
    char marked[1 + LINE_SIZE];
    char *line = marked + 1;
    bool is_for_syslog = uses_syslog;
    size_t length = format_line(line, log_level_names[level], message);

    if (length == 0) {
        dropped_lines++;
        return;
    }
    line[length] = '\n';
    marked[0] = severities[level];
    submit(line - is_for_syslog, is_for_syslog + length + 1);
}

static bool is_within_rate(void)
{
    static int64_t paid_until;
    static int64_t suppressed;
    static struct log_limit suppression_log;
    char message[TEXT_LINE_SIZE];
    int64_t now = clock_now();

    pthread_mutex_lock(&queue.lock);
    bool allowed = paid_until < now + BURST_LINES * LINE_COST_MS;
    paid_until = MAX(paid_until, now) + (allowed ? LINE_COST_MS : 0);
    suppressed += !allowed;
    int64_t total = suppressed;
    pthread_mutex_unlock(&queue.lock);
    dropped_lines += !allowed;
    if (!allowed && log_limit_allows(&suppression_log)) {
        text_print(message, "too many log lines: keeping 100 a second; %" PRId64 " dropped so far",
                   total);
        write_message(LOG_LEVEL_WARN, message);
    }
    return allowed;
}

__attribute__((format(printf, 2, 0))) static void
write_formatted(enum log_level level, const char *format, va_list arguments)
{
    char message[TEXT_LINE_SIZE];

    text_format(message, format, arguments);
    if (level == LOG_LEVEL_ERROR && error_copy)
        fprintf(error_copy, "%s\n", message);
    write_message(level, message);
}

void log_write(enum log_level level, const char *format, ...)
{
    va_list arguments;

    if (!log_enabled(level) ||
        ((level == LOG_LEVEL_WARN || level == LOG_LEVEL_INFO) && !is_within_rate()))
        return;
    va_start(arguments, format);
    write_formatted(level, format, arguments);
    va_end(arguments);
}

void log_milestone(const char *format, ...)
{
    va_list arguments;

    if (!log_enabled(LOG_LEVEL_INFO))
        return;
    va_start(arguments, format);
    write_formatted(LOG_LEVEL_INFO, format, arguments);
    va_end(arguments);
}

void log_copy_errors(FILE *copy)
{
    error_copy = copy;
}

void log_configure(enum log_level level, enum log_format format)
{
    threshold = level;
    line_format = format;
}

void log_use_syslog(bool is_wanted)
{
    if (is_wanted && syslog_fd < 0)
        syslog_fd = syslog_open();
    uses_syslog = is_wanted;
}

int log_start(void)
{
    queue.filling = &batches[0];
    int error = thread_start(&queue.thread, "log", THREAD_ANY_CPU, write_batches, NULL);
    if (error)
        queue.filling = NULL;
    return error;
}

void log_stop(void)
{
    pthread_mutex_lock(&queue.lock);
    bool running = queue.filling;
    queue.stopping = true;
    pthread_cond_signal(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
    if (running)
        thread_join_soon(queue.thread);
}

bool log_enabled(enum log_level level)
{
    return level <= threshold;
}

int64_t log_dropped_lines(void)
{
    return dropped_lines;
}

bool log_limit_allows(struct log_limit *limit)
{
    int64_t now = clock_now();
    int64_t quiet_until = limit->quiet_until;

    return now >= quiet_until &&
           atomic_compare_exchange_strong(&limit->quiet_until, &quiet_until, now + LIMIT_PERIOD_MS);
}
