/*
 * libconfig versions disagree on some input, and all of them silently drop or change other input.
 * One pass over the text evens that out before the library sees it. The pass knows only where
 * strings, comments and words end; the grammar stays libconfig's.
 */
#include "config/source.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define MAX_TOTAL_SIZE ((size_t)16 * MIB)
#define MAX_FILES 1000
#define MAX_INCLUDE_DEPTH 10
#define MAX_NESTING 32
#define MAX_GROUP_SIZE 20000 /* libconfig takes quadratic time over a group */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define INCLUDE "@include"

struct joiner {
    struct source *source;
    FILE *output;
    unsigned line;
    size_t total_size;
    unsigned file_count;
    unsigned nesting;
    unsigned group_sizes[MAX_NESTING + 1];
    bool comma_held;
    unsigned line_breaks_held;
};

struct file {
    const char *path;
    const char *next;
    unsigned line;
    unsigned depth;
};

static bool join_file(struct joiner *joiner, const char *path, unsigned depth);

void source_error(struct source *source, unsigned line, const char *format, ...)
{
    char place[TEXT_LINE_SIZE];
    char message[TEXT_LINE_SIZE];
    va_list arguments;
    size_t index = source->span_count;

    va_start(arguments, format);
    text_format(message, format, arguments);
    va_end(arguments);
    source->error_count++;
    if (index == 0) {
        fprintf(source->errors, "millrace: %s\n", message);
        return;
    }
    line = MAX(line, 1);
    while (source->spans[index - 1].first_line > line)
        index--;
    const struct source_span *span = &source->spans[index - 1];
    text_print(place, "%s:%u", span->path, span->file_line + line - span->first_line);
    fprintf(source->errors, "%s: %s\n", place, message);
}

static bool fail(struct joiner *joiner, const char *problem)
{
    source_error(joiner->source, joiner->line, "%s", problem);
    return false;
}

static bool begin_span(struct joiner *joiner, const struct file *file)
{
    struct source *source = joiner->source;
    struct source_span *spans = reallocarray(source->spans, source->span_count + 1, sizeof(*spans));

    if (spans)
        source->spans = spans;
    char *path = spans ? strdup(file->path) : NULL;
    if (!path)
        return fail(joiner, "out of memory");
    spans[source->span_count++] = (struct source_span){joiner->line, file->line, path};
    return true;
}

static void end_line(struct joiner *joiner)
{
    joiner->line_breaks_held++;
    joiner->line++;
}

/* A comma waits for the next token, which shows whether it trails. Line breaks wait as well:
 * libconfig places a list's item on the line of the comma or bracket that follows it. */
static void release_held(struct joiner *joiner, char next)
{
    bool closes_list = next == ']' || next == ')';

    if (joiner->comma_held && !closes_list)
        fputc(',', joiner->output);
    joiner->comma_held = false;
    for (; joiner->line_breaks_held > 0 && !closes_list && next != ','; joiner->line_breaks_held--)
        fputc('\n', joiner->output);
}

/* Passes over blanks or a comment, keeping its line breaks: LF, CRLF or a lone CR. */
static bool skip(struct joiner *joiner, struct file *file, size_t length)
{
    for (; length > 0; length--, file->next++) {
        if (file->next[0] == '\n' || (file->next[0] == '\r' && file->next[1] != '\n')) {
            end_line(joiner);
            file->line++;
        }
    }
    fputc(' ', joiner->output);
    return true;
}

static bool copy(struct joiner *joiner, struct file *file, size_t length, const char *quote)
{
    fprintf(joiner->output, "%s%.*s%s", quote, (int)length, file->next, quote);
    file->next += length;
    return true;
}

/* With both quotes; 0 if the line ends first. */
static size_t string_length(const char *text)
{
    size_t length = 1;

    for (; !strchr("\"\r\n", text[length]); length++)
        if (text[length] == '\\' && !strchr("\r\n", text[length + 1]))
            length++;
    return text[length] == '"' ? length + 1 : 0;
}

/* Numbers that some version reads as octal or wraps around become strings, for the schema to
 * judge. So do words like 5s, which can only be values. */
static bool copy_word(struct joiner *joiner, struct file *file)
{
    const char *digits = file->next + (*file->next == '-' || *file->next == '+');
    const char *end = digits;

    while (isalnum((unsigned char)*end) || (*end && strchr("_-*.", *end)))
        end++;
    size_t length = (size_t)(end - digits);
    bool plain = !isdigit((unsigned char)*digits) || length == 1 ||
                 (*digits != '0' && length <= 9 && strspn(digits, "0123456789") == length);
    return copy(joiner, file, (size_t)(end - file->next), plain ? "" : "\"");
}

static bool copy_punctuation(struct joiner *joiner, struct file *file)
{
    char mark = *file->next++;

    if (!isprint((unsigned char)mark) || mark == '\'')
        return fail(joiner, "a character here belongs only in a string or a comment; use straight "
                            "double quotes (\") and plain spaces");
    if (mark == '{' && joiner->nesting == MAX_NESTING)
        return fail(joiner, "groups are nested more than 32 deep; is a } missing?");
    if (mark == '{')
        joiner->group_sizes[++joiner->nesting] = 0;
    if (mark == '}' && joiner->nesting > 0)
        joiner->nesting--;
    if ((mark == '=' || mark == ':') && ++joiner->group_sizes[joiner->nesting] > MAX_GROUP_SIZE)
        return fail(joiner, "this group has more than 20000 members, which is the limit");
    /* Arrays become lists, which may also hold groups and mixed types. */
    if (mark == '[' || mark == ']')
        mark = mark == '[' ? '(' : ')';
    if (mark == ',')
        joiner->comma_held = true;
    else
        fputc(mark, joiner->output);
    return true;
}

static bool join_include(struct joiner *joiner, struct file *file)
{
    const char *name = file->next + strlen(INCLUDE);
    const char *slash = strrchr(file->path, '/');
    char path[PATH_MAX];

    name += strspn(name, " \t");
    size_t length = *name == '"' ? string_length(name) : 0;
    if (length == 0)
        return fail(joiner, "write @include \"FILE\", with both quotes");
    int folder_length = slash && name[1] != '/' ? (int)(slash + 1 - file->path) : 0;
    if (snprintf(path, sizeof(path), "%.*s%.*s", folder_length, file->path, (int)length - 2,
                 name + 1) >= (int)sizeof(path))
        return fail(joiner, "the path of this @include is too long");
    file->next = name + length + (name[length] == ';');
    return join_file(joiner, path, file->depth + 1) && begin_span(joiner, file);
}

static bool join_token(struct joiner *joiner, struct file *file)
{
    const char *next = file->next;

    if (isspace((unsigned char)*next))
        return skip(joiner, file, strspn(next, " \t\r\n\f\v"));
    if (*next == '#' || strncmp(next, "//", 2) == 0)
        return skip(joiner, file, strcspn(next, "\r\n"));
    if (strncmp(next, "/*", 2) == 0) {
        const char *end = strstr(next + 2, "*/");

        return end ? skip(joiner, file, (size_t)(end + 2 - next))
                   : fail(joiner, "unclosed comment: this /* has no */");
    }
    if (strncmp(next, INCLUDE, strlen(INCLUDE)) == 0)
        return join_include(joiner, file);

    release_held(joiner, *next);
    if (*next == '"') {
        size_t length = string_length(next);

        return length ? copy(joiner, file, length, "")
                      : fail(joiner, "unclosed string: a \" on this line has no partner");
    }
    if (isalnum((unsigned char)*next) || *next == '-' || *next == '+')
        return copy_word(joiner, file);
    return copy_punctuation(joiner, file);
}

/* Returns NULL and the text for the caller to free, or what is wrong. */
static const char *read_text(struct joiner *joiner, int fd, bool regular_only, char **text)
{
    static const char too_large[] = "a config may have 16 MiB at most, with all that it includes";
    size_t room = MAX_TOTAL_SIZE - joiner->total_size;
    size_t length = 0;
    ssize_t got = 0;
    struct stat status;

    if (fstat(fd, &status) < 0)
        return strerror(errno);
    if (S_ISDIR(status.st_mode))
        return "it is a directory; name a file";
    if (regular_only && !S_ISREG(status.st_mode))
        return "it is not a regular file";
    if ((size_t)status.st_size > room)
        return too_large;
    *text = malloc(room + 1);
    if (!*text)
        return "out of memory";
    while (length <= room && (got = read(fd, *text + length, room + 1 - length)) > 0)
        length += (size_t)got;
    if (length > room)
        return too_large;
    if (got < 0)
        return strerror(errno);
    (*text)[length] = '\0';
    joiner->total_size += length;
    return strlen(*text) == length ? NULL : "it has NUL bytes, as UTF-16 does; save it as UTF-8";
}

static const char *load_text(struct joiner *joiner, const char *path, unsigned depth, char **text)
{
    if (depth > MAX_INCLUDE_DEPTH)
        return "includes are nested more than 10 deep; does a file include itself?";
    if (++joiner->file_count > MAX_FILES)
        return "a config may consist of 1000 files at most";
    /* The main file may be a pipe. Opening an included one must not hang. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | (depth > 0 ? O_NONBLOCK : 0));
    if (fd < 0)
        return strerror(errno);
    const char *problem = read_text(joiner, fd, depth > 0, text);
    close(fd);
    return problem;
}

static bool join_file(struct joiner *joiner, const char *path, unsigned depth)
{
    char *text = NULL;
    const char *problem = load_text(joiner, path, depth, &text);

    if (problem || !text) {
        source_error(joiner->source, joiner->line, "cannot %s %s: %s", depth ? INCLUDE : "read",
                     path, problem);
        free(text);
        return false;
    }
    struct file file = {.path = path, .next = text, .line = 1, .depth = depth};
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        file.next += strlen(BYTE_ORDER_MARK);
    if (depth > 0)
        end_line(joiner);
    bool joined = begin_span(joiner, &file);
    while (joined && *file.next)
        joined = join_token(joiner, &file);
    if (depth > 0)
        end_line(joiner);
    free(text);
    return joined;
}

bool source_read(struct source *source, const char *path)
{
    size_t size;
    struct joiner joiner = {.source = source, .line = 1};

    joiner.output = open_memstream(&source->text, &size);
    if (!joiner.output)
        return fail(&joiner, "out of memory");
    bool joined = join_file(&joiner, path, 0);
    release_held(&joiner, '\0');
    bool written = !ferror(joiner.output);
    if (fclose(joiner.output) != 0 || !written)
        return fail(&joiner, "out of memory");
    return joined;
}

void source_free(struct source *source)
{
    for (size_t index = 0; index < source->span_count; index++)
        free(source->spans[index].path);
    free(source->spans);
    free(source->text);
}
