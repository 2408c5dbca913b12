/* Maps lines of the joined text back to their files, for error messages and relative paths. */
#include "config/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const struct source_span *span_at(const struct source *source, unsigned line)
{
    size_t low = 0;

    for (size_t end = source->span_count; end - low > 1;) {
        size_t middle = (low + end) / 2;

        if (source->spans[middle].first_line > MAX(line, 1))
            end = middle;
        else
            low = middle;
    }
    return &source->spans[low];
}

void source_error_in(struct source *source, const char *path, unsigned line, const char *message)
{
    char location[TEXT_LINE_SIZE] = TEXT_COMPLAINT;

    if (source->is_muted)
        return;
    if (path)
        text_print(location, "%s:%u: ", path, line);
    fprintf(source->errors, "%s%s\n", location, message);
    source->error_count++;
}

void source_error(struct source *source, unsigned line, const char *format, ...)
{
    const struct source_span *span = source->span_count > 0 ? span_at(source, line) : NULL;
    char message[TEXT_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    text_format(message, format, arguments);
    va_end(arguments);
    source_error_in(source, span ? span->path : NULL,
                    span ? span->file_line + MAX(line, 1) - span->first_line : 0, message);
}

const char *source_path(const struct source *source, unsigned line)
{
    return source->span_count > 0 ? span_at(source, line)->path : "";
}

bool source_resolve(const struct source *source, unsigned line, const char *name,
                    char path[PATH_MAX])
{
    const char *file = source_path(source, line);
    const char *slash = strrchr(file, '/');
    int folder_length = slash && name[0] != '/' ? (int)(slash + 1 - file) : 0;

    return snprintf(path, PATH_MAX, "%.*s%s", folder_length, file, name) < PATH_MAX;
}

const char *source_scan_file(const struct source *source, const char *path, bool may_be_pipe,
                             size_t *room, text_consumer *take, void *context)
{
    if (source->files && !file_list_add(source->files, path))
        return "out of memory";
    return text_file_scan(path, may_be_pipe, room, take, context);
}

static const char *keep_piece(void *context, const char *piece, size_t length)
{
    struct text_buffer *buffer = context;

    text_buffer_add(buffer, piece, length);
    return buffer->has_failed ? "out of memory" : NULL;
}

const char *source_read_file(const struct source *source, const char *path, bool may_be_pipe,
                             size_t *room, struct text_buffer *buffer)
{
    return source_scan_file(source, path, may_be_pipe, room, keep_piece, buffer);
}

void source_free(struct source *source)
{
    for (size_t index = 0; index < source->span_count; index++)
        free(source->spans[index].path);
    free(source->spans);
    text_buffer_clear(&source->joined);
}
