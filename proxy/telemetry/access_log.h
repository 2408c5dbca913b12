/* The access log: one JSON line for each session. Workers gather records in batches. A thread apart
 * from the process log's formats and writes them, so that neither log holds up the other. */
#pragma once

#include "base/lines.h"
#include "telemetry/session_record.h"

/* Records that one thread has gathered and not yet submitted. */
struct access_batch;

/* Opens "stdout", "stderr", "syslog" or a path, for access_log_use(). Returns 0, or a negative
 * errno and an `fd` of -1. */
int access_log_open(const char *destination, struct line_output *output);
/* Whether access_log_open() would open or create a file for that destination. */
bool access_log_is_file(const char *destination);
/* Starts the writer's thread, unless it runs already. Returns 0 or a negative errno. */
int access_log_start(void);
/* Makes the log go to `output`, which it then owns, and closes the previous one. An `fd` of -1
 * turns the log off. */
void access_log_use(struct line_output output);
/* Ends the writer's thread, waiting a second at most for what has been submitted. */
void access_log_stop(void);

/* Whether there is a log to add records to. Any thread may ask. */
bool access_log_is_on(void);
/* How many lines were lost to a full queue, a failed write or a lack of memory. */
int64_t access_log_dropped_lines(void);

/* Copies a record into `*batch`, which starts as NULL and belongs to one thread. A full batch is
 * submitted first. Never blocks. */
void access_log_add(struct access_batch **batch, const struct session_record *record);
/* Hands `*batch`, if there is one, to the writer's thread, and sets it to NULL. Never blocks. */
void access_log_submit(struct access_batch **batch);
