/* The process log, on stderr or syslog. Between log_start() and log_stop() no call blocks: lines
 * wait in a bounded queue for the log thread, and those that do not fit are counted. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/util.h"

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARN, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

/* Indexed by the enums above, and ended by NULL. */
extern const char *const log_level_names[];
extern const char *const log_format_names[];

/* Sets the most detailed level that is logged, and the format of the lines. */
void log_configure(enum log_level level, enum log_format format);
/* Sends later lines to syslog, or to stderr as at first. For the control thread, after log_start().
 */
void log_use_syslog(bool is_wanted);
/* Starts the log thread. Returns 0 or a negative errno. */
int log_start(void);
/* Ends the log thread, waiting a second at most for the queue to empty. */
void log_stop(void);

/* Makes the calling thread's errors also go to `copy`, one a line, until it is called with NULL. */
void log_copy_errors(FILE *copy);

/* Whether messages of that level are logged. */
bool log_enabled(enum log_level level);
/* Logs one line, escaped as by text_format(), from any thread. Warnings and info lines are dropped
 * past 100 a second, after a first burst. */
PRINTF_LIKE(2) void log_write(enum log_level level, const char *format, ...);
/* Logs an info line that people and scripts wait for, so the rate limit does not apply. */
PRINTF_LIKE(1) void log_milestone(const char *format, ...);
/* How many lines were lost, as to the rate limit, a full queue or a failed write. */
int64_t log_dropped_lines(void);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Guards a message that traffic can repeat. Starts as all zeroes; threads may share one. */
struct log_limit {
    _Atomic int64_t quiet_until; /* on clock_now() */
};

/* Whether to log the guarded message now: true at most once every ten seconds. */
bool log_limit_allows(struct log_limit *limit);
