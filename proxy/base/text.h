/* String helpers: formatting that is safe for logs, and suggestions for mistyped names. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/util.h"

#define TEXT_LINE_SIZE 1024
#define TEXT_COMPLAINT "millrace: " /* begins a command's error message */
#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

/* Whether the text has only those characters. Also true of an empty text. */
bool text_consists_of(const char *text, const char *characters);

/* Writes a number in decimal at `end`, for where printf is too slow. Returns the new end, which is
 * not terminated. */
char *text_put_number(char *end, uint64_t number);

/* Formats one line that is safe in a log or a terminal: whatever is not printable ASCII becomes
 * \xNN, and a line too long for TEXT_LINE_SIZE ends in "...". */
__attribute__((format(printf, 2, 0))) void text_format(char line[TEXT_LINE_SIZE],
                                                       const char *format, va_list arguments);
/* Like text_format(), with the arguments given directly. */
PRINTF_LIKE(2) void text_print(char line[TEXT_LINE_SIZE], const char *format, ...);

/* Prints a line from text_format() to stderr, after "millrace: ". For commands; a running proxy
 * uses the log. */
PRINTF_LIKE(1) void text_complain(const char *format, ...);

/* Finds what a mistyped name was meant to be: start with {.typed = name}, offer each known name,
 * then read `nearest`, which stays NULL if none came close. */
struct suggestion {
    const char *typed;
    const char *nearest;
    size_t distance;
};

/* Makes `known` the nearest name if it is close enough, and closer than any before. It is not
 * copied. */
void suggestion_offer(struct suggestion *suggestion, const char *known);

/* Replaces `*text`, which is on the heap or NULL, with a copy of `value`, which may be NULL. True
 * if they differed. Without memory `*text` becomes NULL. */
bool text_replace(char **text, const char *value);
