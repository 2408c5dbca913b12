/* Lays out any reply by the shape of its JSON, so a new command needs no printing code. */
#include "cli/report.h"

#include <ctype.h>
#include <string.h>

#define MAX_COLUMNS 24

/* Members that are too much for a row, or are part of another's cell; --json has them. */
static const char *const details[] = {"endings",
                                      "connect_seconds",
                                      "duration_seconds",
                                      "pipes_open",
                                      "pipes_lent",
                                      "buffers_lent",
                                      "backends",
                                      "unresolved",
                                      "route_pools",
                                      "full",
                                      "fallback",
                                      "original_destination",
                                      "unavailable_seconds",
                                      "backup",
                                      "failing_seconds",
                                      "outgoing_address",
                                      "weight_is_set",
                                      "state_seconds",
                                      "last_failure_seconds"};

static bool is_table(const json_t *value)
{
    return json_is_object(json_array_get(value, 0));
}

double report_sum(json_t *value)
{
    double sum = json_number_value(value);
    const char *name;
    json_t *member;

    json_object_foreach (value, name, member)
        sum += json_number_value(member);
    return sum;
}

static void append(char cell[TEXT_LINE_SIZE], const char *separator, const char *text)
{
    char before[TEXT_LINE_SIZE];

    memcpy(before, cell, strlen(cell) + 1);
    text_print(cell, "%s%s%s", before, *before ? separator : "", text);
}

static void format_bytes(double bytes, char cell[TEXT_LINE_SIZE])
{
    const char *unit = " kMGTPE";

    for (; bytes >= 1000 && unit[1]; unit++)
        bytes /= 1000;
    text_print(cell, *unit == ' ' ? "%.0f" : "%.1f%c", bytes, *unit);
}

/* Within an object, texts speak for themselves, counts get their names, and zeroes are left out. */
static void format_members(json_t *value, char cell[TEXT_LINE_SIZE])
{
    char part[TEXT_LINE_SIZE];
    const char *name;
    json_t *member;
    size_t index;

    json_array_foreach (value, index, member) {
        report_format(member, "", part);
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
}

/* Writes a duration in its two largest units, as in 2h05m. */
static void format_age(double seconds, char cell[TEXT_LINE_SIZE])
{
    long whole = (long)CLAMP(seconds, 0, 1e15);

    if (whole < 60)
        text_print(cell, "%lds", whole);
    else if (whole < 3600)
        text_print(cell, "%ldm%02lds", whole / 60, whole % 60);
    else if (whole < 86400)
        text_print(cell, "%ldh%02ldm", whole / 3600, whole / 60 % 60);
    else
        text_print(cell, "%ldd%02ldh", whole / 86400, whole / 3600 % 24);
}

/* One leg of a session, as in "rtt=0.25ms retrans=2 sendq=131.0k". Zeroes are left out. */
static void format_leg(json_t *leg, char cell[TEXT_LINE_SIZE])
{
    static const char *const labels[][2] = {
        {"retransmissions", "retrans"}, {"send_queue", "sendq"}, {"receive_queue", "recvq"}};
    const json_t *round_trip = json_object_get(leg, "rtt_seconds");
    char figure[TEXT_LINE_SIZE];
    char part[TEXT_LINE_SIZE];

    if (json_is_number(round_trip))
        text_print(cell, "rtt=%.2fms", json_number_value(round_trip) * 1e3);
    for (size_t index = 0; index < ARRAY_SIZE(labels); index++) {
        double value = json_number_value(json_object_get(leg, labels[index][0]));

        format_bytes(value, figure);
        text_print(part, "%s=%s", labels[index][1], figure);
        if (value > 0)
            append(cell, " ", part);
    }
}

void report_format(json_t *value, const char *name, char cell[TEXT_LINE_SIZE])
{
    *cell = '\0';
    if (strstr(name, "bytes") == name || strcmp(name, "fast_bytes") == 0)
        format_bytes(report_sum(value), cell);
    else if (strcmp(name, "client_leg") == 0 || strcmp(name, "backend_leg") == 0)
        format_leg(value, cell);
    else if (json_is_string(value))
        text_print(cell, "%s", json_string_value(value));
    else if (json_is_number(value))
        text_print(cell, json_is_real(value) ? "%.3f" : "%.0f", json_number_value(value));
    else if (json_is_boolean(value))
        text_print(cell, json_is_true(value) ? "yes" : "no");
    else
        format_members(value, cell);
    if (!*cell)
        text_print(cell, "-");
}

/* Formats a member of a row, with what the members beside it say about it. */
static void format_cell(const json_t *row, const char *name, char cell[TEXT_LINE_SIZE])
{
    const json_t *state_age = json_object_get(row, "state_seconds");
    const json_t *failure_age = json_object_get(row, "last_failure_seconds");
    bool is_backend =
        json_object_get(row, "weight"); /* "valid for" would mislead on a certificate */
    char plain[TEXT_LINE_SIZE];

    report_format(json_object_get(row, name), name, cell);
    if (strcmp(name, "weight") == 0 && json_is_true(json_object_get(row, "weight_is_set"))) {
        append(cell, " ", "(ctl)");
    } else if (strcmp(name, "state") == 0 && json_is_number(state_age) && is_backend) {
        format_age(json_number_value(state_age), plain);
        append(cell, " for ", plain);
    } else if (strcmp(name, "last_failure") == 0 && json_is_number(failure_age)) {
        memcpy(plain, cell, strlen(cell) + 1);
        format_age(json_number_value(failure_age), cell);
        append(cell, " ago: ", plain);
    }
}

/* The columns of a table. */
struct table {
    const char *names[MAX_COLUMNS];
    int widths[MAX_COLUMNS];
    size_t count;
};

bool report_mentions_fast_path(const json_t *item)
{
    const json_t *value = json_object_get(item, "fast_path");
    const char *name =
        json_string_value(json_is_object(value) ? json_object_get(value, "name") : value);

    return (name && strcmp(name, "off") != 0) || json_is_string(json_object_get(value, "why"));
}

static bool is_about_fast_path(const char *name)
{
    return strncmp(name, "fast_", strlen("fast_")) == 0;
}

static bool is_unused_tls_column(const json_t *rows, const char *name)
{
    bool is_unused = strncmp(name, "tls_", strlen("tls_")) == 0;

    for (size_t index = 0; is_unused && index < json_array_size(rows); index++)
        is_unused = json_is_null(json_object_get(json_array_get(rows, index), name));
    return is_unused;
}

/* Takes the columns from the first row's members. `last_failure` can be long, so it goes last. */
static struct table choose_columns(json_t *rows)
{
    json_t *row = json_array_get(rows, 0);
    bool has_fast_path = false;
    struct table table = {0};
    const char *name;
    json_t *member;

    for (size_t index = 0; index < json_array_size(rows); index++)
        has_fast_path |= report_mentions_fast_path(json_array_get(rows, index));
    json_object_foreach (row, name, member) {
        bool is_shown = table.count < MAX_COLUMNS - 1 && strcmp(name, "last_failure") != 0 &&
                        (has_fast_path || !is_about_fast_path(name)) &&
                        !is_unused_tls_column(rows, name);

        for (size_t index = 0; index < ARRAY_SIZE(details); index++)
            is_shown &= strcmp(name, details[index]) != 0;
        if (is_shown)
            table.names[table.count++] = name;
    }
    if (json_object_get(row, "last_failure"))
        table.names[table.count++] = "last_failure";
    return table;
}

/* Widens the columns to fit the row, or without one the heading, and prints it if there is an
 * output. */
static void lay_out_row(struct table *table, json_t *row, FILE *output)
{
    for (size_t column = 0; column < table->count; column++) {
        const char *name = table->names[column];
        char cell[TEXT_LINE_SIZE];

        if (row)
            format_cell(row, name, cell);
        else
            text_print(cell, "%s", name);
        for (char *letter = cell; !row && *letter; letter++)
            *letter = (char)toupper(*letter);
        table->widths[column] = MAX(table->widths[column], (int)strlen(cell));
        if (output)
            fprintf(output, "  %-*s", column + 1 < table->count ? table->widths[column] : 0, cell);
    }
    if (output)
        fputc('\n', output);
}

void report_print_table(FILE *output, const char *title, json_t *rows)
{
    struct table table = choose_columns(rows);
    char line[TEXT_LINE_SIZE];
    const char *name;
    json_t *member;
    json_t *row;
    size_t index;

    text_print(line, "%s", title);
    fprintf(output, "\n%s\n", line);
    for (int pass = 0; pass < 2; pass++) {
        lay_out_row(&table, NULL, pass ? output : NULL);
        json_array_foreach (rows, index, row)
            lay_out_row(&table, row, pass ? output : NULL);
    }
    json_array_foreach (rows, index, row) {
        json_object_foreach (row, name, member) {
            if (!is_table(member))
                continue;
            text_print(line, "%s of %s", name,
                       json_string_value(json_object_get(row, "name")) ?: "");
            report_print_table(output, line, member);
        }
    }
}

void report_show(json_t *reply, bool as_json)
{
    char label[TEXT_LINE_SIZE];
    char cell[TEXT_LINE_SIZE];
    const char *name;
    json_t *member;

    if (as_json) {
        json_dumpf(reply, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
        return;
    }
    json_object_foreach (reply, name, member) {
        if (json_is_array(member) && (is_table(member) || json_array_size(member) == 0))
            continue;
        if (is_about_fast_path(name) && !report_mentions_fast_path(reply))
            continue;
        text_print(label, "%s", name);
        report_format(member, name, cell);
        printf("%-20s %s\n", label, cell);
    }
    json_object_foreach (reply, name, member)
        if (is_table(member))
            report_print_table(stdout, name, member);
}
