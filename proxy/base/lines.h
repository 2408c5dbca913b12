/* Writes whole lines to a file, a pipe or syslog, for the process log and the access log. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A descriptor that a log thread writes whole lines to. */
struct line_output {
    int fd;
    const char *syslog_tag; /* if set, `fd` is from syslog_open(), and each line is a message */
    bool is_torn;           /* the last write failed within a line */
};

/* Writes lines that each end in a newline. Blocks until they are written, or until writing fails.
 * Returns how many lines were lost, and then leaves the cause in errno. */
int64_t lines_write(struct line_output *output, const char *text, size_t length);
