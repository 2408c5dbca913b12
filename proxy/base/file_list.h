/* Files, and whether any has changed. All zeroes is an empty list. */
#pragma once

#include "base/bytes.h"
#include "base/name_map.h"

struct file_list {
    struct bytes paths; /* one after another */
    struct name_map known;
    uint64_t stamp;     /* as each was when it was added */
    bool is_incomplete; /* an addition has failed */
};

/* Call it before reading the file, which may be missing. False if out of memory. */
bool file_list_add(struct file_list *list, const char *path);
/* The first path for NULL, and NULL after the last. */
const char *file_list_next(const struct file_list *list, const char *path);
/* Differs from `stamp` once a file has been written, replaced or removed, also behind a symlink. */
uint64_t file_list_stamp(const struct file_list *list);
void file_list_clear(struct file_list *list);
