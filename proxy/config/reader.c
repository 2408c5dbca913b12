/* Walks libconfig's tree and the schema side by side. */
#include "config/reader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/advice.h"
#include "config/preprocessor.h"
#include "config/values.h"

#define PATH_SIZE 256
#define LISTENERS "listeners."

/* Where in the tree the walk is. */
struct reader {
    struct loader *loader;
    bool in_defaults;
    char path[PATH_SIZE]; /* of the setting being read, as in pools.web.backends[0] */
};

static void read_group(struct reader *reader, const struct schema *schema,
                       const config_setting_t *group, char *target, const char *defaults);

PRINTF_LIKE(3)
static void complain(struct reader *reader, const config_setting_t *node, const char *format, ...)
{
    char message[TEXT_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    text_format(message, format, arguments);
    va_end(arguments);
    source_error(reader->loader->source, config_setting_source_line(node), "%s%s", reader->path,
                 message);
}

static void complain_of_value(struct reader *reader, const struct setting *setting,
                              const config_setting_t *node, const char *text, const char *problem)
{
    complain(reader, node, " = \"%.300s\": %s", setting->is_secret ? CONFIG_MASK : text, problem);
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

static void store_text(struct reader *reader, const config_setting_t *node, const char *text,
                       void *field)
{
    *(struct config_text *)field = (struct config_text){loader_copy_text(reader->loader, text),
                                                        config_setting_source_line(node)};
}

/* As in 10,000 or 1,5s. */
static bool has_separator(const char *text)
{
    const char *after = text + strspn(text, DIGITS);

    return after > text && *after && strchr(",_' ", *after) && isdigit((unsigned char)after[1]);
}

static void store_value(struct reader *reader, const struct setting *setting,
                        const config_setting_t *node, const char *text, void *field)
{
    const struct config_words *words = &reader->loader->config->words;
    char expected[VALUE_TEXT_SIZE];
    int64_t number;

    if (!setting_is_number(setting->type)) {
        const char *problem = setting_check_text(setting, text);

        if (problem)
            complain_of_value(reader, setting, node, text, problem);
        else
            store_text(reader, node, text, field);
    } else if (value_parse(setting, words, text, &number)) {
        *(int64_t *)field = number;
    } else {
        value_describe(setting, words, expected);
        complain(reader, node, " = \"%.300s\": %swrite %s", text,
                 has_separator(text) ? "a number has no separators, and a point before a fraction; "
                                     : "",
                 expected);
    }
}

/* Every value goes through its text, so that a number may also come from the environment. */
static const char *text_of(const config_setting_t *node, char text[VALUE_TEXT_SIZE])
{
    if (config_setting_type(node) == CONFIG_TYPE_STRING)
        return config_setting_get_string(node);
    if (config_setting_type(node) == CONFIG_TYPE_BOOL)
        return config_setting_get_bool(node) ? "true" : "false";
    if (config_setting_type(node) != CONFIG_TYPE_FLOAT) {
        snprintf(text, VALUE_TEXT_SIZE, "%lld", config_setting_get_int64(node));
        return text;
    }
    snprintf(text, VALUE_TEXT_SIZE, "%f", config_setting_get_float(node));
    for (char *last = text + strlen(text) - 1; *last == '0' && last[-1] != '.'; last--)
        *last = '\0'; /* min_version = 1.3 is a word */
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
    if (!setting_is_number(setting->type) && config_setting_type(node) == CONFIG_TYPE_BOOL) {
        complain(reader, node, " = %s: write a text in double quotes%s", written,
                 setting->may_be_off ? ", or \"off\"" : "");
        return;
    }
    struct text_buffer value = {0};
    if (value_expand(written, &value, problem))
        store_value(reader, setting, node,
                    setting->type == SETTING_TEXT ? value.text : trim(value.text), field);
    else if (value.has_failed)
        loader_run_out(reader->loader);
    else
        complain_of_value(reader, setting, node, written, problem);
    text_buffer_clear(&value);
}

static bool expect_group(struct reader *reader, const config_setting_t *node)
{
    char number[VALUE_TEXT_SIZE];

    if (config_setting_is_group(node))
        return true;
    if (config_setting_is_aggregate(node))
        complain(reader, node, " is a list: write a group, as in { name = value; }");
    else /* in place of a step, the text may be a secret */
        complain(reader, node, " = \"%.300s\": write a group, as in { name = value; }",
                 strstr(reader->path, ".steps") ? CONFIG_MASK : text_of(node, number));
    return false;
}

static void apply_default(struct reader *reader, const struct setting *setting,
                          const config_setting_t *parent, char *target, const char *defaults);

static void make_default_group(struct reader *reader, const struct schema *schema,
                               const config_setting_t *parent, void *field)
{
    char *group = loader_allocate(reader->loader, 1, schema->struct_size);

    for (size_t index = 0; group && index < schema->count; index++)
        apply_default(reader, &schema->settings[index], parent, group, NULL);
    memcpy(field, &group, sizeof(group));
}

/* `defaults` is a struct of the same kind as `target`, or NULL. */
static void apply_default(struct reader *reader, const struct setting *setting,
                          const config_setting_t *parent, char *target, const char *defaults)
{
    static const struct pool_reference unset;
    char *field = target + setting->offset;

    if (defaults)
        memcpy(field, defaults + setting->offset, setting_size(setting));
    else if (setting->by_default && setting->schema)
        make_default_group(reader, setting->schema, parent, field);
    else if (setting->by_default)
        store_value(reader, setting, parent, setting->by_default, field);
    if (setting->example && !reader->in_defaults &&
        memcmp(field, &unset, setting_size(setting)) == 0)
        complain(reader, parent, " is missing: add it, as in %s = %s;", setting->name,
                 setting->example);
}

static void apply_defaults_from(struct reader *reader, const struct schema *schema, size_t first,
                                const config_setting_t *node, char *target, const char *defaults)
{
    for (const struct setting *setting = schema->settings + first;
         setting < schema->settings + schema->count; setting++) {
        char *back = enter(reader, setting->name);

        if (!config_setting_is_group(node) || !config_setting_get_member(node, setting->name))
            apply_default(reader, setting, node, target, defaults);
        *back = '\0';
    }
}

static const char *defaults_of(const struct reader *reader, const struct schema *schema)
{
    return schema->defaults ? schema->defaults(reader->loader->config) : NULL;
}

/* Reads a group and names it: a listener or a named pool by its own name, and anything else, such
 * as a route, by its path. */
static void read_named(struct reader *reader, const struct schema *schema,
                       const config_setting_t *node, char *target, bool has_name)
{
    bool in_listener = strncmp(reader->path, LISTENERS, strlen(LISTENERS)) == 0;
    const char *place = reader->path + (in_listener ? strlen(LISTENERS) : 0);

    if (has_name && strlen(config_setting_name(node)) > LONGEST_NAME)
        complain(reader, node, ": a name may have 128 bytes at most");
    if (schema->is_named)
        store_text(reader, node, has_name ? config_setting_name(node) : place, target);
    if (expect_group(reader, node))
        read_group(reader, schema, node, target, defaults_of(reader, schema));
}

static void read_item(struct reader *reader, const struct setting *list,
                      const config_setting_t *node, char *item)
{
    const struct schema *schema = list->schema;

    if (!schema->has_short_form || (config_setting_is_group(node) && schema->count > 1)) {
        read_named(reader, schema, node, item, list->type == SETTING_NAMED);
        return;
    }
    read_value(reader, schema->settings, node, item + schema->settings->offset);
    apply_defaults_from(reader, schema, 1, node, item, NULL);
}

static bool is_fold(const config_setting_t *node)
{
    return config_setting_name(node) && config_setting_name(node)[0] == FOLD_MARK;
}

/* Whether the node is a later part of the group of that name. */
static bool is_part_of(const config_setting_t *node, const char *name)
{
    const char *own = config_setting_name(node);

    return strncmp(own, name, strlen(name)) == 0 && own[strlen(name)] == PART_MARK;
}

/* Gives the parts of `listeners` or `pools` in turn, from `*index` on, and then NULL. */
static const config_setting_t *next_part(const struct reader *reader, const struct setting *setting,
                                         unsigned *index)
{
    const config_setting_t *node;

    while (setting->type == SETTING_NAMED &&
           (node = config_setting_get_elem(reader->loader->root, (*index)++)))
        if (is_part_of(node, setting->name))
            return node;
    return NULL;
}

static size_t count_items(const config_setting_t *node)
{
    const config_setting_t *item;
    size_t count = 0;

    for (unsigned index = 0; (item = config_setting_get_elem(node, index)); index++)
        count += is_fold(item) ? count_items(item) : 1;
    return count;
}

static void append_items(struct reader *reader, const struct setting *setting,
                         const config_setting_t *node, struct config_list *list)
{
    const config_setting_t *item;

    for (unsigned index = 0; (item = config_setting_get_elem(node, index)); index++) {
        if (is_fold(item)) {
            append_items(reader, setting, item, list);
            continue;
        }
        char *back = setting->type == SETTING_NAMED ? enter(reader, config_setting_name(item))
                                                    : enter_item(reader, index);
        read_item(reader, setting, item,
                  (char *)list->items + list->count++ * setting->schema->struct_size);
        *back = '\0';
    }
}

static int compare_names(const void *first_name, const void *second_name)
{
    const struct config_text *first = first_name;
    const struct config_text *second = second_name;
    int order = strcmp(first->text, second->text);

    return order ? order : (first->line > second->line) - (first->line < second->line);
}

/* libconfig sees a repeated name only within one fold. */
static void check_names(struct reader *reader, const struct config_list *list, size_t item_size)
{
    struct config_text *names = loader_allocate(reader->loader, list->count, sizeof(*names));

    if (reader->loader->out_of_memory)
        return;
    for (size_t index = 0; index < list->count; index++)
        memcpy(&names[index], (const char *)list->items + index * item_size, sizeof(*names));
    qsort(names, list->count, sizeof(*names), compare_names);
    for (size_t index = 1; index < list->count; index++) {
        struct source *source = reader->loader->source;
        const char *other = source_path(source, names[index - 1].line);
        bool is_elsewhere = strcmp(other, source_path(source, names[index].line)) != 0;

        if (strcmp(names[index - 1].text, names[index].text) == 0)
            source_error(source, names[index].line, "%s.%s is set twice%s%s; remove one",
                         reader->path, names[index].text, is_elsewhere ? ", also in " : "",
                         is_elsewhere ? other : "");
    }
}

static void read_items(struct reader *reader, const struct setting *setting,
                       const config_setting_t *node, void *field)
{
    bool named = setting->type == SETTING_NAMED;
    bool lone = !named && !config_setting_is_list(node);

    if (named && !expect_group(reader, node))
        return;
    size_t count = lone ? 1 : count_items(node);
    const config_setting_t *part;
    for (unsigned index = 0; (part = next_part(reader, setting, &index));)
        count += expect_group(reader, part) ? count_items(part) : 0;
    /* An empty `allow` could mean nobody or everybody. */
    if (count == 0 && (!named || setting->example))
        complain(reader, node, " is empty: give at least one%s",
                 setting->may_be_off ? ", or write \"off\"" : "");
    struct config_list list = {loader_allocate(reader->loader, count, setting->schema->struct_size),
                               lone};
    if (!list.items)
        return;
    if (lone)
        read_item(reader, setting, node, list.items);
    else
        append_items(reader, setting, node, &list);
    for (unsigned index = 0; (part = next_part(reader, setting, &index));)
        if (config_setting_is_group(part))
            append_items(reader, setting, part, &list);
    if (named)
        check_names(reader, &list, setting->schema->struct_size);
    memcpy(field, &list, sizeof(list));
}

static struct pool_config *add_inline_pool(struct loader *loader, struct pool_reference *reference)
{
    struct pool_config *pool = loader_allocate(loader, 1, sizeof(*pool));

    if (pool) {
        pool->next_inline = loader->inline_pools;
        loader->inline_pools = pool;
    }
    reference->inline_pool = pool;
    return pool;
}

static void read_pool(struct reader *reader, const struct setting *setting,
                      const config_setting_t *node, struct pool_reference *reference)
{
    if (!config_setting_is_group(node)) {
        read_value(reader, setting, node, &reference->name);
    } else if (add_inline_pool(reader->loader, reference)) {
        read_named(reader, setting->schema, node, (char *)reference->inline_pool, false);
        reference->name = reference->inline_pool->name;
    }
}

/* A group's settings fall back one by one to those of the same group in the defaults. */
static void read_inner_group(struct reader *reader, const struct setting *setting,
                             const config_setting_t *node, void *field, const char *default_field)
{
    char *group = expect_group(reader, node)
                      ? loader_allocate(reader->loader, 1, setting->schema->struct_size)
                      : NULL;
    const char *defaults = NULL;

    if (default_field)
        memcpy(&defaults, default_field, sizeof(defaults));
    memcpy(field, &group, sizeof(group));
    if (group)
        read_group(reader, setting->schema, node, group, defaults);
}

static bool is_switched_off(struct reader *reader, const struct setting *setting,
                            const config_setting_t *node)
{
    char problem[VALUE_TEXT_SIZE];

    if (!setting->may_be_off || setting_is_number(setting->type) ||
        config_setting_type(node) != CONFIG_TYPE_STRING)
        return false;
    struct text_buffer value = {0};
    bool off = value_expand(config_setting_get_string(node), &value, problem) &&
               strcasecmp(value.text, "off") == 0;
    if (value.has_failed)
        loader_run_out(reader->loader);
    text_buffer_clear(&value);
    return off;
}

static void read_setting(struct reader *reader, const struct setting *setting,
                         const config_setting_t *node, char *target, const char *defaults)
{
    void *field = target + setting->offset;
    char *back = enter(reader, setting->name);
    bool was_in_defaults = reader->in_defaults;

    reader->in_defaults = setting->is_defaults;
    if (is_switched_off(reader, setting, node))
        memset(field, 0, setting_size(setting));
    else if (!setting->schema)
        read_value(reader, setting, node, field);
    else if (setting->type == SETTING_POOL)
        read_pool(reader, setting, node, field);
    else if (setting->type == SETTING_GROUP)
        read_inner_group(reader, setting, node, field,
                         defaults ? defaults + setting->offset : NULL);
    else
        read_items(reader, setting, node, field);
    reader->in_defaults = was_in_defaults;
    *back = '\0';
}

static void complain_of_name(struct reader *reader, const struct schema *schema,
                             const config_setting_t *node)
{
    char *back = enter(reader, config_setting_name(node));
    char advice[TEXT_LINE_SIZE];

    advise_on_name(schema, config_setting_name(node), advice);
    complain(reader, node, ": unknown setting; %s", advice);
    *back = '\0';
}

static bool is_part(const struct reader *reader, const config_setting_t *group,
                    const config_setting_t *node)
{
    return group == reader->loader->root &&
           (is_part_of(node, "listeners") || is_part_of(node, "pools"));
}

static void read_group(struct reader *reader, const struct schema *schema,
                       const config_setting_t *group, char *target, const char *defaults)
{
    const config_setting_t *node;

    for (const struct setting *setting = schema->settings;
         setting < schema->settings + schema->count; setting++)
        if (setting->is_defaults && (node = config_setting_get_member(group, setting->name)))
            read_setting(reader, setting, node, target, defaults);
    for (unsigned index = 0; (node = config_setting_get_elem(group, index)); index++) {
        const struct setting *setting = schema_find(schema, config_setting_name(node));

        /* No schema has enough settings to fill a fold, so one here follows unknown names. */
        if (!setting && !is_fold(node) && !is_part(reader, group, node))
            complain_of_name(reader, schema, node);
        else if (setting && !setting->is_defaults)
            read_setting(reader, setting, node, target, defaults);
        if (setting && schema->notes_given)
            *(uint64_t *)(void *)(target + schema->given_offset) |= UINT64_C(1)
                                                                    << (setting - schema->settings);
    }
    apply_defaults_from(reader, schema, 0, group, target, defaults);
}

void load_settings(struct loader *loader)
{
    struct reader reader = {.loader = loader};

    read_group(&reader, &config_schema, loader->root, (char *)loader->config, NULL);
}

void load_setting(struct loader *loader, const char *name)
{
    struct reader reader = {.loader = loader};
    const struct setting *setting = schema_find(&config_schema, name);
    const config_setting_t *node = config_setting_get_member(loader->root, name);

    if (node)
        read_setting(&reader, setting, node, (char *)loader->config, NULL);
    else
        apply_default(&reader, setting, loader->root, (char *)loader->config, NULL);
}

void load_default_pool(struct loader *loader, struct pool_reference *reference,
                       const struct config_text *owner)
{
    struct reader reader = {.loader = loader};
    struct pool_config *pool = add_inline_pool(loader, reference);
    char name[PATH_SIZE];

    if (!pool)
        return;
    for (size_t index = 0; index < pool_schema.count; index++)
        apply_default(&reader, &pool_schema.settings[index], loader->root, (char *)pool,
                      defaults_of(&reader, &pool_schema));
    memset(&pool->backends, 0, sizeof(pool->backends));
    snprintf(name, sizeof(name), "%s.pool", owner->text);
    pool->name = (struct config_text){loader_copy_text(loader, name), owner->line};
    reference->name = pool->name;
}
