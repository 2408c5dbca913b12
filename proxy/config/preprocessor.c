/*
 * libconfig versions disagree on some input, and all of them silently drop or change other input.
 * One pass over the text evens that out before the library sees it. The pass knows only where
 * strings, comments and words end; the grammar stays libconfig's.
 */
#include "config/preprocessor.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/reservation.h"
#include "base/text.h"

#define MAX_FILES 1000
#define MAX_INCLUDE_DEPTH 10
#define MAX_NESTING 32
#define MAX_GROUP_SIZE 20000
#define INCLUDE "@include"
#define WILDCARDS "*?["

/* What libconfig allocates, with the allocator's overhead: for a value, for a name or a string
 * beyond its length, and for the members of a group or a list. */
#define TREE_NODE_BYTES 96
#define TREE_TEXT_BYTES 32
#define TREE_LIST_BYTES 176

/* The groups of the top level that may come in parts. */
static const char *const sections[] = {"listeners", "pools"};

/* A { } group that is still open. */
struct group {
    unsigned size; /* its members so far */
    bool is_in_fold;
};

/* The state of the pass, across all files. */
struct preprocessor {
    struct source *source;
    unsigned line; /* in the joined text */
    size_t room;   /* the bytes that further files may still have */
    unsigned file_count;
    unsigned nesting;
    unsigned list_nesting;
    unsigned parts[ARRAY_SIZE(sections)]; /* how many files have had each */
    struct group groups[MAX_NESTING + 1];
    /* The last punctuation; or a quote once a string has followed it, unless that string was a
     * setting's value. */
    char last_mark;
    bool comma_held; /* see release_held() */
    unsigned line_breaks_held;
};

/* A file that is being read. */
struct file {
    const char *path;
    const char *next;
    unsigned line;
    unsigned depth; /* of includes; 0 for the main file */
    bool has_section[ARRAY_SIZE(sections)];
};

static bool join_file(struct preprocessor *preprocessor, const char *path, unsigned depth);

static bool fail(struct preprocessor *preprocessor, const char *problem)
{
    source_error(preprocessor->source, preprocessor->line, "%s", problem);
    return false;
}

static void put(struct preprocessor *preprocessor, char character)
{
    text_buffer_add(&preprocessor->source->joined, &character, 1);
}

static void put_text(struct preprocessor *preprocessor, const char *text)
{
    text_buffer_add(&preprocessor->source->joined, text, strlen(text));
}

static bool begin_span(struct preprocessor *preprocessor, const struct file *file)
{
    struct source *source = preprocessor->source;
    struct source_span *spans = array_grow(source->spans, source->span_count, sizeof(*spans));

    if (spans)
        source->spans = spans;
    size_t size = 2 * sizeof(*spans) + strlen(file->path) + ALLOCATION_OVERHEAD;
    char *path = spans && reservation_add(USE_TEXT, size) ? strdup(file->path) : NULL;
    if (!path)
        return fail(preprocessor, "out of memory");
    spans[source->span_count++] = (struct source_span){preprocessor->line, file->line, path};
    return true;
}

static void end_line(struct preprocessor *preprocessor)
{
    preprocessor->line_breaks_held++;
    preprocessor->line++;
}

/* A comma waits for the next token, which shows whether it trails. Line breaks wait as well:
 * libconfig places a list's item on the line of the comma or bracket that follows it. */
static void release_held(struct preprocessor *preprocessor, char next)
{
    bool closes_list = next == ']' || next == ')';

    if (preprocessor->comma_held && !closes_list)
        put(preprocessor, ',');
    preprocessor->comma_held = false;
    for (; preprocessor->line_breaks_held > 0 && !closes_list && next != ',';
         preprocessor->line_breaks_held--)
        put(preprocessor, '\n');
}

/* Passes over blanks or a comment, keeping its line breaks. */
static bool skip(struct preprocessor *preprocessor, struct file *file, size_t length)
{
    for (; length > 0; length--, file->next++) {
        if (text_file_ends_line(file->next)) {
            end_line(preprocessor);
            file->line++;
        }
    }
    put(preprocessor, ' ');
    return true;
}

static bool copy(struct preprocessor *preprocessor, struct file *file, size_t length,
                 const char *quote)
{
    put_text(preprocessor, quote);
    text_buffer_add(&preprocessor->source->joined, file->next, length);
    put_text(preprocessor, quote);
    preprocessor->source->tree_size += TREE_TEXT_BYTES + length;
    file->next += length;
    return true;
}

/* The length of the string at `text`, with both quotes; 0 if the line ends first. */
static size_t string_length(const char *text)
{
    size_t length = 1;

    for (; !strchr("\"\r\n", text[length]); length++)
        if (text[length] == '\\' && !strchr("\r\n", text[length + 1]))
            length++;
    return text[length] == '"' ? length + 1 : 0;
}

/* libconfig would drop a \x00, or end the string there. */
static bool has_escaped_nul(const char *text, size_t length)
{
    for (const char *next = text; next < text + length; next += *next == '\\' ? 2 : 1)
        if (strncasecmp(next, "\\x00", 4) == 0)
            return true;
    return false;
}

/* libconfig joins neighbouring strings, which in a list hides a missing comma. */
static bool copy_string(struct preprocessor *preprocessor, struct file *file)
{
    size_t length = string_length(file->next);

    if (length == 0)
        return fail(preprocessor, "unclosed string: a \" on this line has no partner");
    if (has_escaped_nul(file->next, length))
        return fail(preprocessor,
                    "a string cannot hold \\x00; in a check, use send_hex or expect_hex");
    if (preprocessor->last_mark == '"')
        return fail(preprocessor, "a comma is missing before this string");
    if (preprocessor->last_mark != '=' && preprocessor->last_mark != ':')
        preprocessor->last_mark = '"';
    preprocessor->source->tree_size += TREE_NODE_BYTES;
    return copy(preprocessor, file, length, "");
}

static void fold_before_name(struct preprocessor *preprocessor)
{
    struct group *group = &preprocessor->groups[preprocessor->nesting];

    if (group->size == 0 || group->size % FOLD_SIZE != 0)
        return;
    char opening[32];
    snprintf(opening, sizeof(opening), "%s %c%u = { ", group->is_in_fold ? "}" : "", FOLD_MARK,
             group->size);
    put_text(preprocessor, opening);
    preprocessor->source->tree_size += TREE_TEXT_BYTES + TREE_NODE_BYTES + TREE_LIST_BYTES;
    group->is_in_fold = true;
}

/* Copies a name as that of a part, if it is one. A repeat within one file stays a mistake. Parts do
 * not count as members, so that they never fill a fold. */
static bool copy_as_part(struct preprocessor *preprocessor, struct file *file, size_t length)
{
    char number[16];

    for (size_t index = 0; preprocessor->nesting == 0 && index < ARRAY_SIZE(sections); index++) {
        if (strlen(sections[index]) != length || memcmp(file->next, sections[index], length) != 0)
            continue;
        preprocessor->parts[index] += !file->has_section[index];
        file->has_section[index] = true;
        if (preprocessor->parts[index] == 1)
            return false;
        snprintf(number, sizeof(number), "%c%u", PART_MARK, preprocessor->parts[index]);
        copy(preprocessor, file, length, "");
        put_text(preprocessor, number);
        preprocessor->groups[0].size--;
        return true;
    }
    return false;
}

/* In a setting's value, as in 10,000, a comma before a digit cannot be the end of the setting. */
static bool continues_word(const struct preprocessor *preprocessor, const char *word,
                           const char *next)
{
    if (*next == ',')
        return (preprocessor->last_mark == '=' || preprocessor->last_mark == ':') &&
               isdigit((unsigned char)*word) && isdigit((unsigned char)next[1]);
    return isalnum((unsigned char)*next) || (*next && strchr("_-*.", *next));
}

/* Numbers that some version reads as octal or wraps around become strings, for the schema to
 * judge. So do words like 5s, which can only be values. */
static bool copy_word(struct preprocessor *preprocessor, struct file *file)
{
    const char *digits = file->next + (*file->next == '-' || *file->next == '+');
    const char *end = digits;

    while (continues_word(preprocessor, digits, end))
        end++;
    char after = end[strspn(end, " \t\r\n")];
    bool is_name = after == '=' || after == ':';
    if (is_name && preprocessor->nesting == 0 && memchr(digits, PART_MARK, (size_t)(end - digits)))
        return fail(preprocessor, "no setting has a * in its name");
    if (is_name && copy_as_part(preprocessor, file, (size_t)(end - file->next)))
        return true;
    if (is_name)
        fold_before_name(preprocessor);
    else
        preprocessor->source->tree_size += TREE_NODE_BYTES;
    size_t length = (size_t)(end - digits);
    bool plain = !isdigit((unsigned char)*digits) || length == 1 ||
                 (*digits != '0' && length <= 9 && strspn(digits, DIGITS) == length);
    return copy(preprocessor, file, (size_t)(end - file->next), plain ? "" : "\"");
}

static bool copy_punctuation(struct preprocessor *preprocessor, struct file *file)
{
    char mark = *file->next++;

    preprocessor->last_mark = mark;

    if (!isprint((unsigned char)mark) || mark == '\'' || mark == FOLD_MARK)
        return fail(preprocessor,
                    "a character here belongs only in a string or a comment; use straight "
                    "double quotes (\") and plain spaces");
    if (mark == '{' && preprocessor->nesting == MAX_NESTING)
        return fail(preprocessor, "groups are nested more than 32 deep; is a } missing?");
    if (mark == '{')
        preprocessor->groups[++preprocessor->nesting] = (struct group){0};
    if (mark == '}' && preprocessor->nesting > 0 &&
        preprocessor->groups[preprocessor->nesting--].is_in_fold)
        put(preprocessor, '}');
    if ((mark == '=' || mark == ':') &&
        ++preprocessor->groups[preprocessor->nesting].size > MAX_GROUP_SIZE)
        return fail(preprocessor, "this group has more than 20000 members, which is the limit");
    /* Arrays become lists, which may also hold groups and mixed types. */
    if (mark == '[' || mark == ']')
        mark = mark == '[' ? '(' : ')';
    if (mark == '(' && ++preprocessor->list_nesting > MAX_NESTING)
        return fail(preprocessor, "lists are nested more than 32 deep; is a ] or ) missing?");
    if (mark == '(' || mark == '{')
        preprocessor->source->tree_size += TREE_NODE_BYTES + TREE_LIST_BYTES;
    preprocessor->list_nesting -= mark == ')' && preprocessor->list_nesting > 0;
    if (mark == ',')
        preprocessor->comma_held = true;
    else
        put(preprocessor, mark);
    return true;
}

/* Only the last `written` bytes of the path are a pattern. The folder of the file that names it
 * may have wildcards in its name. */
static void make_pattern(const char *path, size_t written, char pattern[2 * PATH_MAX])
{
    for (size_t literal = strlen(path) - written; literal > 0; literal--) {
        if (strchr(WILDCARDS "\\", *path))
            *pattern++ = '\\';
        *pattern++ = *path++;
    }
    memcpy(pattern, path, written + 1);
}

/* A match must close what it opens, or its mistake would be blamed on the file that follows. */
static bool join_match(struct preprocessor *preprocessor, const char *path, unsigned depth)
{
    const struct text_buffer *joined = &preprocessor->source->joined;
    unsigned nesting = preprocessor->nesting;
    unsigned list_nesting = preprocessor->list_nesting;
    size_t start = joined->length;

    if (!join_file(preprocessor, path, depth))
        return false;
    size_t end = joined->length;
    while (end > start && isspace((unsigned char)joined->text[end - 1]))
        end--;
    if (preprocessor->nesting == nesting && preprocessor->list_nesting == list_nesting &&
        (end == start || !strchr("=:", joined->text[end - 1])))
        return true;
    source_error(preprocessor->source, preprocessor->line - 1,
                 "this file's brackets do not pair up, or its last value is missing");
    return false;
}

/* No match is no mistake, but a missing folder is: a reload would drop all that it held. */
static bool join_matches(struct preprocessor *preprocessor, const char *path, size_t written,
                         const struct file *file)
{
    struct source *source = preprocessor->source;
    char pattern[2 * PATH_MAX];
    glob_t matches;

    make_pattern(path, written, pattern);
    if (source->files && !file_list_add_pattern(source->files, pattern))
        return fail(preprocessor, "out of memory");
    int error = file_pattern_expand(pattern, &matches);
    bool joined = !error;
    if (error)
        source_error(source, preprocessor->line, "cannot @include %s: cannot list the folder: %s",
                     path, strerror(-error));
    for (size_t index = 0; joined && index < matches.gl_pathc; index++) {
        const char *match = matches.gl_pathv[index];

        if (match[strlen(match) - 1] != '/')
            joined =
                join_match(preprocessor, match, file->depth + 1) && begin_span(preprocessor, file);
    }
    globfree(&matches);
    return joined;
}

static bool join_include(struct preprocessor *preprocessor, struct file *file)
{
    const char *name = file->next + strlen(INCLUDE);
    char written[PATH_MAX];
    char path[PATH_MAX];

    name += strspn(name, " \t");
    size_t length = *name == '"' ? string_length(name) : 0;
    if (length == 0)
        return fail(preprocessor, "write @include \"FILE\", with both quotes");
    if (snprintf(written, sizeof(written), "%.*s", (int)length - 2, name + 1) >= PATH_MAX ||
        !source_resolve(preprocessor->source, preprocessor->line, written, path))
        return fail(preprocessor, "the path of this @include is too long");
    file->next = name + length + (name[length] == ';');
    if (strpbrk(written, WILDCARDS) && access(path, F_OK) < 0)
        return join_matches(preprocessor, path, strlen(written), file);
    return join_file(preprocessor, path, file->depth + 1) && begin_span(preprocessor, file);
}

static bool join_token(struct preprocessor *preprocessor, struct file *file)
{
    const char *next = file->next;

    if (isspace((unsigned char)*next))
        return skip(preprocessor, file, strspn(next, " \t\r\n\f\v"));
    if (*next == '#' || strncmp(next, "//", 2) == 0)
        return skip(preprocessor, file, strcspn(next, "\r\n"));
    if (strncmp(next, "/*", 2) == 0) {
        const char *end = strstr(next + 2, "*/");

        return end ? skip(preprocessor, file, (size_t)(end + 2 - next))
                   : fail(preprocessor, "unclosed comment: this /* has no */");
    }
    if (strncmp(next, INCLUDE, strlen(INCLUDE)) == 0)
        return join_include(preprocessor, file);

    release_held(preprocessor, *next);
    if (*next == '"')
        return copy_string(preprocessor, file);
    if (isalnum((unsigned char)*next) || *next == '-' || *next == '+')
        return copy_word(preprocessor, file);
    return copy_punctuation(preprocessor, file);
}

static const char *load_text(struct preprocessor *preprocessor, const char *path, unsigned depth,
                             struct text_buffer *text)
{
    if (depth > MAX_INCLUDE_DEPTH)
        return "includes are nested more than 10 deep; does a file include itself?";
    if (++preprocessor->file_count > MAX_FILES)
        return "a config may consist of 1000 files at most";
    return source_read_file(preprocessor->source, path, depth == 0, &preprocessor->room, text);
}

static bool join_file(struct preprocessor *preprocessor, const char *path, unsigned depth)
{
    struct text_buffer text = {0};
    const char *problem = load_text(preprocessor, path, depth, &text);

    if (problem || !text.text) {
        source_error(preprocessor->source, preprocessor->line, "cannot %s %s: %s",
                     depth ? INCLUDE : "read", path, problem);
        text_buffer_clear(&text);
        return false;
    }
    struct file file = {.path = path, .next = text.text, .line = 1, .depth = depth};
    if (depth > 0)
        end_line(preprocessor);
    bool joined = begin_span(preprocessor, &file);
    while (joined && *file.next)
        joined = join_token(preprocessor, &file);
    if (depth > 0)
        end_line(preprocessor);
    text_buffer_clear(&text);
    return joined;
}

bool preprocess(struct source *source, const char *path)
{
    struct preprocessor preprocessor = {.source = source, .line = 1, .room = TEXT_FILE_MAX_SIZE};

    put_text(&preprocessor, "");
    bool joined = join_file(&preprocessor, path, 0);
    release_held(&preprocessor, '\0');
    if (preprocessor.groups[0].is_in_fold)
        put(&preprocessor, '}');
    source->tree_size += source->joined.length; /* the scanner's copy */
    if (source->joined.has_failed)
        return fail(&preprocessor, "out of memory");
    return joined;
}

void preprocessor_unmark(char *line)
{
    for (size_t index = 0; index < ARRAY_SIZE(sections); index++) {
        for (char *end = line; (end = strstr(end, sections[index]));) {
            end += strlen(sections[index]);
            const char *rest = *end == PART_MARK ? end + 1 + strspn(end + 1, DIGITS) : end;
            memmove(end, rest, strlen(rest) + 1);
        }
    }
}
