/* The queue of batches is bounded: if the writer falls behind, whole batches are dropped and
 * counted, and no worker waits. Only the writer's thread touches the descriptor in use. */
#include "telemetry/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/syslog.h"
#include "base/thread.h"
#include "telemetry/access_line.h"

#define BATCH_SIZE (64 * KIB)
#define MOST_WAITING ((size_t)4 * MIB)
#define TEXT_SIZE (128 * KIB)
#define NO_CHANGE (-2)

/* Session records back to back, each cut to its `size`. */
struct access_batch {
    STAILQ_ENTRY(access_batch) link;
    int64_t count;
    size_t length;
    _Alignas(struct session_record) char records[];
};

static _Atomic bool is_on;
static _Atomic int64_t dropped_lines;

/* What the writer's thread is handed. The lock is never held over a write. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool is_running;
    bool is_stopping;
    struct line_output next; /* the output to switch to; its `fd` is -1 for none, or NO_CHANGE */
    size_t waiting;          /* bytes */
    STAILQ_HEAD(, access_batch) batches;
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .next.fd = NO_CHANGE,
           .batches = STAILQ_HEAD_INITIALIZER(queue.batches)};

static void write_text(struct line_output *output, const char *text, size_t length)
{
    static struct log_limit failure_log;
    int64_t lost = lines_write(output, text, length);
    int error = errno;

    dropped_lines += lost;
    if (lost > 0 && log_limit_allows(&failure_log))
        log_warn("cannot write the access log, and drop its lines: %s", strerror(error));
}

static void write_batch(struct line_output *output, const struct access_batch *batch)
{
    static char text[TEXT_SIZE];
    int64_t to_wall_clock = clock_wall() - clock_now();
    size_t length = 0;

    for (size_t offset = 0; offset < batch->length && output->fd >= 0;) {
        struct session_record record;
        uint32_t size;

        memcpy(&size, batch->records + offset, sizeof(size));
        memcpy(&record, batch->records + offset, size);
        offset += size;
        length += access_line_format(text + length, &record, record.taken_at + to_wall_clock);
        if (offset == batch->length || length > sizeof(text) - ACCESS_LINE_SIZE) {
            write_text(output, text, length);
            length = 0;
        }
    }
}

static void *write_batches(void *unused)
{
    struct line_output output = {.fd = -1};

    pthread_mutex_lock(&queue.lock);
    while (!queue.is_stopping || !STAILQ_EMPTY(&queue.batches)) {
        struct access_batch *batch = STAILQ_FIRST(&queue.batches);
        struct line_output next = queue.next;

        if (!batch && next.fd == NO_CHANGE) {
            pthread_cond_wait(&queue.changed, &queue.lock);
            continue;
        }
        queue.next.fd = NO_CHANGE;
        if (batch) {
            STAILQ_REMOVE_HEAD(&queue.batches, link);
            queue.waiting -= batch->length;
        }
        pthread_mutex_unlock(&queue.lock);
        if (next.fd != NO_CHANGE && output.fd >= 0)
            close(output.fd);
        if (next.fd != NO_CHANGE)
            output = next;
        if (batch)
            write_batch(&output, batch);
        free(batch);
        pthread_mutex_lock(&queue.lock);
    }
    pthread_mutex_unlock(&queue.lock);
    return unused;
}

/* The standard stream that the destination names, or -1. A path such as /dev/stdout must not be
 * opened anew: that fails for a socket, and for a pipe of another user, and in a file the two
 * descriptors would write over each other. */
static int find_stream(const char *destination)
{
    static const char *const names[] = {[STDOUT_FILENO] = "stdout", [STDERR_FILENO] = "stderr"};
    struct stat named;
    struct stat open;

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (strcmp(destination, names[fd]) == 0 ||
            (stat(destination, &named) == 0 && fstat(fd, &open) == 0 &&
             named.st_dev == open.st_dev && named.st_ino == open.st_ino))
            return fd;
    return -1;
}

bool access_log_is_file(const char *destination)
{
    return strcmp(destination, "syslog") != 0 && find_stream(destination) < 0;
}

int access_log_open(const char *destination, struct line_output *output)
{
    /* O_NONBLOCK, or a named pipe without a reader would hang the caller. */
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    bool is_syslog = strcmp(destination, "syslog") == 0;
    int stream = find_stream(destination);
    int fd = is_syslog     ? syslog_open()
             : stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0)
                           : open(destination, flags, 0640);

    *output = (struct line_output){MAX(fd, -1), .syslog_tag = is_syslog ? "millrace-access" : NULL};
    return fd < 0 ? -errno : 0;
}

int access_log_start(void)
{
    int error = queue.is_running ? 0
                                 : thread_start(&queue.thread, "access-log", THREAD_ANY_CPU,
                                                write_batches, NULL);

    queue.is_running = !error;
    return error;
}

void access_log_use(struct line_output output)
{
    pthread_mutex_lock(&queue.lock);
    int unused_fd = queue.next.fd;
    queue.next = output;
    pthread_cond_signal(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
    if (unused_fd >= 0)
        close(unused_fd);
    is_on = output.fd >= 0;
}

void access_log_stop(void)
{
    if (!queue.is_running)
        return;
    pthread_mutex_lock(&queue.lock);
    queue.is_stopping = true;
    pthread_cond_signal(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
    thread_join_soon(queue.thread);
}

bool access_log_is_on(void)
{
    return atomic_load_explicit(&is_on, memory_order_relaxed);
}

int64_t access_log_dropped_lines(void)
{
    return dropped_lines;
}

void access_log_add(struct access_batch **batch, const struct session_record *record)
{
    if (*batch && (*batch)->length + record->size > BATCH_SIZE)
        access_log_submit(batch);
    if (!*batch && (*batch = malloc(sizeof(**batch) + BATCH_SIZE)))
        **batch = (struct access_batch){0};
    if (!*batch) {
        dropped_lines++;
        return;
    }
    memcpy((*batch)->records + (*batch)->length, record, record->size);
    (*batch)->length += record->size;
    (*batch)->count++;
}

void access_log_submit(struct access_batch **batch)
{
    if (!*batch)
        return;
    struct access_batch *trimmed = realloc(*batch, sizeof(**batch) + (*batch)->length);
    struct access_batch *full = trimmed ? trimmed : *batch;

    *batch = NULL;
    pthread_mutex_lock(&queue.lock);
    bool fits = queue.waiting + full->length <= MOST_WAITING;
    if (fits) {
        queue.waiting += full->length;
        STAILQ_INSERT_TAIL(&queue.batches, full, link);
    }
    pthread_mutex_unlock(&queue.lock);
    pthread_cond_signal(&queue.changed);
    if (fits)
        return;
    dropped_lines += full->count;
    free(full);
}
