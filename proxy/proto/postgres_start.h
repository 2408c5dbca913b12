/* The first message of a PostgreSQL client, as far as it decides whether TLS follows (the manual's
 * "Message Flow": SSL session encryption, and canceling requests). */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define POSTGRES_REQUEST_SIZE 8
#define POSTGRES_TLS_REQUEST "\0\0\0\x08\x04\xd2\x16\x2f"
#define POSTGRES_ALPN "postgresql"

enum postgres_start {
    POSTGRES_INCOMPLETE,
    POSTGRES_ASKS_FOR_TLS,
    POSTGRES_ASKS_FOR_GSS,
    POSTGRES_CANCELS,
    POSTGRES_LOGS_IN,
    POSTGRES_FOREIGN, /* such as a ClientHello */
};

/* Tells what the bytes so far begin with. */
enum postgres_start postgres_start_parse(const uint8_t *data, size_t length);
