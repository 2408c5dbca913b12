#include <assert.h>

#include "fuzz.h"
#include "properties.h"
#include "proto/postgres_start.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    struct client_hello hello;

    check_hello(data, length, 1 + length / 16, &hello);
    assert(postgres_start_parse(data, length) != POSTGRES_INCOMPLETE ||
           length < POSTGRES_REQUEST_SIZE);
    return 0;
}
