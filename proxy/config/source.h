/* The text that libconfig is given, and where each of its lines came from. Private to config/. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/file_list.h"
#include "config/text_buffer.h"
#include "config/text_file.h"

/* From line `first_line` of the joined text on, lines come from `path`, starting at `file_line`. */
struct source_span {
    unsigned first_line;
    unsigned file_line;
    char *path;
};

/* The preprocessed text of a config, and where its errors go. Start with `errors` and `files` set
 * and the rest zero. Without spans, errors are blamed on the command line. */
struct source {
    FILE *errors;
    struct file_list *files; /* collects the paths of the files that are read; or NULL */
    unsigned error_count;
    bool is_muted; /* memory has run out, and later mistakes may only follow from that */
    struct text_buffer joined; /* the file and its includes, as one text */
    size_t tree_size;          /* the most bytes that libconfig takes to parse `joined` */
    struct source_span *spans; /* in the order of their lines */
    size_t span_count;
};

/* Frees the text and the spans. */
void source_free(struct source *source);

/* Adds the path to `source->files`, and then does as text_file_scan(). */
const char *source_scan_file(const struct source *source, const char *path, bool may_be_pipe,
                             size_t *room, text_consumer *take, void *context);
/* Like source_scan_file(), but collects the whole text in an empty buffer, which the caller clears
 * either way. */
const char *source_read_file(const struct source *source, const char *path, bool may_be_pipe,
                             size_t *room, struct text_buffer *buffer);

/* Reports a mistake at a line of the joined text. */
PRINTF_LIKE(3) void source_error(struct source *source, unsigned line, const char *format, ...);
/* The file that a line of the joined text is from; "" for the command line. */
const char *source_path(const struct source *source, unsigned line);
/* The path of a file named at that line: a relative one starts from the file that the line is in.
 * False if it is too long. */
bool source_resolve(const struct source *source, unsigned line, const char *name,
                    char path[PATH_MAX]);
/* Reports a mistake at a line of a file that is no part of the joined text, such as a rule file.
 * With a NULL `path` it names no file. */
void source_error_in(struct source *source, const char *path, unsigned line, const char *message);
