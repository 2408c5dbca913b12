/* Each of these messages begins with its length and a code, in 4 bytes each. */
#include "proto/postgres_start.h"

#include "base/bytes.h"

#define CODE(major, minor) ((uint32_t)(major) << 16 | (minor))
#define PROTOCOL_MAJOR 3
#define LONGEST_CANCEL_REQUEST (12 + 256)

enum postgres_start postgres_start_parse(const uint8_t *data, size_t length)
{
    if (length > 0 && data[0] != 0)
        return POSTGRES_FOREIGN;
    if (length < POSTGRES_REQUEST_SIZE)
        return POSTGRES_INCOMPLETE;
    uint32_t size = be32_at(data);
    uint32_t code = be32_at(data + 4);

    if (size == POSTGRES_REQUEST_SIZE && code == CODE(1234, 5679))
        return POSTGRES_ASKS_FOR_TLS;
    if (size == POSTGRES_REQUEST_SIZE && code == CODE(1234, 5680))
        return POSTGRES_ASKS_FOR_GSS;
    if (size <= LONGEST_CANCEL_REQUEST && code == CODE(1234, 5678))
        return POSTGRES_CANCELS;
    return code >> 16 == PROTOCOL_MAJOR ? POSTGRES_LOGS_IN : POSTGRES_FOREIGN;
}
