#include "hello.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS 4
#define RANDOM_AT 11
#define RANDOM_SIZE 32

/* The record and message headers, and after the random: no session id, one cipher suite, no
 * compression, the name, and padding to the end. */
static const char start[] = "\x16\3\1\2\0\1\0\1\xfc\3\3";
static const char before_digits[] = "\0\0\2\x13\1\1\0\1\xd1\0\0\0\x15\0\x13\0\0\x10h";
static const char after_digits[] = ".bench.test\0\x15\1\xb4";

#define DIGITS_AT (RANDOM_AT + RANDOM_SIZE + sizeof(before_digits) - 1)

void hello_write(char hello[HELLO_SIZE], unsigned number)
{
    memset(hello, 0, HELLO_SIZE);
    memcpy(hello, start, sizeof(start));
    memcpy(hello + RANDOM_AT + RANDOM_SIZE, before_digits, sizeof(before_digits));
    for (size_t place = DIGITS; place-- > 0; number /= 10)
        hello[DIGITS_AT + place] = (char)('0' + number % 10);
    memcpy(hello + DIGITS_AT + DIGITS, after_digits, sizeof(after_digits));
}

bool hello_is_intact(const char *data, size_t length)
{
    char expected[HELLO_SIZE];

    hello_write(expected, length == HELLO_SIZE ? (unsigned)strtoul(data + DIGITS_AT, NULL, 10) : 0);
    return length == HELLO_SIZE && memcmp(data, expected, HELLO_SIZE) == 0;
}
