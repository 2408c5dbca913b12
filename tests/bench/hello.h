/* A ClientHello for one of the names h0000.bench.test to h9999.bench.test. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HELLO_SIZE 517

void hello_write(char hello[HELLO_SIZE], unsigned number);
bool hello_is_intact(const char *data, size_t length);
