/* Which sessions a command is about. */
#pragma once

#include "admin/target.h"
#include "base/text.h"

#define MOST_LISTED 100000

/* What a listing is sorted by, largest first. */
enum sort_key { SORT_AGE, SORT_RATE, SORT_BYTES, SORT_QUEUED };

/* The conditions of ctl sessions or ctl kill. Every one that is set must match. */
struct filter {
    char names[RECORD_NAME_COUNT][RECORD_NAME_SIZE]; /* that of the backend is unused */
    char id[SESSION_ID_SIZE];
    char state[RECORD_NAME_SIZE];
    bool has_target;
    struct target target;
    struct prefix client;
    int fast_status;       /* enum fast_status, or -1 */
    int64_t worker;        /* or -1 */
    int64_t min_rate;      /* bytes a second */
    int64_t outgoing_port; /* or 0 */
    bool is_selective;     /* it has a condition, and not only `sort` or `limit` */

    enum sort_key sort;
    int64_t limit; /* or -1 */
};

/* Fills in the filter from words such as pool=web, ended by NULL; a bare word is an id or a
 * backend. On failure it writes the `problem` and returns false. */
bool filter_parse(struct filter *filter, const struct instance *instance, const char *const *words,
                  char problem[TEXT_LINE_SIZE]);
/* Whether a session meets the filter. `backend` may be NULL. Call it on the session's worker,
 * since it may ask its sockets. */
bool filter_matches(const struct filter *filter, const struct session_record *record,
                    const struct backend *backend);
/* Whether the listener, pool and backend that the filter names are in the config or the pools now.
 * If not, it writes the `problem`. Call it right after filter_parse(). */
bool filter_names_exist(const struct filter *filter, const struct instance *instance,
                        char problem[TEXT_LINE_SIZE]);
