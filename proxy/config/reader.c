#include "config/reader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/values.h"

#define PATH_SIZE 256

struct reader {
    struct config *config;
    struct source *source;
    char path[PATH_SIZE]; /* of the setting being read, as in pools.web.backends[0] */
};

static void read_group(struct reader *reader, const struct schema *schema,
                       const config_setting_t *group, char *target);

PRINTF_LIKE(3)
static void complain(struct reader *reader, const config_setting_t *node, const char *format, ...)
{
    char message[TEXT_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    text_format(message, format, arguments);
    va_end(arguments);
    source_error(reader->source, config_setting_source_line(node), "%s%s", reader->path, message);
}

/* Extends the path, and returns where to cut it to go back. */
static char *enter(struct reader *reader, const char *name)
{
    size_t used = strlen(reader->path);

    snprintf(reader->path + used, PATH_SIZE - used, "%s%s", used ? "." : "", name);
    return reader->path + used;
}

static char *enter_item(struct reader *reader, unsigned index)
{
    size_t used = strlen(reader->path);

    snprintf(reader->path + used, PATH_SIZE - used, "[%u]", index);
    return reader->path + used;
}

static void *allocate(struct reader *reader, const config_setting_t *node, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof(*allocation) + size);

    if (!allocation) {
        complain(reader, node, ": out of memory");
        reader->source->out_of_memory = true;
        return NULL;
    }
    allocation->next = reader->config->allocations;
    reader->config->allocations = allocation;
    return allocation->data;
}

static void store_text(struct reader *reader, const config_setting_t *node, const char *text,
                       void *field)
{
    size_t size = strlen(text) + 1;
    char *copy = allocate(reader, node, size);

    if (copy)
        *(struct config_text *)field =
            (struct config_text){memcpy(copy, text, size), config_setting_source_line(node)};
}

/* Returns NULL, or the remedy. */
static const char *check_text(const struct setting *setting, const char *text)
{
    struct endpoint endpoint;

    if (setting->type == SETTING_TEXT)
        return *text ? NULL : "it must not be empty";
    const char *problem = endpoint_parse(&endpoint, text);
    if (!problem && setting->type == SETTING_ADDRESS && !endpoint.host[0])
        return "the host is missing; write host:port, as in 127.0.0.1:8080";
    return problem;
}

static void store_value(struct reader *reader, const struct setting *setting,
                        const config_setting_t *node, const char *text, void *field)
{
    const struct config_words *words = &reader->config->words;
    char expected[VALUE_TEXT_SIZE];

    if (!value_is_number(setting->type)) {
        const char *problem = check_text(setting, text);

        if (problem)
            complain(reader, node, " = \"%.300s\": %s", text, problem);
        else
            store_text(reader, node, text, field);
    } else if (!value_parse(setting, words, text, field)) {
        value_describe(setting, words, expected);
        complain(reader, node, " = \"%.300s\": write %s", text, expected);
    }
}

/* Every value goes through its text, so that a number may also come from the environment. */
static const char *text_of(const config_setting_t *node, char text[VALUE_TEXT_SIZE])
{
    if (config_setting_type(node) == CONFIG_TYPE_STRING)
        return config_setting_get_string(node);
    if (config_setting_type(node) == CONFIG_TYPE_BOOL)
        return config_setting_get_bool(node) ? "true" : "false";
    if (config_setting_type(node) == CONFIG_TYPE_FLOAT)
        snprintf(text, VALUE_TEXT_SIZE, "%f", config_setting_get_float(node));
    else
        snprintf(text, VALUE_TEXT_SIZE, "%lld", config_setting_get_int64(node));
    return text;
}

static const char *trim(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static void read_value(struct reader *reader, const struct setting *setting,
                       const config_setting_t *node, void *field)
{
    char number[VALUE_TEXT_SIZE];
    char problem[VALUE_TEXT_SIZE];

    if (config_setting_is_aggregate(node)) {
        complain(reader, node, " is a %s: write a single value",
                 config_setting_is_group(node) ? "group" : "list");
        return;
    }
    const char *written = text_of(node, number);
    char *text = value_expand(written, problem);
    if (text)
        store_value(reader, setting, node, setting->type == SETTING_TEXT ? text : trim(text),
                    field);
    else
        complain(reader, node, " = \"%.300s\": %s", written, problem);
    free(text);
}

static bool expect_group(struct reader *reader, const config_setting_t *node)
{
    char number[VALUE_TEXT_SIZE];

    if (config_setting_is_group(node))
        return true;
    if (config_setting_is_aggregate(node))
        complain(reader, node, " is a list: write a group, as in { name = value; }");
    else
        complain(reader, node, " = \"%.300s\": write a group, as in { name = value; }",
                 text_of(node, number));
    return false;
}

static void apply_default(struct reader *reader, const struct setting *setting,
                          const config_setting_t *parent, char *target)
{
    if (setting->fallback)
        store_value(reader, setting, parent, setting->fallback, target + setting->offset);
    else if (setting->example)
        complain(reader, parent, " is missing: add it, as in %s = %s;", setting->name,
                 setting->example);
}

static void read_item(struct reader *reader, const struct setting *list,
                      const config_setting_t *node, char *item)
{
    const struct schema *schema = list->schema;

    if (list->type == SETTING_NAMED) {
        store_text(reader, node, config_setting_name(node), item);
        if (expect_group(reader, node))
            read_group(reader, schema, node, item);
    } else if (config_setting_is_group(node) && schema->count > 1) {
        read_group(reader, schema, node, item);
    } else {
        read_value(reader, schema->settings, node, item + schema->settings->offset);
        for (size_t index = 1; index < schema->count; index++)
            apply_default(reader, &schema->settings[index], node, item);
    }
}

static void read_items(struct reader *reader, const struct setting *setting,
                       const config_setting_t *node, void *field)
{
    bool named = setting->type == SETTING_NAMED;
    bool lone = !named && !config_setting_is_list(node);
    size_t size = setting->schema->struct_size;

    if (named && !expect_group(reader, node))
        return;
    unsigned count = lone ? 1 : (unsigned)config_setting_length(node);
    if (count == 0) {
        complain(reader, node, " is empty: give at least one, as in %s = %s;", setting->name,
                 setting->example);
        return;
    }
    char *items = allocate(reader, node, count * size);
    if (!items)
        return;
    memcpy(field, &(struct config_list){items, count}, sizeof(struct config_list));
    if (lone) {
        read_item(reader, setting, node, items);
        return;
    }
    for (unsigned index = 0; index < count; index++) {
        const config_setting_t *item = config_setting_get_elem(node, index);
        char *back = named ? enter(reader, config_setting_name(item)) : enter_item(reader, index);

        read_item(reader, setting, item, items + index * size);
        *back = '\0';
    }
}

static void read_setting(struct reader *reader, const struct setting *setting,
                         const config_setting_t *node, void *field)
{
    if (!setting->schema) {
        read_value(reader, setting, node, field);
    } else if (setting->type != SETTING_GROUP) {
        read_items(reader, setting, node, field);
    } else if (expect_group(reader, node)) {
        char *group = allocate(reader, node, setting->schema->struct_size);

        memcpy(field, &group, sizeof(group));
        if (group)
            read_group(reader, setting->schema, node, group);
    }
}

static void complain_of_name(struct reader *reader, const struct schema *schema,
                             const config_setting_t *node)
{
    struct suggestion suggestion = {.typed = config_setting_name(node)};
    char known[TEXT_LINE_SIZE] = "";
    size_t used = 0;

    for (size_t index = 0; index < schema->count && used < sizeof(known); index++) {
        suggestion_offer(&suggestion, schema->settings[index].name);
        used += (size_t)snprintf(known + used, sizeof(known) - used, "%s%s", used ? ", " : "",
                                 schema->settings[index].name);
    }
    if (suggestion.nearest)
        complain(reader, node, ": unknown setting; did you mean %s?", suggestion.nearest);
    else
        complain(reader, node, ": unknown setting; here you can set %s", known);
}

static void read_group(struct reader *reader, const struct schema *schema,
                       const config_setting_t *group, char *target)
{
    for (unsigned index = 0; index < (unsigned)config_setting_length(group); index++) {
        const config_setting_t *node = config_setting_get_elem(group, index);
        const struct setting *setting = schema_find(schema, config_setting_name(node));
        char *back = enter(reader, config_setting_name(node));

        if (setting)
            read_setting(reader, setting, node, target + setting->offset);
        else
            complain_of_name(reader, schema, node);
        *back = '\0';
    }
    for (size_t index = 0; index < schema->count; index++) {
        const struct setting *setting = &schema->settings[index];
        char *back = enter(reader, setting->name);

        if (!config_setting_get_member(group, setting->name))
            apply_default(reader, setting, group, target);
        *back = '\0';
    }
}

void config_read_settings(struct config *config, struct source *source,
                          const config_setting_t *root)
{
    struct reader reader = {.config = config, .source = source};

    read_group(&reader, &config_schema, root, (char *)config);
}
