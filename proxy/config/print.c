/* Writes a loaded config back as text, by walking the schema. */
#include <ctype.h>
#include <string.h>

#include "config/values.h"

#define INDENT 2

/* The state of config_print(). */
struct printer {
    const struct config_words *words;
    FILE *output;
    int indent;
    bool is_inheriting; /* within a group that leaves the rest to its listener */
};

static void print_group(struct printer *printer, const struct schema *schema, const char *group);

static void print_text(FILE *output, const char *text)
{
    fputc('"', output);
    for (const char *next = text; *next; next++) {
        if (strncmp(next, "${", 2) == 0)
            fputs("$$", output);
        else if (!isprint((unsigned char)*next))
            fprintf(output, "\\x%02x", (unsigned char)*next);
        else
            fprintf(output, "%s%c", *next == '"' || *next == '\\' ? "\\" : "", *next);
    }
    fputc('"', output);
}

static void print_braced(struct printer *printer, const struct schema *schema, const char *group)
{
    fputs("{\n", printer->output);
    printer->indent += INDENT;
    print_group(printer, schema, group);
    printer->indent -= INDENT;
    fprintf(printer->output, "%*s}", printer->indent, "");
}

static void print_value(struct printer *printer, const struct setting *setting, const void *field)
{
    char text[VALUE_TEXT_SIZE];

    if (!setting_is_number(setting->type)) {
        print_text(printer->output,
                   setting->is_secret ? CONFIG_MASK : ((const struct config_text *)field)->text);
        return;
    }
    value_format(setting, printer->words, *(const int64_t *)field, text);
    fputs(text, printer->output);
}

static void print_items(struct printer *printer, const struct setting *setting, const void *field)
{
    const struct schema *schema = setting->schema;
    bool named = setting->type == SETTING_NAMED;
    struct config_list list;

    memcpy(&list, field, sizeof(list));
    fputs(named ? "{\n" : "(\n", printer->output);
    printer->indent += INDENT;
    for (size_t index = 0; index < list.count; index++) {
        const void *item = (const char *)list.items + index * schema->struct_size;

        fprintf(printer->output, "%*s", printer->indent, "");
        if (named)
            fprintf(printer->output, "%s = ", ((const struct config_text *)item)->text);
        if (schema->count == 1)
            print_value(printer, schema->settings, item);
        else
            print_braced(printer, schema, item);
        fputs(named ? ";\n" : index + 1 < list.count ? ",\n" : "\n", printer->output);
    }
    printer->indent -= INDENT;
    fprintf(printer->output, "%*s%c", printer->indent, "", named ? '}' : ')');
}

static void print_setting(struct printer *printer, const struct setting *setting, const void *field)
{
    const struct pool_reference *pool = field;
    const void *content = field;

    /* Every field but a number begins with a pointer, which is NULL if it was not set. */
    if (!setting_is_number(setting->type))
        memcpy(&content, field, sizeof(content));
    if (!content) {
        bool is_off = setting->by_default || printer->is_inheriting;

        fprintf(printer->output, is_off ? "%*s%s = \"off\";\n" : "%*s# %s: none\n", printer->indent,
                "", setting->name);
        return;
    }
    fprintf(printer->output, "%*s%s = ", printer->indent, "", setting->name);
    if (setting->type == SETTING_POOL && pool->inline_pool)
        print_braced(printer, setting->schema, (const char *)pool->inline_pool);
    else if (!setting->schema || setting->type == SETTING_POOL)
        print_value(printer, setting, field);
    else if (setting->type == SETTING_GROUP)
        print_braced(printer, setting->schema, content);
    else
        print_items(printer, setting, field);
    fputs(";\n", printer->output);
}

static void print_group(struct printer *printer, const struct schema *schema, const char *group)
{
    bool was_inheriting = printer->is_inheriting;

    for (const struct setting *row = schema->settings; row < schema->settings + schema->count;
         row++) {
        printer->is_inheriting = was_inheriting || row->is_inherited;
        if (printer->is_inheriting && !setting_is_given(schema, row, group))
            fprintf(printer->output, "%*s# %s: the listener's\n", printer->indent, "", row->name);
        else if (!row->is_defaults)
            print_setting(printer, row, group + row->offset);
    }
    printer->is_inheriting = was_inheriting;
}

void config_print(const struct config *config, FILE *output)
{
    struct printer printer = {.words = &config->words, .output = output};

    print_group(&printer, &config_schema, (const char *)config);
}
