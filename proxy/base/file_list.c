/* A stamp is a hash over each file's device, inode, size and ctime, and over the names that each
 * pattern matches. No file is read. */
#include "base/file_list.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* What `known` maps each entry to. */
static char a_file, a_pattern;

static _Thread_local int glob_errno;

static int on_glob_error(const char *path, int error)
{
    (void)path;
    glob_errno = error;
    return true;
}

int file_pattern_expand(const char *pattern, glob_t *matches)
{
    *matches = (glob_t){0};
    int result = glob(pattern, GLOB_MARK, on_glob_error, matches);

    return result == GLOB_NOSPACE ? -ENOMEM : result == GLOB_ABORTED ? -glob_errno : 0;
}

static bool is_pattern(const struct file_list *list, const char *entry)
{
    return name_map_get(&list->known, entry) == &a_pattern;
}

/* The folder's own ctime would not do: an editor's swap file or a log beside the config moves it.
 */
static uint64_t stamp_of_pattern(const char *pattern, uint64_t stamp)
{
    glob_t matches;
    int error = file_pattern_expand(pattern, &matches);

    for (size_t index = 0; !error && index < matches.gl_pathc; index++)
        stamp =
            XXH3_64bits_withSeed(matches.gl_pathv[index], strlen(matches.gl_pathv[index]), stamp);
    globfree(&matches);
    return XXH3_64bits_withSeed(&error, sizeof(error), stamp);
}

static uint64_t stamp_of(const struct file_list *list, const char *entry, uint64_t before)
{
    struct stat status = {0};

    if (is_pattern(list, entry))
        return stamp_of_pattern(entry, before);
    stat(entry, &status);
    int64_t facts[] = {(int64_t)status.st_dev, (int64_t)status.st_ino, status.st_size,
                       status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    return XXH3_64bits_withSeed(facts, sizeof(facts), before);
}

/* The entry after `path`: the first for NULL, and NULL after the last. */
static const char *next_entry(const struct file_list *list, const char *path)
{
    size_t at = path ? (size_t)(path - list->paths.storage) + strlen(path) + 1 : 0;

    return at < list->paths.length ? list->paths.storage + at : NULL;
}

static bool add(struct file_list *list, const char *path, char *kind)
{
    if (name_map_get(&list->known, path))
        return true;
    if (!name_map_set(&list->known, path, kind) ||
        bytes_append(&list->paths, path, strlen(path) + 1) < 0) {
        list->is_incomplete = true;
        return false;
    }
    list->stamp = stamp_of(list, path, list->stamp);
    return true;
}

bool file_list_add(struct file_list *list, const char *path)
{
    return add(list, path, &a_file);
}

bool file_list_add_pattern(struct file_list *list, const char *pattern)
{
    return add(list, pattern, &a_pattern);
}

static bool is_denied(const struct file_list *list, const char *entry)
{
    glob_t matches;

    if (!is_pattern(list, entry))
        return faccessat(AT_FDCWD, entry, R_OK, AT_EACCESS) < 0 && errno == EACCES;
    int error = file_pattern_expand(entry, &matches);
    globfree(&matches);
    return error == -EACCES;
}

const char *file_list_next_denied(const struct file_list *list, const char *entry)
{
    do
        entry = next_entry(list, entry);
    while (entry && !is_denied(list, entry));
    return entry;
}

uint64_t file_list_stamp(const struct file_list *list)
{
    uint64_t stamp = 0;

    for (const char *known = NULL; (known = next_entry(list, known));)
        stamp = stamp_of(list, known, stamp);
    return stamp;
}

void file_list_clear(struct file_list *list)
{
    bytes_clear(&list->paths);
    name_map_clear(&list->known);
    *list = (struct file_list){0};
}
