#pragma once

#include <stddef.h>
#include <stdint.h>

/* A queue of bytes on the heap. All zeroes is an empty one, and an empty one owns no memory. */
struct bytes {
    char *storage;
    uint32_t start;
    uint32_t length;
};

static inline char *bytes_front(const struct bytes *bytes)
{
    return bytes->storage + bytes->start;
}

/* Adds `length` uninitialised bytes at the back and returns them, or NULL if out of memory. */
char *bytes_extend(struct bytes *bytes, size_t length);

/* Both return 0, or -ENOMEM with the queue unchanged. */
int bytes_append(struct bytes *bytes, const void *data, size_t length);
int bytes_prepend(struct bytes *bytes, const void *data, size_t length);

void bytes_consume(struct bytes *bytes, size_t length);
void bytes_clear(struct bytes *bytes);
