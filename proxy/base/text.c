/* Suggestions go by edit distance, without regard to case, with a swap of neighbours as one edit.
 */
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_SUGGESTED 64
#define SHORTEST_PART 4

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

static bool is_same_letter(char first, char second)
{
    return tolower((unsigned char)first) == tolower((unsigned char)second);
}

static size_t edit_distance(const char *typed, size_t rows, const char *known, size_t columns)
{
    uint8_t cost[LONGEST_SUGGESTED + 1][LONGEST_SUGGESTED + 1];

    for (size_t row = 0; row <= rows; row++) {
        for (size_t column = 0; column <= columns; column++) {
            int least = (int)(row + column);

            if (row > 0 && column > 0)
                least = MIN(cost[row - 1][column - 1] +
                                !is_same_letter(typed[row - 1], known[column - 1]),
                            MIN(cost[row - 1][column], cost[row][column - 1]) + 1);
            if (row > 1 && column > 1 && is_same_letter(typed[row - 1], known[column - 2]) &&
                is_same_letter(typed[row - 2], known[column - 1]))
                least = MIN(least, cost[row - 2][column - 2] + 1);
            cost[row][column] = (uint8_t)least;
        }
    }
    return cost[rows][columns];
}

/* A name is close if about a quarter of it differs at most, or if it contains what was typed, but
 * for the last letter, as retries does with retry. */
void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t typed_length = strlen(suggestion->typed);
    size_t known_length = strlen(known);
    size_t longer = MAX(known_length, typed_length);

    if (longer > LONGEST_SUGGESTED)
        return;
    size_t distance = edit_distance(suggestion->typed, typed_length, known, known_length);
    bool is_part = typed_length >= SHORTEST_PART && memmem(known, known_length, suggestion->typed,
                                                           MAX(typed_length - 1, SHORTEST_PART));
    if ((distance <= (longer + 2) / 4 || is_part) &&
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
