/* Suggestions go by Levenshtein distance, without regard to case. */
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_SUGGESTED 64

bool text_consists_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

char *text_put_number(char *end, uint64_t number)
{
    char digits[20];
    size_t count = 0;

    do
        digits[sizeof(digits) - ++count] = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    return mempcpy(end, digits + sizeof(digits) - count, count);
}

void text_format(char line[TEXT_LINE_SIZE], const char *format, va_list arguments)
{
    char raw[TEXT_LINE_SIZE];
    const char *next = raw;
    size_t used = 0;

    vsnprintf(raw, sizeof(raw), format, arguments);
    for (; *next && used < TEXT_LINE_SIZE - sizeof("\\xNN..."); next++) {
        unsigned char byte = (unsigned char)*next;

        if (byte >= ' ' && byte <= '~')
            line[used++] = *next;
        else
            used += (size_t)snprintf(line + used, TEXT_LINE_SIZE - used, "\\x%02x", byte);
    }
    snprintf(line + used, TEXT_LINE_SIZE - used, "%s", *next ? "..." : "");
}

void text_print(char line[TEXT_LINE_SIZE], const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    text_format(line, format, arguments);
    va_end(arguments);
}

void text_complain(const char *format, ...)
{
    char line[TEXT_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    text_format(line, format, arguments);
    va_end(arguments);
    fprintf(stderr, TEXT_COMPLAINT "%s\n", line);
}

static size_t edit_distance(const char *typed, const char *known, size_t known_length)
{
    size_t row[LONGEST_SUGGESTED + 1];

    for (size_t column = 0; column <= known_length; column++)
        row[column] = column;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;

        for (size_t column = 1; column <= known_length; column++) {
            size_t replaced = diagonal + (tolower((unsigned char)*typed) !=
                                          tolower((unsigned char)known[column - 1]));

            diagonal = row[column];
            row[column] = MIN(replaced, MIN(row[column], row[column - 1]) + 1);
        }
    }
    return row[known_length];
}

void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t known_length = strlen(known);
    size_t longer = MAX(known_length, strlen(suggestion->typed));

    if (longer > LONGEST_SUGGESTED)
        return;
    size_t distance = edit_distance(suggestion->typed, known, known_length);
    if (distance <= MAX(longer / 2, 2) &&
        (!suggestion->nearest || distance < suggestion->distance)) {
        suggestion->nearest = known;
        suggestion->distance = distance;
    }
}

bool text_replace(char **text, const char *value)
{
    if (*text && value ? strcmp(*text, value) == 0 : *text == value)
        return false;
    free(*text);
    *text = value ? strdup(value) : NULL;
    return true;
}
