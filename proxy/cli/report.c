#include "cli/report.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/text.h"

#define MAX_COLUMNS 16

static bool is_table(const json_t *value)
{
    return json_is_object(json_array_get(value, 0));
}

static void append(char cell[TEXT_LINE_SIZE], const char *separator, const char *text)
{
    char before[TEXT_LINE_SIZE];

    memcpy(before, cell, strlen(cell) + 1);
    text_print(cell, "%s%s%s", before, *before ? separator : "", text);
}

/* Within an object, texts speak for themselves, counts get their names, and zeroes are left out. */
static void format_cell(json_t *value, char cell[TEXT_LINE_SIZE])
{
    char part[TEXT_LINE_SIZE];
    const char *name;
    json_t *member;
    size_t index;

    text_print(cell, "%s", json_is_string(value) ? json_string_value(value) : "");
    if (json_is_integer(value))
        text_print(cell, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    json_array_foreach (value, index, member) {
        format_cell(member, part);
        append(cell, ", ", part);
    }
    json_object_foreach (value, name, member) {
        if (json_is_string(member))
            append(cell, ": ", json_string_value(member));
        if (json_integer_value(member) != 0) {
            text_print(part, "%s=%" JSON_INTEGER_FORMAT, name, json_integer_value(member));
            append(cell, " ", part);
        }
    }
    if (!*cell)
        text_print(cell, "-");
}

/* Widens the columns to fit the row, or its heading, and prints it if asked to. */
static void lay_out_row(json_t *row, bool heading, int widths[MAX_COLUMNS], bool print)
{
    size_t count = MIN(json_object_size(row), MAX_COLUMNS);
    void *member = json_object_iter(row);

    for (size_t column = 0; column < count; column++, member = json_object_iter_next(row, member)) {
        char cell[TEXT_LINE_SIZE];

        if (heading)
            text_print(cell, "%s", json_object_iter_key(member));
        else
            format_cell(json_object_iter_value(member), cell);
        for (char *letter = cell; heading && *letter; letter++)
            *letter = (char)toupper(*letter);
        widths[column] = MAX(widths[column], (int)strlen(cell));
        if (print)
            printf("  %-*s", column + 1 < count ? widths[column] : 0, cell);
    }
    if (print)
        putchar('\n');
}

static json_t *inner_table(json_t *row)
{
    const char *name;
    json_t *member;

    json_object_foreach (row, name, member)
        if (is_table(member))
            return member;
    return NULL;
}

static void print_table(const char *title, json_t *rows)
{
    int widths[MAX_COLUMNS] = {0};
    char line[TEXT_LINE_SIZE];
    json_t *row;
    size_t index;

    if (inner_table(json_array_get(rows, 0))) {
        json_array_foreach (rows, index, row) {
            text_print(line, "%s", title);
            append(line, ": ", json_string_value(json_object_get(row, "name")) ?: "");
            print_table(line, inner_table(row));
        }
        return;
    }
    text_print(line, "%s", title);
    printf("\n%s\n", line);
    for (int print = 0; print < 2; print++) {
        lay_out_row(json_array_get(rows, 0), true, widths, print);
        json_array_foreach (rows, index, row)
            lay_out_row(row, false, widths, print);
    }
}

void report_print(json_t *reply)
{
    char label[TEXT_LINE_SIZE];
    char cell[TEXT_LINE_SIZE];
    const char *name;
    json_t *member;

    json_object_foreach (reply, name, member) {
        if (is_table(member))
            continue;
        text_print(label, "%s", name);
        format_cell(member, cell);
        printf("%-18s %s\n", label, cell);
    }
    json_object_foreach (reply, name, member)
        if (is_table(member))
            print_table(name, member);
}
