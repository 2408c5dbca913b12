/* A listener's lists of prefixes, from the config and from files. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/text.h"
#include "config/loader.h"
#include "config/text_file.h"

#define SEPARATORS " \t\r\n,\""
#define COMMENT_MARKS "#;"
#define MOST_ERRORS_PER_FILE 20 /* the wrong file altogether would give one a word */

struct collector {
    struct loader *loader;
    const struct listener_config *listener;
    struct bytes rules;
};

/* Returns NULL, or what is wrong. */
static const char *add_rule(struct collector *collector, const char *text, bool denies)
{
    struct rule rule = {.denies = denies};
    const char *problem = prefix_parse(&rule.prefix, text);

    if (!problem && bytes_append(&collector->rules, &rule, sizeof(rule)) < 0)
        return "out of memory";
    return problem;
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

static void add_words(struct collector *collector, const char *path, const char *text, bool denies)
{
    struct source *source = collector->loader->source;
    unsigned last_error = source->error_count + MOST_ERRORS_PER_FILE;

    for (unsigned line = 1; *text && source->error_count < last_error;) {
        size_t length = strcspn(text, SEPARATORS COMMENT_MARKS);
        char word[64];
        char message[TEXT_LINE_SIZE];

        if (strchr(COMMENT_MARKS, *text)) {
            text += strcspn(text, "\r\n");
        } else if (length == 0) {
            line += text_file_ends_line(text++);
        } else {
            snprintf(word, sizeof(word), "%.*s", (int)MIN(length, sizeof(word)), text);
            const char *problem = add_rule(collector, word, denies);
            if (problem) {
                text_print(message, "\"%s\": %s", word, problem);
                source_error_in(source, path, line, message);
            }
            text += problem ? strcspn(text, "\r\n") : length;
        }
    }
}

static void add_file(struct collector *collector, const struct config_text *name, bool denies)
{
    struct source *source = collector->loader->source;
    size_t room = TEXT_FILE_MAX_SIZE;
    char path[PATH_MAX];
    char *text = NULL;

    if (!name->text)
        return;
    const char *problem = source_resolve(source, name->line, name->text, path)
                              ? text_file_read(path, false, &room, &text)
                              : "the path is too long";
    if (problem)
        source_error(source, name->line, "listeners.%s.%s_file = \"%s\": cannot read %s: %s",
                     collector->listener->name.text, denies ? "deny" : "allow", name->text, path,
                     problem);
    else
        add_words(collector, path, text, denies);
    free(text);
}

static struct rule_list finish(struct collector *collector)
{
    size_t count = collector->rules.length / sizeof(struct rule);
    struct rule *items = loader_allocate(collector->loader, count, sizeof(struct rule));

    if (items && count > 0)
        memcpy(items, bytes_front(&collector->rules), collector->rules.length);
    bytes_clear(&collector->rules);
    return (struct rule_list){items, items ? count : 0};
}

void load_rules(struct loader *loader, struct listener_config *listener)
{
    struct collector collector = {.loader = loader, .listener = listener};

    add_list(&collector, &listener->require_proxy_from, false);
    listener->proxy_rules = finish(&collector);
    add_list(&collector, &listener->allow, false);
    add_list(&collector, &listener->deny, true);
    add_file(&collector, &listener->allow_file, false);
    add_file(&collector, &listener->deny_file, true);
    listener->access_rules = finish(&collector);
}
