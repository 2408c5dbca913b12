/* What must hold for the parsers on any input. Each aborts if it does not, and otherwise returns
 * the result for the whole input. Cuts are tried every `stride` bytes. */
#pragma once

#include "proto/client_hello.h"
#include "proto/proxy_header.h"

enum parse_result check_hello(const uint8_t *data, size_t length, size_t stride,
                              struct client_hello *hello);
enum parse_result check_header(const uint8_t *data, size_t length, size_t stride,
                               struct proxy_header *header);
