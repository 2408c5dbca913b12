/*
 * A listener's lists of prefixes, from the config and from files. They are read twice, to check and
 * count them and then to store them, so that nothing is held but the finished set.
 */
#include "config/rules.h"

#include <string.h>

#include "base/text.h"

#define PADDING " \t,\"" /* as spreadsheets and pasted lists have it */
#define COMMENT_MARKS "#;"
#define WORD_SIZE 64
#define LINE_SIZE (4 * WORD_SIZE) /* only the first two words of a line matter */
#define MOST_ERRORS_PER_FILE 20   /* the wrong file altogether would give one a line */

/* The settings that a set of rules comes from. In each pair, index 0 allows and 1 denies. */
struct origin {
    struct text_list lists[2];
    struct config_text files[2];
};

/* Receives the rules, in either pass. */
struct collector {
    struct loader *loader;
    const struct listener_config *listener;
    size_t counts[PREFIX_KINDS];
    struct prefix_set *set; /* NULL while counting */
};

/* An allow_file or deny_file that is being split into lines. */
struct rule_file {
    struct collector *collector;
    bool denies;
    unsigned last_error; /* the source's error count at which to stop reporting */
    unsigned line_number;
    char previous; /* the character before, to recognise CRLF */
    size_t length;
    char line[LINE_SIZE];
    char path[PATH_MAX];
};

/* Returns NULL, or what is wrong. */
static const char *add_rule(struct collector *collector, const char *text, bool denies)
{
    struct prefix prefix;
    const char *problem = prefix_parse(&prefix, text);

    if (problem)
        return problem;
    if (!collector->set)
        collector->counts[prefix.kind]++;
    else if (!prefix_set_add(collector->set, &prefix, denies))
        return "a file has grown while it was being read; try again";
    return NULL;
}

static void add_list(struct collector *collector, const struct text_list *list, bool denies)
{
    for (size_t index = 0; index < list->count; index++) {
        const struct config_text *item = &list->items[index];
        const char *problem = item->text ? add_rule(collector, item->text, denies) : NULL;

        if (problem)
            source_error(collector->loader->source, item->line, "%s", problem);
    }
}

/* Copies the next word of a line, and returns what follows it and its padding. */
static const char *take_word(const char *text, char word[WORD_SIZE])
{
    text += strspn(text, PADDING);
    size_t length = strcspn(text, PADDING COMMENT_MARKS);
    *(char *)mempcpy(word, text, MIN(length, WORD_SIZE - 1)) = '\0';
    return text + length + strspn(text + length, PADDING);
}

/* Returns NULL, or what is wrong. A second address could be a netmask, the end of a range or
 * another rule, so it is refused. */
static const char *add_line(struct collector *collector, const char *line, bool denies,
                            char word[WORD_SIZE])
{
    const char *rest = take_word(line, word);
    char second[WORD_SIZE];

    if (!*word)
        return NULL;
    const char *problem = add_rule(collector, word, denies);
    take_word(rest + (*rest == ';'), second);
    if (!problem && *second && (*rest != ';' || !prefix_parse(&(struct prefix){0}, second)))
        return "more follows it; write one address or network a line, and # before a comment";
    return problem;
}

static void end_line(struct rule_file *file)
{
    struct source *source = file->collector->loader->source;
    char word[WORD_SIZE];
    char message[TEXT_LINE_SIZE];

    file->line[file->length] = '\0';
    file->length = 0;
    file->line_number++;
    if (source->error_count >= file->last_error)
        return;
    const char *problem = add_line(file->collector, file->line, file->denies, word);
    if (problem) {
        text_print(message, "\"%s\": %s", word, problem);
        source_error_in(source, file->path, file->line_number, message);
    }
}

/* A run of padding is kept as one character, so that it cannot push a word out of the line. */
static const char *take_piece(void *context, const char *piece, size_t length)
{
    struct rule_file *file = context;

    for (const char *next = piece; next < piece + length; file->previous = *next++) {
        char character = *next;

        if (character <= ',' && strchr(PADDING, character))
            character = ' ';
        bool is_repeated =
            character == ' ' && file->length > 0 && file->line[file->length - 1] == ' ';
        if (character == '\r' || (character == '\n' && file->previous != '\r'))
            end_line(file);
        else if (character != '\n' && !is_repeated && file->length < LINE_SIZE - 1)
            file->line[file->length++] = character;
    }
    return NULL;
}

static void add_file(struct collector *collector, const struct config_text *name, bool denies)
{
    struct source *source = collector->loader->source;
    size_t room = TEXT_FILE_MAX_SIZE;

    if (!name->text)
        return;
    struct rule_file file = {collector, denies,
                             .last_error = source->error_count + MOST_ERRORS_PER_FILE};
    const char *problem = source_resolve(source, name->line, name->text, file.path)
                              ? source_scan_file(source, file.path, false, &room, take_piece, &file)
                              : "the path is too long";
    if (problem)
        source_error(source, name->line, "listeners.%s.%s_file = \"%s\": cannot read %s: %s",
                     collector->listener->name.text, denies ? "deny" : "allow", name->text,
                     file.path, problem);
    else
        end_line(&file);
}

static void add_all(struct collector *collector, const struct origin *origin)
{
    for (int denies = 0; denies < 2; denies++)
        add_list(collector, &origin->lists[denies], denies);
    for (int denies = 0; denies < 2; denies++)
        add_file(collector, &origin->files[denies], denies);
}

/* NULL if there are no rules, or after a mistake. */
static struct prefix_set *read_set(struct loader *loader, const struct listener_config *listener,
                                   const struct origin *origin)
{
    struct collector collector = {.loader = loader, .listener = listener};
    size_t count = 0;

    add_all(&collector, origin);
    for (size_t kind = 0; kind < PREFIX_KINDS; kind++)
        count += collector.counts[kind];
    if (!loader_count(loader, TOTAL_PREFIXES, count, listener->name.line) || count == 0 ||
        loader->source->error_count > 0)
        return NULL;
    collector.set = prefix_set_create(collector.counts);
    if (collector.set)
        add_all(&collector, origin);
    if (!collector.set || !prefix_set_seal(collector.set))
        loader_run_out(loader);
    return collector.set;
}

/* Writes a key that is equal for equal origins. Lists are equal if both come from the defaults, and
 * files if they have the same path. */
static void describe(const struct source *source, const struct origin *origin, char *text,
                     size_t size)
{
    char paths[2][PATH_MAX] = {"", ""};

    for (int denies = 0; denies < 2; denies++)
        if (origin->files[denies].text)
            source_resolve(source, origin->files[denies].line, origin->files[denies].text,
                           paths[denies]);
    snprintf(text, size, "%p %p %zu %s%s", (void *)origin->lists[0].items,
             (void *)origin->lists[1].items, strlen(paths[0]), paths[0], paths[1]);
}

static struct prefix_set *share_or_read(struct loader *loader,
                                        const struct listener_config *listener,
                                        const struct origin *origin)
{
    char key[2 * PATH_MAX + 64];

    if (loader->out_of_memory)
        return NULL;
    describe(loader->source, origin, key, sizeof(key));
    struct prefix_set *set = name_map_get(&loader->rules_by_origin, key);
    if (set) {
        loader_count(loader, TOTAL_PREFIXES, prefix_set_count(set), listener->name.line);
        return prefix_set_retain(set);
    }
    set = read_set(loader, listener, origin);
    if (set && !name_map_set(&loader->rules_by_origin, key, set))
        loader_run_out(loader);
    return set;
}

void load_rules(struct loader *loader, struct listener_config *listener)
{
    listener->proxy_rules =
        share_or_read(loader, listener, &(struct origin){.lists = {listener->require_proxy_from}});
    listener->access_rules =
        share_or_read(loader, listener,
                      &(struct origin){{listener->allow, listener->deny},
                                       {listener->allow_file, listener->deny_file}});
    if (listener->per_client)
        listener->exempt_clients = share_or_read(
            loader, listener, &(struct origin){.lists = {listener->per_client->exempt}});
}
