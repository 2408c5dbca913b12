/* A text that grows, within the memory reserved for loading. Private to config/. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* All zeroes is an empty one. */
struct text_buffer {
    char *text; /* terminated; NULL before the first addition */
    size_t length;
    size_t capacity;
    bool has_failed; /* memory ran out, and nothing has been added since */
};

void text_buffer_add(struct text_buffer *buffer, const char *data, size_t length);
/* Frees the text, and leaves it empty. */
void text_buffer_clear(struct text_buffer *buffer);
