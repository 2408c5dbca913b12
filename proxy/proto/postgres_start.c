/* Each of these messages begins with its length and a code, in 4 bytes each. */
#include "proto/postgres_start.h"

#define CODE(major, minor) ((uint32_t)(major) << 16 | (minor))
#define PROTOCOL_MAJOR 3
#define LONGEST_CANCEL_REQUEST (12 + 256)

static uint32_t number_at(const uint8_t *data)
{
    return (uint32_t)data[0] << 24 | (uint32_t)data[1] << 16 | (uint32_t)data[2] << 8 | data[3];
}

enum postgres_start postgres_start_parse(const uint8_t *data, size_t length)
{
    if (length > 0 && data[0] != 0)
        return POSTGRES_FOREIGN;
    if (length < POSTGRES_REQUEST_SIZE)
        return POSTGRES_INCOMPLETE;
    uint32_t size = number_at(data);
    uint32_t code = number_at(data + 4);

    if (size == POSTGRES_REQUEST_SIZE && code == CODE(1234, 5679))
        return POSTGRES_ASKS_FOR_TLS;
    if (size == POSTGRES_REQUEST_SIZE && code == CODE(1234, 5680))
        return POSTGRES_ASKS_FOR_GSS;
    if (size <= LONGEST_CANCEL_REQUEST && code == CODE(1234, 5678))
        return POSTGRES_CANCELS;
    return code >> 16 == PROTOCOL_MAJOR ? POSTGRES_LOGS_IN : POSTGRES_FOREIGN;
}
