/* The files that a config was read from, and whether any has changed since. */
#pragma once

#include <glob.h>

#include "base/bytes.h"
#include "base/name_map.h"

/* Distinct paths and patterns, in the order of their addition. All zeroes is an empty list. */
struct file_list {
    struct bytes paths;    /* one after another */
    struct name_map known; /* the same paths, to find repeats */
    uint64_t stamp;        /* of the files as each was when it was added */
    bool is_incomplete;    /* an addition has failed */
};

/* Adds a path, unless it is there. Call it before reading the file, which may be missing. False if
 * out of memory. */
bool file_list_add(struct file_list *list, const char *path);
/* Like file_list_add(), for a pattern: the stamp then changes when a match comes or goes. */
bool file_list_add_pattern(struct file_list *list, const char *pattern);
/* The next path or pattern after `entry`, or from the start for NULL, that the calling thread has
 * no permission to read. NULL if there is no more. */
const char *file_list_next_denied(const struct file_list *list, const char *entry);
/* The files' stamp as they are now. It differs from `stamp` once a file has been written, replaced
 * or removed, also behind a symlink. */
uint64_t file_list_stamp(const struct file_list *list);
/* Empties the list, and frees its memory. */
void file_list_clear(struct file_list *list);

/* Finds what a pattern of glob(7) matches, in byte order, with a slash after each folder. Returns
 * 0, also for no match, or a negative errno if a folder cannot be listed. Call globfree() either
 * way. */
int file_pattern_expand(const char *pattern, glob_t *matches);
