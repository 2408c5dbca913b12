/* Writes are cut at line ends, and a line that a failed write tore is ended before the next
 * begins. */
#include "base/lines.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/syslog.h"

/* Returns how much was written. */
static size_t write_all(int fd, const char *text, size_t length)
{
    size_t done = 0;

    while (done < length) {
        ssize_t written = write(fd, text + done, length - done);

        if (written > 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            break;
    }
    return done;
}

/* On a pipe, only a small write is safe from another writer's bytes landing within it. */
static size_t piece_length(const char *text, size_t length, bool is_file)
{
    const char *last = is_file || length <= PIPE_BUF ? NULL : memrchr(text, '\n', PIPE_BUF);

    return last ? (size_t)(last + 1 - text) : length;
}

static int64_t send_each(const struct line_output *output, const char *text, const char *end)
{
    int64_t lost = 0;

    for (const char *next; text < end; text = next + 1) {
        next = rawmemchr(text, '\n');
        lost += syslog_send(output->fd, output->syslog_tag, SYSLOG_INFO, text,
                            (size_t)(next - text)) < 0;
    }
    return lost;
}

int64_t lines_write(struct line_output *output, const char *text, size_t length)
{
    const char *end = text + length;
    struct stat status;

    if (output->syslog_tag)
        return send_each(output, text, end);
    bool is_file = length > PIPE_BUF && fstat(output->fd, &status) == 0 && S_ISREG(status.st_mode);
    int64_t lost = 0;

    if (output->is_torn)
        output->is_torn = write_all(output->fd, "\n", 1) == 0;
    for (bool works = !output->is_torn; works && text < end;) {
        size_t piece = piece_length(text, (size_t)(end - text), is_file);
        size_t written = write_all(output->fd, text, piece);

        text += written;
        works = written == piece;
        output->is_torn = written > 0 && text[-1] != '\n';
    }
    for (; text < end; text++)
        lost += *text == '\n';
    return lost;
}
